"""Reading and encoding the `condition` of each training item: a vector or a grid."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from undiffuse.core import Condition
from undiffuse.errors import InputError
from undiffuse.files.geometry import ChannelAxis, channel_axis
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.pairing import require_same_area
from undiffuse.files.sources import read_to_learn
from undiffuse.kinds.training_set import Split
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.completing import without_gaps
from undiffuse.parts.batches.cropper import Corners, Cropper, channels_and_size
from undiffuse.parts.generation.conditions import as_condition, read_condition
from undiffuse.parts.generation.matching import CONDITION_METADATA, learned_condition
from undiffuse.settings import Training


def condition_axis(conditions: Items, data: Cropper) -> ChannelAxis:
    """Return the channel axis in a batch of the conditions that go with `data`."""
    shape, whole = conditions.shape_of(0), data.spatial(0)
    if conditions.channel_axis != "auto" and len(shape) > 1:
        return channel_axis(shape, conditions.channel_axis)
    if len(shape) <= 1:  # For signals, a vector as long as the signal is a grid.
        return None if not shape or shape == whole else 1
    if not whole or len(shape) not in (len(whole), len(whole) + 1):
        raise InputError(
            f"`condition` has items of shape {shape}: give a vector for each item, or a grid with "
            f"as many axes as the data's, {whole}."
        )
    if len(shape) == len(whole):
        return None

    def skew(axis: int) -> float:
        """Return how far the other axes' proportions are from those of the data."""
        return round(float(np.ptp(np.log(np.delete(shape, axis - 1) / np.array(whole)))), 1)

    shorter = 1 if shape[0] < shape[-1] else len(shape)
    return min([data.axis or shorter, 1, len(shape)], key=skew)


def _differ_in_time(first: Items, second: Items) -> bool:
    """Return whether both have times, and some pair of items is more than a time step apart."""
    times = [items.metadata.times() if items.metadata else None for items in (first, second)]
    if times[0] is None or times[1] is None or len(first) < 2:
        return False
    return bool(np.abs(times[0] - times[1]).max() > np.abs(np.diff(times[1])).max())


def read_paired_conditions(
    data: Cropper, split: Split, settings: Training, init: Config | None, gaps: bool
) -> Items:
    """Read a condition for each item of `data`, and note their units and axes in `split.origin`."""
    learned = learned_condition(init) if init else None
    options: dict[str, Any] = {
        "missing": settings.missing,
        "gaps": gaps,
        "learned": learned,
        "like": data.items,
    }
    reader = partial(read_to_learn, **options)
    items = read_condition(settings.condition, len(data.spatial(0)), vars(settings), reader)
    if len(items) != len(data.items):
        raise InputError(f"`condition` has {len(items)} items, and the data {len(data.items)}.")
    if items.metadata:
        split.origin[CONDITION_METADATA] = items.metadata.stored()
    if _differ_in_time(items, data.items):
        notice = (
            "The times of `condition` are not the data's: items are paired by their order alone."
        )
        return replace(items, notices=(*items.notices, notice))
    return items


class TrainingConditions:
    """The encoded condition of each training item.

    Args:
        data: The training items.
        split: Which of the items are trained on, and which are held out.
        spatial: The size of the items' crops.
        settings: The settings of the run, with the source of the conditions.
        init: The config of a model to fine-tune, whose codec of conditions is kept.
        gaps: Whether the items have missing values. If so, gaps in their grids are interpolated.
    """

    def __init__(
        self,
        data: Cropper,
        split: Split,
        spatial: tuple[int, ...],
        settings: Training,
        init: Config | None,
        gaps: bool,
    ) -> None:
        self.items, self._spatial = (
            read_paired_conditions(data, split, settings, init, gaps),
            spatial,
        )
        require_same_area(self.items, data.items)
        known = init.condition if init else None
        axis = condition_axis(self.items, data)
        is_grid = bool(channels_and_size(self.items.shape_of(0), axis)[1])
        if gaps and is_grid:
            self.items = without_gaps(self.items, axis)
        if is_grid and settings.size:
            raise InputError(
                "`size` would cut items apart from a `condition` grid: resize them first."
            )
        if is_grid and settings.crop:
            self._require_same_sizes(data, axis)
        self._cropper = Cropper(self.items, axis, settings.cropping if is_grid else None)
        rng = np.random.default_rng(settings.seed)
        rows = np.sort(rng.permutation(split.trained)[: max(8, MOST_VALUES // self._cropper.size)])
        fitted = ChannelCodec.fit(self.items, self._cropper(rows, rng), axis, False, split.held_out)
        if known and known.shape != fitted.shape:
            raise InputError(f"The earlier model takes a `condition` of shape {known.shape}.")
        self.codec = known or fitted

    def _require_same_sizes(self, data: Cropper, axis: ChannelAxis) -> None:
        """Raise an InputError if an item and its grid differ in size, as both get one crop."""
        for row in range(1 if data.items.alike and self.items.alike else len(self.items)):
            size = channels_and_size(self.items.shape_of(row), axis)[1]
            if size != data.spatial(row):
                raise InputError(
                    f"{data.items.name(row)} has size {data.spatial(row)}, and its `condition` "
                    f"{size}: with `crop` they must be the same, or the condition coarser."
                )

    def __call__(self, rows: np.ndarray, corners: Corners) -> Condition:
        """Return the conditions of the items `rows`, which were cropped at `corners`."""
        return as_condition(self.codec.encode(self._cropper.at(rows, corners)), self._spatial)
