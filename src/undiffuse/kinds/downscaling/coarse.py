"""Reading coarse fields, and enlarging them a window at a time."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.disk.spool import spool
from undiffuse.files.items import Items
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.downscaling.alignment import Axis, Coordinates, enlarged
from undiffuse.kinds.downscaling.codec import DownscalingCodec
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import channels_and_size
from undiffuse.parts.batches.spreading import completed
from undiffuse.parts.generation.matching import read_as_learned

Model = ModelParts[DownscalingCodec]
FAR = 8.0  # A coarse field whose mean is off by so many standard deviations gets a warning.
MOST_HELD = 2**25  # The most interpolated values to keep in memory.


def coordinates(items: Items, axes: int) -> list[Coordinates]:
    """Return the coordinates of each axis of the items' grid, or None where there are none."""
    return items.metadata.coordinates() if items.metadata else [None] * axes


def read_coarse(model: Model, source: Any, fine: Items | None = None) -> Items:
    """Read coarse fields of any size, with NaN at their gaps. A single one needs no batch axis."""
    if source is None:
        raise InputError("This model makes a coarse field finer: give that as `condition`.")
    codec, rank = model.codec.coarse, len(model.codec.axes)
    mirrored = any(axis.step < 0 for axis in model.codec.axes)  # Then the model turns it itself.
    items = read_as_learned(model, source, rank, None if mirrored else fine)
    if items.metadata is None and items.alike and len(items.shape_of(0)) == len(codec.shape) - 1:
        items = Items(np.asarray(items.arrays)[None], items.origin)
    for row, shape in items.shapes():
        if len(shape) != len(codec.shape) or channels_and_size(shape, codec.channel_axis)[0] != len(
            codec.low
        ):
            raise InputError(
                f"`condition` must hold fields like those of training, of shape {codec.shape} or "
                f"another extent, but {items.name(row)} has shape {shape}."
            )
    for axis, places in zip(model.codec.axes, coordinates(items, rank), strict=True):
        axis.require_spacing(places)
    if abs(float(codec.encode_measured(items.take(range(1))).nanmean())) > FAR:
        warnings.warn(
            f"`condition` lies far outside {min(codec.low):g} to {max(codec.high):g}, the range of "
            "training: is it in the same units?",
            stacklevel=2,
        )
    return items


@dataclass(frozen=True)
class Enlarged(Items):
    """Coarse fields interpolated to the fine grid. For a large set, only windows are computed.

    Attributes:
        arrays: The encoded coarse fields, without gaps.
        coarse: The coarse fields as the user gave them.
        axes: The alignment of the two grids along each axis.
        least: The size to which a smaller field is padded.
    """

    coarse: Items = field(kw_only=True)
    axes: list[Axis] = field(kw_only=True)
    least: tuple[int, ...] = field(kw_only=True)

    @staticmethod
    def of(
        coarse: Items, codec: ArrayCodec, axes: list[Axis], least: tuple[int, ...]
    ) -> "Enlarged":
        """Encode the coarse fields by their `codec`, and interpolate across their gaps."""

        def encoded() -> Iterator[np.ndarray]:
            for start, chunk in coarse.chunks():
                coarse.refuse(np.isinf(chunk), start, "infinity")
                empty = np.isnan(chunk).reshape(len(chunk), -1).all(1)
                coarse.refuse(empty, start, "nothing but NaN")
                yield from completed(codec.encode_measured(chunk)).numpy()

        grids = list(spool(encoded()))
        return Enlarged(grids, "`condition`", coarse=coarse, axes=axes, least=least)

    def positions(self, row: int) -> list[np.ndarray]:
        """Return where an item's fine cells lie in its coarse grid, without any padding."""
        return [*map(Axis.positions, self.axes, self.arrays[row].shape[1:])]

    def size_of(self, row: int) -> tuple[int, ...]:
        """Return the size of an item's fine grid, without any padding."""
        return tuple(map(Axis.length, self.axes, self.arrays[row].shape[1:]))

    def shape_of(self, row: int) -> tuple[int, ...]:
        return 2 * len(self.arrays[row]), *map(max, self.size_of(row), self.least)

    @cached_property
    def _held(self) -> list[np.ndarray] | None:
        """All interpolated items, or None if they are too large to keep in memory."""
        if sum(math.prod(self.shape_of(row)) for row in range(len(self))) > MOST_HELD:
            return None
        whole = (slice(None),) * len(self.axes)
        return [enlarged(grid, self.axes, self.least, whole) for grid in self.arrays]

    def window(self, row: int, index: tuple[slice, ...]) -> np.ndarray:
        if self._held:
            return self._held[row][index]
        return enlarged(self.arrays[row], self.axes, self.least, index[1:])[index[0]]

    def __getitem__(self, index: int) -> np.ndarray:
        return self.window(index, (slice(None),) * (1 + len(self.axes)))

    def take(self, rows: range) -> np.ndarray:
        return np.stack([self[row] for row in rows])


def enlarge(model: Model, source: Any, fine: Items | None = None) -> Enlarged:
    """Read coarse fields as the model's network is given them, paired with any `fine` ones."""
    if isinstance(source, Enlarged):
        return source
    codec, coarse = model.codec, read_coarse(model, source, fine)
    return Enlarged.of(coarse, codec.coarse, codec.axes, codec.layout.spatial)
