"""Measuring the range and the missing values of the training items, in one pass."""

import math
from collections.abc import Collection

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.files.items import MOST_IN_A_CHUNK, Items
from undiffuse.kinds.array.permanent_gaps import PermanentGaps
from undiffuse.parts.batches.cropper import Cropper

FEWEST_SHARING = 8  # A gap that this many items or time steps share is taken to be permanent.


def _time_axis(items: Items) -> int | None:
    """Return the time axis of an item with its channels first, or None if it has none."""
    if not items.metadata:
        return None
    how = items.metadata.arrangement
    return next((axis for axis, name in enumerate(how.grid, 1) if how[name].role == "T"), None)


class ItemStatistics:
    """The range and the missing values of the items of `cropper`, which mark gaps by NaN.

    An infinite value, or a channel that is missing throughout, raises an InputError.

    Attributes:
        low: Each channel's least value, outside the items `held_out`.
        high: Each channel's greatest value, outside the items `held_out`.
        missing: The fraction of all values that are missing.
        void: The places that are missing in every item, or None if there are none.
    """

    def __init__(self, cropper: Cropper, held_out: Collection[int]) -> None:
        items, trained = cropper.items, np.ones(len(cropper.items), bool)
        trained[list(held_out)] = False
        low = high = np.array(np.nan)
        in_all = np.array(items.alike and math.prod(items.shape_of(0)) <= MOST_IN_A_CHUNK)
        gaps = values = 0
        for start, chunk in items.chunks():
            grids = channels_first(chunk, cropper.axis)
            values += grids.size
            if grids.dtype.kind == "f" and not np.isfinite(grids).all():
                items.refuse(np.isinf(grids), start, "infinity")
                found = np.isnan(grids)
                gaps += int(np.count_nonzero(found))
                in_all = in_all & found.all(0) if in_all.any() else in_all
            else:
                in_all = np.array(False)
            if len(kept := grids[trained[start : start + len(chunk)]]):
                each = np.ascontiguousarray(kept.swapaxes(0, 1)).reshape(kept.shape[1], -1)
                low = np.fmin(low, np.fmin.reduce(each, 1))
                high = np.fmax(high, np.fmax.reduce(each, 1))
        if np.isnan(low).any():
            raise InputError(
                f"Channel {np.argmax(np.isnan(low))} of {items.origin} is missing in every item "
                "that is trained on: leave it out."
            )
        self.low, self.high = low.astype(np.float64), high.astype(np.float64)
        self.missing = gaps / values
        # Crops learn any place from others, so a few frames' common gaps are not taken for land.
        fixed = len(items) > 1 and gaps == len(items) * np.count_nonzero(in_all)
        sure = fixed or len(items) >= FEWEST_SHARING or not cropper.crop
        if in_all.any() and (time := _time_axis(items)) and in_all.shape[time] >= FEWEST_SHARING:
            in_all, sure = np.broadcast_to(in_all.all(time, keepdims=True), in_all.shape), True
        self.void = PermanentGaps.of(in_all) if sure and in_all.any() else None
