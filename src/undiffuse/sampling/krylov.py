"""Iterative solves of a linear system for each item of a batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core.level import per_item
from undiffuse.sampling.operators import Operator

Product = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
TINY = 1e-30  # It keeps divisions finite once an item has converged.
# Both are hand-set: a step's greatest change of the residual, in lengths of that, and the least
# curvature that is believed, as a share of the preconditioner's.
LONGEST_STEP, FLATTEST = 2.0, 1e-4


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


def minimal_residuals(
    apply: Product, inverse: Operator, residual: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """Solve as `conjugate_gradients` does, but by least squares, which suits a singular M.

    This is the method of generalised conjugate residuals: Saad 2003, algorithm 6.21.
    """
    floor = 1e-12 * dot(residual, residual) + TINY
    earlier: list[list[Tensor]] = []
    solution = result = torch.zeros(())
    for _ in range(iterations):
        direction = inverse(residual)
        length = dot(residual, residual)
        direction = scaled((length > floor) * (dot(direction, direction) + TINY).rsqrt(), direction)
        parts = [direction, *apply(direction)[:2]]
        size = dot(parts[1], parts[1])
        for old in earlier:  # Gram-Schmidt, on the images under M.
            overlap = dot(old[1], parts[1])
            parts = [new - scaled(overlap, each) for new, each in zip(parts, old, strict=True)]
        factor = (dot(parts[1], parts[1]) + 1e-9 * size + TINY).rsqrt()
        earlier.append(parts := [scaled(factor, part) for part in parts])
        step = dot(residual, parts[1])
        residual = residual - scaled(step, parts[1])
        solution, result = solution + scaled(step, parts[0]), result + scaled(step, parts[2])
    return solution, result


def conjugate_gradients(
    apply: Product, inverse: Operator, residual: Tensor, iterations: int, tolerance: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Solve M u = residual in a few products with M, given a cheap approximation P of it.

    These are flexible conjugate gradients (Notay 2000, doi:10.1137/S1064827599362314), with two
    guards. A step's numerator is d^T P d for d = P^-1 r, which leaves out any part of the residual
    r that no u explains. And a step changes r by at most a few times its length, since a network's
    M need not be positive.

    Args:
        apply: Gives M u, L u for any linear L, and u^T P u.
        inverse: Multiplies by P^-1, approximately.
        residual: The right-hand sides, (B, ...).
        iterations: The most products with M.
        tolerance: An item stops when r^T P^-1 r has fallen by this factor.

    Returns:
        The solution u, and L u.
    """
    floor = 1e-10 * dot(residual, residual) + TINY  # Below it, an item has converged.
    enough = floor
    last: tuple[list[Tensor], Tensor] | None = None
    solution = result = torch.zeros(())
    for _ in range(iterations):
        length = dot(residual, residual)
        direction = inverse(scaled((length > floor) * (length + TINY).rsqrt(), residual))
        left = length.sqrt() * dot(direction, residual)
        enough = enough if last else tolerance * left
        if last and not (left > enough).any():
            break
        direction = scaled(left > enough, direction)
        size = dot(direction, direction).sqrt() + TINY
        direction = scaled(1 / size, direction)
        image, output, energy = apply(direction)
        parts, slope = [direction, image, output], length.sqrt() * size * energy
        if last:  # Conjugating against all earlier directions amplifies the asymmetry of M.
            old, curvature = last
            overlap = dot(old[0], parts[1]) / curvature
            parts = [new - scaled(overlap, each) for new, each in zip(parts, old, strict=True)]
        least = slope * (dot(parts[1], parts[1]) / (length + TINY)).sqrt() / LONGEST_STEP
        curvature = dot(parts[0], parts[1])
        curvature = curvature.abs().maximum(least + FLATTEST * energy + TINY).copysign(curvature)
        last, step = (parts, curvature), slope / curvature
        residual = residual - scaled(step, parts[1])
        solution, result = solution + scaled(step, parts[0]), result + scaled(step, parts[2])
    return solution, result
