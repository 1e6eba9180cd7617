"""Smooth interpolation across gaps, on grids of any number of axes."""

import torch
from torch import Tensor

SWEEPS = 2  # The smoothing passes at each scale. It is hand-set.


def smoothed(x: Tensor) -> Tensor:
    """Smooth x, (B, C, *spatial), with the kernel (1, 2, 1) / 4 along each spatial axis."""
    for axis in range(2, x.ndim):
        length = x.shape[axis]
        padded = torch.cat([x.narrow(axis, 0, 1), x, x.narrow(axis, length - 1, 1)], axis)
        x = (padded.narrow(axis, 0, length) + padded.narrow(axis, 2, length)) / 4 + x / 2
    return x


def doubled(x: Tensor, spatial: tuple[int, ...]) -> Tensor:
    """Upsample x twofold by linear interpolation, and crop it to `spatial`."""
    for axis, length in enumerate(spatial, 2):
        x = x.repeat_interleave(2, axis).narrow(axis, 0, length)
    return smoothed(x)


def _summed(x: Tensor) -> Tensor:
    """Sum x over blocks of side 2."""
    for axis in range(2, x.ndim):
        if x.shape[axis] % 2:
            x = torch.cat([x, torch.zeros_like(x.narrow(axis, 0, 1))], axis)
        x = x.unflatten(axis, (-1, 2)).sum(axis + 1)
    return x


def _pulled(total: Tensor, weight: Tensor) -> Tensor:
    mean, trust = total / weight.clamp(min=1e-6), weight.clamp(max=1)
    if max(total.shape[2:], default=1) == 1:
        return mean
    coarse = _pulled(_summed(trust * mean), _summed(trust))
    result = doubled(coarse, tuple(total.shape[2:])).lerp(mean, trust)
    for _ in range(SWEEPS):
        result = smoothed(result).lerp(mean, trust)
    return result


def spread(values: Tensor, known: Tensor) -> Tensor:
    """Return the known values with a smooth surface between them, or 0 if a channel has none.

    Known values are averaged down a pyramid, and each level's gaps are filled from the next: the
    pull-push of Gortler, Grzeszczuk, Szeliski and Cohen 1996, doi:10.1145/237170.237200.

    Args:
        values: The grids, (B, C, *spatial). Values that are not known may be NaN.
        known: A mask of the same shape.
    """
    return _pulled(values.where(known, 0), known.to(values.dtype))


def completed(values: Tensor) -> Tensor:
    """Return `values`, (B, C, *spatial), with each NaN interpolated by `spread`."""
    gaps = values.isnan()
    return spread(values, ~gaps) if gaps.any() else values
