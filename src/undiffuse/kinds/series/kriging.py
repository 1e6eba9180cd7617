"""Conditioning sampled paths on known values, by kriging."""

import torch
from torch import Tensor

from undiffuse.core import Spectrum


def through(paths: Tensor, values: Tensor, gaussian: Spectrum, iterations: int) -> Tensor:
    """Return the paths, changed to meet `values` wherever those are not NaN.

        change on the unknown = -P_uu^-1 P_uk (values - paths)_k,    P = the Gaussian's precision

    This is Matheron's rule: if the paths are draws of that Gaussian, the results are draws of it
    given the values (Wilson et al. 2021, arXiv:2011.04026, theorem 1). It is solved by conjugate
    gradients.

    Args:
        paths: The unconditioned paths: (B, C, T).
        values: The known values, with NaN elsewhere: (B, C, T).
        gaussian: The joint Gaussian over columns and steps.
        iterations: The most iterations of conjugate gradients.
    """
    unknown = values.isnan()

    def precision(x: Tensor) -> Tensor:
        return gaussian.unrotate(gaussian.rotate(x) / gaussian.variance) * unknown

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum((1, 2), keepdim=True)

    change = (values - paths).nan_to_num()
    direction = residual = -precision(change)
    square = first = dot(residual, residual)
    for _ in range(iterations):
        if (square <= 1e-9 * first).all():
            break
        product = precision(direction)
        length = square / dot(direction, product).clamp(1e-30)
        change, residual = change + length * direction, residual - length * product
        square, before = dot(residual, residual), square
        direction = residual + square / before.clamp(1e-30) * direction
    return torch.where(unknown, paths + change, values)
