"""Which axes of a source count items and which lie within one, and converting between the two."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files import geometry
from undiffuse.files.metadata.axes import PAGE, Axis, list_axes

Index = tuple[slice, ...]
Crop = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Arrangement:
    """The division of a source's axes into those that count items and those of an item.

    Attributes:
        axes: The axes, in the source's own order.
        counting: The names of the axes that are flattened to count items, the slowest first.
        item: The names of an item's axes, in its order.
        channel_axis: The channels' axis, in the form of the setting `channel_axis`.
        backwards: The names of the axes along which items are flipped from the source.
    """

    axes: tuple[Axis, ...]
    counting: tuple[str, ...] = ()
    item: tuple[str, ...] = ()
    channel_axis: int | str = "auto"
    backwards: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Axis:
        return self.axes[self.names.index(name)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the source, with its axes in their own order."""
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def item_shape(self) -> tuple[int, ...]:
        return tuple(self[name].size for name in self.item)

    @cached_property
    def count(self) -> int:
        """The number of items."""
        return math.prod(self[name].size for name in self.counting)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The transposition from the source's order to that of the items."""
        return tuple(self.names.index(name) for name in self.counting + self.item)

    @property
    def channel(self) -> str | None:
        """The name of the channels' axis."""
        axis = geometry.channel_axis(self.item_shape, self.channel_axis)
        return None if axis is None else self.item[axis - 1]

    @property
    def grid(self) -> tuple[str, ...]:
        """The names of an item's axes other than the channels."""
        return tuple(name for name in self.item if name != self.channel)

    def runs(self, rows: range, window: Index = ()) -> Iterator[tuple[int, Index]]:
        """Yield the blocks of the source that hold the items `rows`, as (count, index).

        With `window`, the blocks hold only that part of each item.
        """
        sizes = [self[name].size for name in self.counting] or [1]
        within = dict(zip(self.item, window, strict=False))
        row = rows.start
        while row < rows.stop:
            *outer, first = map(int, np.unravel_index(row, sizes))
            count = min(rows.stop - row, sizes[-1] - first)
            spans = [*(slice(at, at + 1) for at in outer), slice(first, first + count)]
            box = within | dict(zip(self.counting, spans, strict=False))
            yield count, tuple(self._in_source(a, box.get(a.name, slice(None))) for a in self.axes)
            row += count

    def _in_source(self, axis: Axis, span: slice) -> slice:
        start, stop, step = span.indices(axis.size)
        if axis.name in self.backwards:
            start, stop = axis.size - stop, axis.size - start
        return slice(start, stop, step)

    def _mirrored(self, box: np.ndarray) -> np.ndarray:
        return np.flip(box, tuple(map(self.names.index, self.backwards)))

    def to_items(self, box: np.ndarray) -> np.ndarray:
        """Turn the source array, or a block of it, into a batch of items."""
        moved, counted = self._mirrored(box).transpose(self.order), len(self.counting)
        return moved.reshape(math.prod(moved.shape[:counted]), *moved.shape[counted:])

    def to_source(self, batch: np.ndarray, index: Index | None = None) -> np.ndarray:
        """Undo `to_items`, for all items or for those in the block `index`."""
        shape = self.shape if index is None else [span.stop - span.start for span in index]
        box = batch.reshape([shape[at] for at in self.order]).transpose(np.argsort(self.order))
        return self._mirrored(box)

    def with_draws(self, draws: int | None) -> "Arrangement":
        """Add an axis `member`, of `draws` results for each item.

        It follows the source's first axis if that is time or counts items, and otherwise leads.
        """
        if draws is None:
            return self
        name = next(n for n in ("member", "draw", "draw_", "draw__") if n not in self.names)
        first = self.axes[0]
        at = int(first.name in self.counting or first.role == "T")
        axes = (*self.axes[:at], Axis(name, draws, "N"), *self.axes[at:])
        return replace(self, axes=axes, counting=(*self.counting, name))

    def roles(self) -> dict[str, str]:
        """Return each axis's role. Without a Y and an X, positions in the item decide."""
        known = {axis.name: axis.role or "N" for axis in self.axes}
        if {"Y", "X"} <= set(known.values()):
            return known
        roles = {name: "T" if known[name] == "T" else "N" for name in self.counting}
        roles |= dict(zip(reversed(self.grid), "XYZ", strict=False))
        return {name: roles.get(name, "C") for name in self.names}

    def __str__(self) -> str:
        def named(names: Sequence[str]) -> str:
            return list_axes([self[name] for name in names])

        counting = [name for name in self.counting if self[name].size > 1]
        parts = [f"items along {named(counting)}" if counting else "one item"]
        if self.grid:
            parts.append(f"a grid of {named(self.grid)}")
        if self.channel:
            parts.append(f"channels along {self[self.channel]}")
        return "; ".join(parts)


def by_position(axes: tuple[Axis, ...], channel_axis: int | str) -> Arrangement:
    """Arrange axes as those of a plain array, whose first axis counts items."""
    names, roles = [axis.name for axis in axes], [axis.role for axis in axes]
    if channel_axis == "auto" and roles[1:].count("C") == 1:
        channel_axis = roles.index("C", 1)
    return Arrangement(axes, tuple(names[:1]), tuple(names[1:]), channel_axis)


def by_role(axes: tuple[Axis, ...], rank: int, origin: str) -> Arrangement:
    """Arrange axes by their roles: the grid is the last `rank` of T, Z, Y and X.

    Channels come first in an item, unless the source has them last.
    """
    spatial = sorted(
        (a for a in axes if a.role in tuple("TZYX")), key=lambda a: "TZYX".find(a.role)
    )
    for axis in [a for a in spatial if a.size == 1 and a.role in "TZ"]:
        if len(spatial) > rank:
            spatial.remove(axis)
    if len(spatial) < rank:
        raise InputError(
            f"A grid of {rank} axes is needed, by `crop` or by the model, but {origin} has only "
            f"{len(spatial)} of time and space among {list_axes(axes)}. If it has more, give "
            "`axes`."
        )
    grid = [axis.name for axis in spatial[len(spatial) - rank :]]
    channels = [axis.name for axis in axes if axis.role == "C"]
    last = [axis.role for axis in axes[-2:]] in (["X", "C"], ["Y", "C"])
    item = grid + channels if last else channels + grid
    others = sorted((a for a in axes if a.name not in item), key=lambda a: a.role != "T")
    channel_axis = "none" if not channels else len(item) if last else 1
    return Arrangement(axes, tuple(axis.name for axis in others), tuple(item), channel_axis)


def as_learned(axes: tuple[Axis, ...], learned: Arrangement) -> Arrangement | None:
    """Arrange axes as a model's training data was, or return None if their names differ."""
    others = [axis for axis in axes if axis.name not in learned.item]
    counts = all(axis.name in learned.counting or axis.role in tuple("TZN") for axis in others)
    if not counts or len(others) + len(learned.item) != len(axes):
        return None
    axes = tuple(a.taken_as(learned[a.name].role) if a.name in learned.names else a for a in axes)
    counting = sorted((a for a in axes if a.name not in learned.item), key=lambda a: a.role != "T")
    if not counting and any(axis.anonymous for axis in axes):
        return None
    return Arrangement(axes, tuple(a.name for a in counting), learned.item, learned.channel_axis)


def grid_rank(sources: Sequence[tuple[Axis, ...]], crop: Crop) -> int:
    """Choose the number of grid axes for sources that are to be one data set.

    Z is a grid axis if the crop fits in it or, without a crop, if something else counts items. The
    unnamed pages of a single file are always items.
    """
    if isinstance(crop, tuple | list):
        return len(crop)
    first = sources[0]
    plane = sum(axis.role in ("Y", "X") for axis in first)
    if len(sources) == 1 and first[0].name == PAGE:
        return plane
    depth = min(next((a.size for a in axes if a.role == "Z"), 1) for axes in sources)
    counted = len(sources) > 1 or any(a.size > 1 for a in first if a.role in ("T", "N"))
    return plane + (depth > 1 and (crop <= depth if crop else counted))
