"""Linear measurements of a batch of grids, (B, C, *spatial). Any linear function will do."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.errors import InputError

Operator = Callable[[Tensor], Tensor]


def _along_each_axis(matrix: Callable[[int], Tensor]) -> Operator:
    """Build the operator that averages by the rows of `matrix(length)`, along each spatial axis."""

    def operator(x: Tensor) -> Tensor:
        for axis in range(2, x.ndim):
            weights = matrix(x.shape[axis]).to(x)
            x = (x.movedim(axis, -1) @ (weights.T / weights.sum(1))).movedim(-1, axis)
        return x

    return operator


def masking(known: Tensor) -> Operator:
    """Build the operator that keeps the known values, and gives 0 elsewhere.

    Args:
        known: Booleans that broadcast against the batch.

    Returns:
        A linear function of a batch, which keeps its shape.
    """
    return lambda x: x * known.to(x)


def blur(std: float) -> Operator:
    """Build a Gaussian blur along each spatial axis, renormalised at the edges.

        y_i = sum_j w_ij x_j / sum_j w_ij,    w_ij = exp(-(i - j)^2 / (2 std^2))

    Args:
        std: The standard deviation in pixels, above 0.

    Returns:
        A linear function of a batch `(B, C, *spatial)`, which keeps its shape.
    """
    if not std > 0:
        raise InputError(f"A blur's deviation must be above 0, not {std}.")
    return _along_each_axis(
        lambda n: torch.exp(-(((torch.arange(n) - torch.arange(n)[:, None]) / std) ** 2) / 2)
    )


def downsampling(factor: int) -> Operator:
    """Build the operator that averages blocks. The last block of an axis may be smaller.

    Args:
        factor: The side of a block, at least 1.

    Returns:
        A linear function of a batch `(B, C, *spatial)`. Each side n becomes ceil(n / factor).
    """
    if factor < 1:
        raise InputError(f"A downsampling factor must be at least 1, not {factor}.")
    return _along_each_axis(
        lambda n: torch.arange(n) // factor == torch.arange(-(-n // factor))[:, None]
    )
