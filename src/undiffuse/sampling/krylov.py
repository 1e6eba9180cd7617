"""Iterative solves of a linear system for each item of a batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core.level import per_item
from undiffuse.sampling.operators import Operator

TINY = 1e-30  # It keeps divisions finite once an item has converged.


def dot(first: Tensor, second: Tensor) -> Tensor:
    """Return the inner product of each pair of items in two batches: (B,)."""
    return (first * second).reshape(len(first), -1).sum(1)


def scaled(factors: Tensor, batch: Tensor) -> Tensor:
    """Multiply each item of a batch, (B, ...), by its own factor, (B,)."""
    return per_item(factors, batch) * batch


def conjugate_residuals(
    apply: Operator, right: Tensor, iterations: int, tolerance: float = 1e-4
) -> Tensor:
    """Solve M u = right by least squares, for a symmetric M with no negative eigenvalue.

    M may be singular. Saad 2003, Iterative Methods for Sparse Linear Systems, algorithm 6.20.

    Args:
        apply: Multiplies a batch by M.
        right: The right-hand sides, (B, ...).
        iterations: The most products with M.
        tolerance: An item stops when r^T M r, for its residual r, has fallen by this factor.
    """
    size = dot(right, right).sqrt() + TINY
    residual = scaled(1 / size, right)
    solution, direction, image = torch.zeros_like(right), residual, apply(residual)
    energy = first = dot(residual, image)
    for left in reversed(range(iterations)):
        active = energy > tolerance * first
        if not active.any():
            break
        step = active * energy / (dot(image, image) + TINY)
        solution, residual = solution + scaled(step, direction), residual - scaled(step, image)
        if left:
            product = apply(residual)
            energy, before = dot(residual, product), energy
            kept = active * energy / (before.abs() + TINY)
            direction, image = residual + scaled(kept, direction), product + scaled(kept, image)
    return scaled(size, solution)


def preconditioned(
    apply: Callable[[Tensor], tuple[Tensor, Tensor]],
    inverse: Operator,
    residual: Tensor,
    iterations: int,
) -> tuple[Tensor, Tensor]:
    """Solve M u = residual in a few products with M, which need not be symmetric or positive.

    This is the method of generalised conjugate residuals (Saad 2003, algorithm 6.21). It minimises
    r^T P^-1 r over the residual r, where P is a cheap approximation of M.

    Args:
        apply: Gives M u and L u, for any linear L.
        inverse: Multiplies by P^-1, approximately.
        residual: The right-hand sides, (B, ...).
        iterations: The number of products with M.

    Returns:
        The solution u, and L u.
    """
    ahead = inverse(residual)
    floor = 1e-12 * dot(ahead, ahead) + TINY
    basis: list[list[Tensor]] = []
    totals = []
    for _ in range(iterations):
        direction = scaled((dot(ahead, ahead) + floor).rsqrt(), ahead)
        image, output = apply(direction)
        parts = [inverse(image), image, direction, output]
        size = dot(parts[0], parts[1]).abs()
        for earlier in basis:  # Gram-Schmidt, on the images under M.
            overlap = dot(parts[1], earlier[0])
            parts = [new - scaled(overlap, old) for new, old in zip(parts, earlier, strict=True)]
        length = dot(parts[0], parts[1])
        factor = (length > 1e-9 * size) * (length.abs() + TINY).rsqrt()
        basis.append(parts := [scaled(factor, part) for part in parts])
        step = dot(residual, parts[0])
        ahead, residual = ahead - scaled(step, parts[0]), residual - scaled(step, parts[1])
        totals.append((scaled(step, parts[2]), scaled(step, parts[3])))
    solutions, outputs = zip(*totals, strict=True)
    return torch.stack(solutions).sum(0), torch.stack(outputs).sum(0)
