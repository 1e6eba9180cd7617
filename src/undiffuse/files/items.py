"""`Items`: the user's data after reading, in its own dtype and units."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.disk.lazy import LazyItems
from undiffuse.files.disk.spool import spool
from undiffuse.files.disk.stems import result_stems
from undiffuse.files.gaps.declared import Gap
from undiffuse.files.geometry import channel_axis
from undiffuse.files.metadata.record import Metadata

if TYPE_CHECKING:
    from undiffuse.files.datasets import IndexedDataset

CHUNK = 2**21  # The values in one batch of a pass over all items.
MOST_IN_A_CHUNK = 2**25  # A larger item that is still in its file comes in slabs.


@dataclass(frozen=True)
class Items:
    """The user's items, in their own type and units.

    Attributes:
        arrays: One array whose first axis counts items, or a list of arrays of any sizes, or
            for large files a sequence that reads them on demand.
        origin: The source's name, for messages.
        labels: Each item's class.
        names: Each item's file.
        skipped: How many of a folder's files were not read.
        notices: Messages for the user about what reading changed or found doubtful.
        gaps: The masks and fill values that mark missing values. `arrays` has no NaN there.
        alpha: Whether the last channel is opacity.
        damaged: The indices, among all of a folder's files, of those that were left out.
        channel_axis: The channels' axis by the source's metadata, in the form of that setting.
        ordered: Whether the items are in order of time.
        metadata: The axes, coordinates and attributes of a source with named axes.
        files: For a folder of stacks, each file's name and its own metadata.
        lone: Whether the source is a single image, with no axis that counts items.
        profiles: The ICC colour profile of each item that has one, by the item's number.
        random_dataset: The Dataset that the items are one draw of, if its transforms are random.
        captions: Each image's caption, which is empty if it has none.
    """

    arrays: np.ndarray | list[np.ndarray] | LazyItems
    origin: str
    labels: np.ndarray | None = None
    names: list[str] | None = None
    skipped: int = 0
    notices: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = field(default=(), kw_only=True)
    alpha: bool = field(default=False, kw_only=True)
    damaged: tuple[int, ...] = field(default=(), kw_only=True)
    channel_axis: int | str = field(default="auto", kw_only=True)
    ordered: bool = field(default=False, kw_only=True)
    metadata: Metadata | None = field(default=None, kw_only=True)
    files: tuple[tuple[str, Metadata], ...] = field(default=(), kw_only=True)
    lone: bool = field(default=False, kw_only=True)
    profiles: Mapping[int, bytes | None] = field(default_factory=dict, kw_only=True)
    random_dataset: IndexedDataset | None = field(default=None, kw_only=True)
    captions: list[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if (isinstance(self.arrays, np.ndarray) and self.arrays.ndim == 0) or not len(self):
            raise InputError(f"{self.origin} holds no items: the first axis must count them.")
        if (dtype := self.dtype).kind not in "buif":
            raise InputError(f"{self.origin} holds {dtype} values, but real numbers are needed.")
        if 0 in (shape := self.shape_of(0)):
            raise InputError(f"The items of {self.origin} are empty: their shape is {shape}.")
        if self.labels is not None and self.labels.shape != (len(self),):
            raise InputError(
                f"`labels` must give one label for each of the {len(self)} items of "
                f"{self.origin}, but has shape {self.labels.shape}."
            )

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.arrays[index]

    @property
    def dtype(self) -> np.dtype:
        """The type of the first item's values."""
        return (
            self.arrays.dtype if isinstance(self.arrays, LazyItems) else np.asarray(self[0]).dtype
        )

    def shape_of(self, row: int) -> tuple[int, ...]:
        """Return an item's shape without reading it."""
        return (
            self.arrays.shape_of(row) if isinstance(self.arrays, LazyItems) else np.shape(self[row])
        )

    def shapes(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the index and shape of the first item of each shape, without reading any."""
        arrays, seen = self.arrays, set()
        listed = range(len(self) if isinstance(arrays, list) else 1)
        for row in arrays.starts[:-1] if isinstance(arrays, LazyItems) else listed:
            if (shape := self.shape_of(row)) not in seen:
                seen.add(shape)
                yield row, shape

    def window(self, row: int, index: tuple[slice, ...]) -> np.ndarray:
        """Return `arrays[row][index]`, and read only that part."""
        arrays = self.arrays
        return arrays.window(row, index) if isinstance(arrays, LazyItems) else arrays[row][index]

    def wrap(self, array: np.ndarray, draws: int | None = None) -> Any:
        """Return results, (N, ...) or (N, draws, ...), in the source's type and axis order."""
        return self.metadata.wrap(array, draws) if self.metadata else array

    def wrap_deviations(self, array: np.ndarray) -> Any:
        """Return each value's standard deviation in the form that the items came in."""
        return self.metadata.for_deviations().wrap(array, None) if self.metadata else array

    def name(self, index: int) -> str:
        """Return an item's name, for messages."""
        for file, metadata in self.files:
            if index < metadata.arrangement.count:
                return f"item {index} of {file}"
            index -= metadata.arrangement.count
        return self.names[index] if self.names else f"item {index} of {self.origin}"

    def stems(self) -> list[str]:
        """Return a file name for each item, without an ending: its own, or else its number."""
        paths, folder = self.names or [name for name, _ in self.files], self.origin
        if self.lone:
            paths, folder = [self.origin], os.path.dirname(self.origin) or os.curdir
        stems = result_stems(paths, folder)
        if self.files:
            counts = (metadata.arrangement.count for _, metadata in self.files)
            stems = [f"{s}-{i:06}" for s, n in zip(stems, counts, strict=True) for i in range(n)]
        return stems if len(set(stems)) == len(self) else [f"{i:06}" for i in range(len(self))]

    @property
    def alike(self) -> bool:
        """Whether all items have one shape."""
        return len(list(self.shapes())) == 1

    def take(self, rows: range) -> np.ndarray:
        """Return consecutive items of one shape as a batch."""
        return np.asarray(self.arrays[rows.start : rows.stop])

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Return the items `rows`, which have one shape, as a batch."""
        return np.stack([self.arrays[row] for row in rows])

    def find_gaps(self, rows: range) -> np.ndarray:
        """Return a mask of the NaNs, masked values and fill values in the items `rows`."""
        batch = self.take(rows)
        found = np.isnan(batch)
        for gap in self.gaps:
            found |= gap.find(rows.start, batch)
        return found

    def blank(self, start: int, batch: np.ndarray) -> np.ndarray:
        """Return a batch that starts at item `start` as floats, with NaN for missing values."""
        result = batch.astype(np.result_type(batch.dtype, np.float32))
        for gap in self.gaps:
            result[gap.find(start, batch)] = np.nan
        return result

    def blanked(self) -> Items:
        """Return the items with NaN for missing values. Integers without any keep their dtype."""
        if not self.gaps:
            return self
        arrays, dtype = self.arrays, np.result_type(self.dtype, np.float32)
        occurs = (gap.find(*chunk).any() for chunk in self.chunks() for gap in self.gaps)
        if not (isinstance(arrays, LazyItems) and dtype == self.dtype) and not any(occurs):
            return replace(self, gaps=())
        if isinstance(arrays, LazyItems):
            return replace(self, arrays=LazyItems(arrays.parts, dtype, self.blank), gaps=())
        rows = (np.asarray(item) for chunk in self.chunks() for item in self.blank(*chunk))
        return replace(self, arrays=spool(rows), gaps=())

    def refuse_gaps(self) -> None:
        """Raise an InputError at any NaN, infinity, masked value or fill value."""
        for start, chunk in self.chunks():
            self.refuse_gaps_in(start, chunk)

    def refuse_gaps_in(self, start: int, chunk: np.ndarray) -> None:
        """Raise an InputError at any missing or infinite value in one batch of `chunks`."""
        for gap in self.gaps:
            self.refuse(gap.find(start, chunk), start, gap)
        if chunk.dtype.kind == "f":
            self.refuse(~np.isfinite(chunk), start, "NaN or infinity")

    def refuse_marked(self) -> None:
        """Call `refuse_gaps` if masks or fill values are declared, before they get lost."""
        if self.gaps:
            self.refuse_gaps()

    def refuse(self, found: np.ndarray, start: int, cause: object) -> None:
        """Raise an InputError that names the first item of a batch with a True in `found`."""
        if found.any():
            index = start + int(np.argmax(found.reshape(len(found), -1).any(1)))
            raise InputError(f"There is {cause} in {self.name(index)}: mend or drop it.")

    def scan(self, watch: Callable[[int, np.ndarray], None]) -> None:
        """Pass every batch of `chunks` to `watch`, and compute the checksum on the way."""
        lazy, total = self.arrays if isinstance(self.arrays, LazyItems) else None, 0
        for start, chunk in self.chunks():
            watch(start, chunk)
            total = zlib.crc32(chunk.data, total) if lazy else 0
        if lazy:
            lazy.checksum = total

    @cached_property
    def _checksum(self) -> int:
        if isinstance(self.arrays, LazyItems) and self.arrays.checksum is not None:
            return self.arrays.checksum
        total = 0
        for _, chunk in self.chunks():
            total = zlib.crc32(np.ascontiguousarray(chunk).data, total)
        return total

    def digest(self) -> dict[str, str]:
        """Return checksums that tell these items and labels from any others."""
        labels = b"" if self.labels is None else self.labels.astype(str).tobytes()
        shape = f"{len(self)} x {self.shape_of(0)}"
        return {
            "the data": f"{shape} {self._checksum:08x}",
            "the labels": f"{zlib.crc32(labels):08x}",
        }

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield all items in batches of a few megabytes, each after its first item's index.

        An item too large for memory comes as several batches of one, with the same index: slabs
        along the first axis of its grid.
        """
        if isinstance(self.arrays, list):
            yield from ((index, array[None]) for index, array in enumerate(self.arrays))
            return
        lazy = self.arrays if isinstance(self.arrays, LazyItems) else None
        for first, end in pairwise(lazy.starts if lazy else (0, len(self))):
            size = math.prod(self.shape_of(first))
            step = max(1, CHUNK // size)
            for row in range(first, end, step):
                if lazy and size > MOST_IN_A_CHUNK:
                    yield from ((row, slab[None]) for slab in self._slabs(row))
                else:
                    yield row, self.arrays[row : min(row + step, end)]

    def _slabs(self, row: int) -> Iterator[np.ndarray]:
        shape = self.shape_of(row)
        axis = int(channel_axis(shape, self.channel_axis) == 1 and len(shape) > 1)
        step = max(1, CHUNK * shape[axis] // math.prod(shape))
        for start in range(0, shape[axis], step):
            yield self.window(row, (*[slice(None)] * axis, slice(start, start + step)))
