"""Sinograms of parallel-beam tomography."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.sources import read
from undiffuse.kinds.grids.reading import GridModel
from undiffuse.kinds.grids.restoring.problem import (
    Problem,
    Size,
    as_batch,
    channel_axis_of,
    noise_in_detail,
    posed,
    resized,
)
from undiffuse.parts.batches.cropper import channels_and_size
from undiffuse.sampling import projection
from undiffuse.settings import Restoring


def _as_image(metadata: Metadata, size: Size, across: int) -> Metadata:
    """Describe images with the spacing of the detectors, which lie on the grid's axis `across`."""
    names = metadata.arrangement.grid
    detectors, angles = (metadata.arrangement[names[at]] for at in (across, 1 - across))
    steps = {detectors.name: 1.0, angles.name: (detectors.spacing or 1) / (angles.spacing or 1)}
    coords = {name: each for name, each in metadata.coords.items() if angles.name not in each.dims}
    metadata = replace(metadata, coords=coords).resampled(
        [steps[name] * np.arange(side) for name, side in zip(names, size, strict=True)]
    )
    like: dict[str, Any] = {"spacing": detectors.spacing, "unit": detectors.unit}
    axes = (replace(a, **like) if a.name == angles.name else a for a in metadata.arrangement.axes)
    return replace(metadata, arrangement=replace(metadata.arrangement, axes=tuple(axes)))


def projected(model: GridModel, data: Any, settings: Restoring) -> Problem:
    """Pose the reconstruction of images from sinograms, (detectors, angles) or the transpose.

    A model of crops restores a square as wide as the row of detectors, and any other its own size.
    """
    count, (channels, *own) = settings.angles or 1, model.codec.layout.shape
    if len(own) != 2:
        raise InputError(f"`angles` is for images, and the model's items have size {tuple(own)}.")
    how: dict[str, Any] = {"axes": settings.axes, "missing": settings.missing}
    items = as_batch(model, read(data, "none", settings.key, rank=2, channels=channels, **how))
    shape = items.shape_of(0)
    size = tuple(channels_and_size(shape, channel_axis_of(model, items))[1])
    if len(size) != 2 or count not in size or not items.alike:
        raise InputError(
            f"With `angles={count}`, all sinograms must have the size (detectors, {count}) or "
            f"({count}, detectors), but {items.name(0)} has shape {shape}."
        )
    across = int(size[1] != count)
    detectors = size[across]
    if not (model.crop or min(own) <= detectors <= 2 * math.hypot(*own)):
        raise InputError(
            f"{items.name(0)} has shape {shape}, so {detectors} detectors, which do not span the "
            f"model's items of shape {model.codec.shape}. They must lie one pixel apart."
        )
    image = (detectors, detectors) if model.crop else tuple(own)
    dtype = items.dtype if items.dtype.kind == "f" else np.dtype(model.codec.dtype)
    results = resized(model, items, dtype, lambda _: image, partial(_as_image, across=across))
    radon = projection(count, detectors)

    def operator(x: Tensor) -> Tensor:
        return radon(x).mT if across else radon(x)

    noise = partial(noise_in_detail, axes=[2 + across], order=8)
    return posed(model, items, operator, noise, results=results)
