"""Items that stay in their files until they are asked for."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.metadata.arrangement import Arrangement, Index

# Transforms a batch, given the index of its first item.
Change = Callable[[int, np.ndarray], np.ndarray]


class LazySource(NamedTuple):
    """One file's array, whose `values` are indexed by one slice for each axis."""

    values: Any
    arrangement: Arrangement
    origin: str

    def read(self, rows: range, window: Index = ()) -> Iterator[np.ndarray]:
        """Yield the items `rows` in batches, each cut to `window`."""
        for _, index in self.arrangement.runs(rows, window):
            with naming_damage(self.origin):
                box = np.asarray(self.values[index])
            yield self.arrangement.to_items(box)


@dataclass
class LazyItems:
    """The items of several files, read on demand by an index, a slice or an array of indices.

    Attributes:
        checksum: The CRC of all values, once a pass over them has computed it.
    """

    parts: Sequence[LazySource]
    dtype: np.dtype
    change: Change | None = None
    checksum: int | None = None

    def __post_init__(self) -> None:
        self.starts = list(accumulate((p.arrangement.count for p in self.parts), initial=0))

    def __len__(self) -> int:
        return self.starts[-1]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, int | np.integer):
            return self.window(int(key), ())
        rows = range(len(self))[key] if isinstance(key, slice) else np.asarray(key)
        if not len(rows):
            return np.empty((0, *self.shape_of(0)), self.dtype)
        if isinstance(rows, range) and rows.step == 1:
            return self._read(rows, ())
        return np.stack([self[row] for row in rows])

    def shape_of(self, row: int) -> tuple[int, ...]:
        """Return an item's shape without reading it."""
        part = self.parts[bisect_right(self.starts, range(len(self))[row]) - 1]
        return part.arrangement.item_shape

    def window(self, row: int, index: Index) -> np.ndarray:
        """Return `self[row][index]`, and read only that part."""
        row = range(len(self))[row]
        return self._read(range(row, row + 1), index)[0]

    def _read(self, rows: range, window: Index) -> np.ndarray:
        batches: list[np.ndarray] = []
        first, last = (bisect_right(self.starts, row) - 1 for row in (rows[0], rows[-1]))
        for at in range(first, last + 1):
            start, stop = self.starts[at : at + 2]
            own = range(max(rows.start, start) - start, min(rows.stop, stop) - start)
            batches += self.parts[at].read(own, window)
        batch = batches[0] if len(batches) == 1 else np.concatenate(batches)
        batch = self.change(rows.start, batch) if self.change else batch
        return np.asarray(batch, self.dtype, order="C")
