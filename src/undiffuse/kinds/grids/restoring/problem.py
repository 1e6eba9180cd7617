"""`Problem`: measurements, with the operator that made them and the items to restore."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.geometry import ChannelAxis, channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.kinds.grids.reading import GridModel, lacks_channel, read_frames
from undiffuse.parts.batches.cropper import channels_and_size
from undiffuse.sampling.operators import Operator
from undiffuse.settings import Reading

Size = tuple[int, ...]
MOST_SURVEYED = 2**20  # The pixels, at the centre of a frame, from which its noise is estimated.


@dataclass(frozen=True)
class Problem:
    """The measurements y = operator(x) + noise of some items x.

    Attributes:
        results: The shapes, type, names and metadata of the items x. Their values mean nothing.
        observed: Reads the measurements of some rows, laid out as the operator gives them, with
            NaN for any that is missing.
        operator: The function of a batch, (B, C, *spatial), in the data's units.
        noise: Estimates the noise's deviation from a batch of measurements, if that can be done.
        rounded: Whether the measurements were stored as integers.
        reach: For a local operator, how many pixels away along each axis a measured value still
            depends on x. Its measurements are then images in the units of x.
        factor: For a local operator, the pixels of x along each axis for one that is measured.
        together: Whether the operator takes only all items at once, as it has a mask for each.
    """

    results: Items
    observed: Callable[[range], np.ndarray]
    operator: Operator
    noise: Callable[[np.ndarray], float] | None = None
    rounded: bool = False
    reach: Size | None = None
    factor: int = 1
    together: bool = False


def as_batch(model: GridModel, items: Items) -> Items:
    """Return the items, or as one item an array that has no axis to count them."""
    channels, *spatial = model.codec.layout.shape
    if items.names or items.metadata or len(items.shape_of(0)) != len(spatial) - (channels == 1):
        return items
    rows = range(len(items))
    values = items.blank(0, items.take(rows)) if items.gaps else items.take(rows)
    return replace(items, arrays=values[None], gaps=(), lone=True)


def read_images(model: GridModel, data: Any, reading: Reading) -> Items:
    """Read measurements that are images like the model's, of any size."""
    return as_batch(model, read_frames(model, data, reading))


def channel_axis_of(model: GridModel, items: Items) -> ChannelAxis:
    """Return the items' channel axis. Grey items may have none, though the model's have one."""
    return None if lacks_channel(items.shape_of(0), model.codec) else model.codec.channel_axis


def grids_of(model: GridModel, items: Items) -> Callable[[range], np.ndarray]:
    """Return a function that reads rows of `items` with their channels first, and NaN in gaps."""
    axis = channel_axis_of(model, items)
    return lambda rows: channels_first(items.blank(rows.start, items.take(rows)), axis)


def noise_in_detail(grids: np.ndarray, axes: Sequence[int] | None = None, order: int = 2) -> float:
    """Estimate white noise from the finest detail of grids, (B, C, ...), along `axes` or all.

        std = median |d| / 0.6745,    d = differences of this `order`, scaled to keep white noise

    Donoho and Johnstone 1994, doi:10.1093/biomet/81.3.425, with the filter of Immerkær 1996,
    doi:10.1006/cviu.1996.0060. Constant areas are left out. A higher order lets through less of a
    sharp signal.
    """
    half = round(MOST_SURVEYED ** (1 / (grids.ndim - 2))) // 2
    grids = grids[:, :, *(slice(max(0, n // 2 - half), n // 2 + half) for n in grids.shape[2:])]
    for axis in axes or range(2, grids.ndim):
        n = min(order, (grids.shape[axis] + 1) // 2, grids.shape[axis] - 1)
        grids = np.diff(grids, n, axis) / math.sqrt(math.comb(2 * n, n))
    if not np.isfinite(grids).any():
        raise InputError("The noise cannot be estimated between so many gaps: give `noise_std`.")
    varying = np.abs(grids[np.isfinite(grids) & (grids != 0)])
    return float(np.median(varying) / 0.6745) if varying.size else 0.0


def posed(
    model: GridModel,
    items: Items,
    operator: Operator,
    noise: Callable[[np.ndarray], float] = noise_in_detail,
    **rest: Any,
) -> Problem:
    """Return the problem whose measurements are `items`. By default its results are like them."""
    found = Problem(items, grids_of(model, items), operator, noise, items.dtype.kind != "f")
    return replace(found, **rest)


def resized(
    model: GridModel,
    items: Items,
    dtype: np.dtype,
    size_for: Callable[[Size], Size],
    describe: Callable[[Metadata, Size], Metadata],
) -> Items:
    """Describe results with the names of `items`, of `dtype` and on other grids.

    Args:
        size_for: Gives a result's size, from that of its item.
        describe: Gives the results' metadata, from that of their items and their own size.
    """
    axis = channel_axis_of(model, items)

    def blank(row: int) -> np.ndarray:
        channels, size = channels_and_size(items.shape_of(row), axis)
        empty = np.broadcast_to(dtype.type(0), (1, channels, *size_for(tuple(size))))
        return channels_back(empty, axis)[0]

    def described(own: Metadata) -> Metadata:
        grid = own.arrangement.grid
        return describe(own, size_for(tuple(own.arrangement[name].size for name in grid)))

    alike = np.broadcast_to(blank(0), (len(items), *blank(0).shape))
    return replace(
        items,
        arrays=alike if items.alike else [*map(blank, range(len(items)))],
        gaps=(),
        metadata=items.metadata and described(items.metadata),
        files=tuple((name, described(own)) for name, own in items.files),
    )
