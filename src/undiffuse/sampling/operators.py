"""Linear measurements of a batch of grids, (B, C, *spatial). Any linear function will do."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.errors import InputError

Operator = Callable[[Tensor], Tensor]


def _along_each_axis(matrix: Callable[[int], Tensor]) -> Operator:
    """Weighted means, by the rows of `matrix(length)`, along each spatial axis in turn."""

    def operator(x: Tensor) -> Tensor:
        for axis in range(2, x.ndim):
            weights = matrix(x.shape[axis]).to(x)
            x = (x.movedim(axis, -1) @ (weights.T / weights.sum(1))).movedim(-1, axis)
        return x

    return operator


def masking(known: Tensor) -> Operator:
    """Keeps the values where `known` is true, and gives 0 elsewhere."""
    return lambda x: x * known.to(x)


def blur(std: float) -> Operator:
    """A Gaussian blur of `std` pixels, renormalised at the edges."""
    if not std > 0:
        raise InputError(f"A blur's deviation must be above 0, not {std}.")
    return _along_each_axis(
        lambda n: torch.exp(-(((torch.arange(n) - torch.arange(n)[:, None]) / std) ** 2) / 2)
    )


def downsampling(factor: int) -> Operator:
    """The mean of each block of side `factor`. The last block of an axis may be smaller."""
    if factor < 1:
        raise InputError(f"A downsampling factor must be at least 1, not {factor}.")
    return _along_each_axis(
        lambda n: torch.arange(n) // factor == torch.arange(-(-n // factor))[:, None]
    )
