"""Finding an item's channel axis, and turning, cropping and resizing items."""

from collections.abc import Iterable

import numpy as np
import torch
from torch.nn.functional import interpolate

from undiffuse.errors import InputError
from undiffuse.files.limits import MOST_VALUES

ChannelAxis = int | None


def channel_axis(shape: tuple[int, ...], wanted: int | str) -> ChannelAxis:
    """Return the channel axis of a batch of items of `shape`, or None if they have none.

    `wanted` is an axis of the batch, "none", or "auto": a vector is all channels, an item with two
    axes has none, and otherwise they are the shorter of its first axis and its last.
    """
    axes = len(shape) + 1
    if wanted == "none" or (wanted == "auto" and axes in (1, 3)):
        axis = None
    elif wanted == "auto":
        axis = 1 if shape[0] < shape[-1] else axes - 1
    elif str(wanted) in map(str, [*range(1, axes), *range(1 - axes, 0)]):
        axis = int(wanted) % axes
    else:
        raise InputError(
            f"`channel_axis` must be none or an axis after the first, and {wanted} is not: "
            f"the data has {axes} axes."
        )
    if len(shape) - (axis is not None) > 3:
        raise InputError(f"Items of shape {shape} have more than three axes besides the channels.")
    return axis


def channels_first(batch: np.ndarray, axis: ChannelAxis) -> np.ndarray:
    """Return a view of a batch with the shape (B, C, *spatial)."""
    return batch[:, None] if axis is None else np.moveaxis(batch, axis, 1)


def channels_back(batch: np.ndarray, axis: ChannelAxis) -> np.ndarray:
    """Move the channels back to `axis`, which undoes `channels_first`."""
    return batch[:, 0] if axis is None else np.moveaxis(batch, 1, axis)


def upright(image: np.ndarray, orientation: int | None) -> np.ndarray:
    """Turn and mirror an image, (H, W, ...), as its EXIF or TIFF orientation, 1 to 8, asks."""
    if orientation in (5, 6, 7, 8):
        image = image.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return image[::down, ::across]


def window(grids: np.ndarray, corner: Iterable[int], side: int) -> np.ndarray:
    """Cut the square or cube at `corner` from each of the grids, (B, C, *spatial)."""
    return grids[:, :, *(slice(start, start + side) for start in corner)]


def resize(batch: np.ndarray, axis: ChannelAxis, size: int) -> np.ndarray:
    """Take the central square (or cube) of each item, and resample it to `size` on each side."""
    grids = channels_first(batch, axis)
    spatial = grids.shape[2:]
    if not spatial:
        raise InputError('`size` is for images and grids: for signals, add `channel_axis="none"`.')
    if grids.shape[1] * size ** len(spatial) > MOST_VALUES:
        raise InputError(f"`size={size}` is too large: an item's limit is {MOST_VALUES:,} values.")
    side = min(spatial)
    centre = window(grids, [(n - side) // 2 for n in spatial], side)
    x = torch.from_numpy(centre.astype(np.float64))
    if len(spatial) == 2:
        x = interpolate(x, size, mode="bilinear", antialias=True)
    else:
        smooth = "linear" if len(spatial) == 1 else "trilinear"
        x = interpolate(x, size, mode="area" if size < side else smooth)
    x = x if batch.dtype.kind == "f" else x.round()
    return channels_back(x.numpy().astype(batch.dtype), axis)
