"""What the checks share: oracles, quadrature, noise and derivatives, all in float64."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.oracles import Mixture


def double(values: object) -> Tensor:
    """Make a float64 tensor of numbers."""
    return torch.tensor(values, dtype=torch.float64)


def mixture(shift: float = 0.0, spread: float = 1.0) -> Mixture:
    """Build three tilted Gaussians in the plane. Other arguments give a wrong model of them.

    Args:
        shift: Added to every mean.
        spread: Multiplies every covariance.
    """
    means, tilted = double([[-1.5, 0], [1.5, 1], [0.5, -2]]), double([[1.5, 0.6], [0.6, 0.5]])
    covariances = spread * tilted / double([4, 3, 5])[:, None, None]
    return Mixture(double([0.5, 0.3, 0.2]), means + shift, covariances)


def plane(reach: float = 9.0, count: int = 181) -> Tensor:
    """Build an even grid of points, (count^2, 2), from -reach to reach on each axis.

    Sums over it integrate smooth densities almost exactly.
    """
    line = torch.linspace(-reach, reach, count, dtype=torch.float64)
    return torch.cartesian_prod(line, line)


def draws(count: int) -> Draws:
    """Make fresh draws for `count` items, keyed from the global generator."""
    return Draws([int(torch.randint(2**31, ()))], range(count), count)


def gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Give the gradient of a `function` from x (B, ...) to (B,), itself differentiable."""
    with torch.enable_grad():
        x = x if x.requires_grad else x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=True)[0]


def mismatch(first: Tensor, second: Tensor) -> Tensor:
    """Give the largest gap between the characteristic functions of two samples, each (N, 1 or 2).

    They are compared at four arbitrary frequencies, of about the inverse of the data's scale.
    """
    frequencies = double([[0.5, 0.3], [1.0, -0.6], [-0.4, 1.2], [1.8, 0.9]]).T[: first.shape[1]]
    ours, theirs = (torch.exp(1j * (x @ frequencies)).mean(0) for x in (first, second))
    return (ours - theirs).abs().max()
