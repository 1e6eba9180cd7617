"""Blurred and coarse images: deconvolution and super-resolution."""

import math
from typing import Any

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.sources import as_array
from undiffuse.kinds.grids.reading import GridModel
from undiffuse.kinds.grids.restoring.problem import (
    Problem,
    Size,
    channel_axis_of,
    noise_in_detail,
    posed,
    read_images,
    resized,
)
from undiffuse.parts.batches.cropper import channels_and_size
from undiffuse.sampling import blur, convolution, downsampling
from undiffuse.settings import Restoring

NEGLIGIBLE = 1e-4  # The share of a kernel's weight that may be cut from each axis.
DEVIATIONS = 3.5  # A Gaussian has about as little beyond this many.


def read_pattern(source: Any, rank: int, name: str) -> np.ndarray:
    """Read a kernel or a mask, and drop the axes by which a file wraps one grey image."""
    values = np.asarray(as_array(source, name))
    if values.dtype.kind not in "buif" or not np.isfinite(values).all():
        raise InputError(f"{name} must hold only finite real numbers.")
    if values.ndim > rank + 1 and (values == values[..., :1]).all():  # Grey, saved in colour.
        values = values[..., 0]
    for end in (0, -1):
        while values.ndim > rank and values.shape[end] == 1:
            values = values.squeeze(end)
    return values


def _trimmed(kernel: np.ndarray) -> np.ndarray:
    """Cut away a kernel's empty border, and keep its centre at side // 2."""
    for axis, side in enumerate(kernel.shape):
        weights = np.abs(np.moveaxis(kernel, axis, 0)).reshape(side, -1).sum(1)
        within = np.bincount(abs(np.arange(side) - side // 2), weights).cumsum()
        radius = int(np.searchsorted(within, (1 - NEGLIGIBLE) * within[-1]))
        kept = np.arange(side // 2 - radius, min(side, side // 2 + radius + 1))
        kernel = kernel.take(kept, axis)
    return kernel


def blurred(model: GridModel, data: Any, settings: Restoring) -> Problem:
    """Pose the removal of a Gaussian blur."""
    assert settings.blur
    items = read_images(model, data, settings)
    for row, shape in items.shapes():
        size = channels_and_size(shape, channel_axis_of(model, items))[1]
        if len(size) == len(model.codec.layout.spatial) and 4 * settings.blur > max(size):
            raise InputError(
                f"A `blur` of {settings.blur:g} pixels is too wide for {items.name(row)}, of size "
                f"{tuple(size)}: give its standard deviation in pixels."
            )
    reach = (math.ceil(DEVIATIONS * settings.blur),) * len(model.codec.layout.spatial)
    return posed(model, items, blur(settings.blur), reach=reach)


def convolved(model: GridModel, data: Any, settings: Restoring) -> Problem:
    """Pose the deconvolution by a point spread function, which is scaled to sum to 1."""
    items, spatial = read_images(model, data, settings), model.codec.layout.spatial
    kernel = read_pattern(settings.psf, len(spatial), "`psf`").astype(np.float64)
    for row, shape in items.shapes():
        size = tuple(channels_and_size(shape, channel_axis_of(model, items))[1])
        if kernel.ndim != len(size) or np.greater(kernel.shape, size).any():
            raise InputError(
                f"`psf` has shape {kernel.shape}, but must fit within {items.name(row)}, of size "
                f"{size}, with as many axes and no channels."
            )
    if not kernel.sum() > 0:
        raise InputError(f"The values of `psf` must have a positive sum, not {kernel.sum():g}.")
    if min(kernel.shape) > 4 and kernel.argmax() == 0 and kernel.flat[-1] > kernel.mean():
        raise InputError("`psf` is split among its corners: centre it, as numpy.fft.fftshift does.")
    kernel = _trimmed(kernel)
    operator = convolution(torch.from_numpy(kernel / kernel.sum()).float())
    reach = tuple(side // 2 for side in kernel.shape)
    return posed(model, items, operator, reach=reach)


def _noise_in_sharp(grids: np.ndarray) -> float:
    """Estimate the noise of sharp images. Colours share their detail, so differences cancel it."""
    alone, across = (noise_in_detail(grids, range(first, grids.ndim), 4) for first in (2, 1))
    return min(alone, across or alone)


def coarse(model: GridModel, data: Any, settings: Restoring) -> Problem:
    """Pose the enlargement of images whose pixels are the means of blocks."""
    factor, own = settings.downsample or 1, model.codec.layout.spatial
    items = read_images(model, data, settings)

    def size_for(size: Size) -> Size:
        is_own = not model.crop and size == tuple(-(-side // factor) for side in own)
        return own if is_own else tuple(factor * side for side in size)

    def describe(metadata: Metadata, size: Size) -> Metadata:
        return metadata.resampled([(np.arange(side) + 0.5) / factor - 0.5 for side in size])

    results, reach = resized(model, items, items.dtype, size_for, describe), (0,) * len(own)
    operator = downsampling(factor)
    return posed(
        model, items, operator, _noise_in_sharp, results=results, reach=reach, factor=factor
    )
