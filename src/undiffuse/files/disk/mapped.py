"""Arrays on disk that are memory-mapped only during a copy, so that no pages stay resident."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from undiffuse.files.metadata.arrangement import Index

MOST_MAPPED = 2**26  # The most bytes that are mapped at a time.


@dataclass(frozen=True)
class MappedArray:
    """A C-ordered array at `offset` in a file, indexed by one slice for each axis."""

    file: Path | IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def reshaped(self, shape: tuple[int, ...]) -> "MappedArray":
        """Return the same bytes as an array of another shape."""
        return replace(self, shape=shape)

    def _views(self, index: Index, mode: Any) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
        """Yield mapped views that cover the block `index`, each after its place in it."""
        rows, rest = range(self.shape[0])[index[0]], self.shape[1:]
        stride = math.prod(rest) * self.dtype.itemsize
        if stride > MOST_MAPPED:
            for at, row in enumerate(rows):
                inner = MappedArray(self.file, self.offset + row * stride, rest, self.dtype)
                yield from (((at, *to), view) for to, view in inner._views(index[1:], mode))
            return
        step = max(1, MOST_MAPPED // (stride * rows.step))
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            shape = (some[-1] - some[0] + 1, *rest)
            slab = np.memmap(self.file, self.dtype, mode, self.offset + some[0] * stride, shape)
            yield (slice(at, at + step),), slab[:: rows.step, *index[1:]]

    def __getitem__(self, index: Index) -> np.ndarray:
        shape = [len(range(size)[span]) for size, span in zip(self.shape, index, strict=True)]
        box = np.empty(shape, self.dtype.newbyteorder("="))
        for place, view in self._views(index, "r"):
            box[place] = view
        return box

    def __setitem__(self, index: Index, box: np.ndarray) -> None:
        for place, view in self._views(index, "r+"):
            view[...] = box[place]


class ScratchFile:
    """One temporary file for any number of arrays. It takes room only as they are written."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size = 0
        self.lock = threading.RLock()

    def array(self, shape: tuple[int, ...], dtype: np.dtype) -> MappedArray:
        """Reserve room for an array at the end of the file, and return it."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset = self._size
        self._size += -(-math.prod(shape) * dtype.itemsize // 64) * 64
        self._file.truncate(self._size)
        return MappedArray(self._file, offset, shape, dtype)

    @staticmethod
    def free() -> int:
        """Return the free bytes on the disk of temporary files."""
        return shutil.disk_usage(tempfile.gettempdir()).free
