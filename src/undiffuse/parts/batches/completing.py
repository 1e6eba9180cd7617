"""Interpolating missing values, for the code that cannot take a mask of them."""

from dataclasses import replace

import numpy as np
import torch

from undiffuse.files.disk.spool import spool
from undiffuse.files.geometry import ChannelAxis, channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.parts.batches.spreading import completed


def interpolated(batch: np.ndarray, axis: ChannelAxis) -> np.ndarray:
    """Return the batch with a smooth surface in place of its NaN."""
    if batch.dtype.kind != "f" or not np.isnan(batch).any():
        return batch
    grids = completed(torch.from_numpy(channels_first(batch, axis).astype(np.float64)))
    return channels_back(grids.numpy(), axis).astype(batch.dtype)


def without_gaps(items: Items, axis: ChannelAxis) -> Items:
    """Interpolate the missing values of all `items`. A wholly missing channel is refused."""
    items, found = items.blanked(), False
    for start, chunk in items.chunks():
        gaps = np.isnan(channels_first(chunk, axis))
        items.refuse(gaps.reshape(*gaps.shape[:2], -1).all(2), start, "NaN for a whole channel")
        found |= bool(gaps.any())
    if not found:
        return items
    whole = (item for _, chunk in items.chunks() for item in interpolated(chunk, axis))
    return replace(items, arrays=spool(whole))
