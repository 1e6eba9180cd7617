"""An uncompressed copy on disk of a chunked array, made block by block as it is read."""

import math
from itertools import product
from typing import Any

import numpy as np

from undiffuse.files.disk.mapped import MappedArray, ScratchFile
from undiffuse.files.metadata.arrangement import Index

BLOCK = 2**21  # Values that are unpacked at a time, unless one chunk has more.
SPARE = 2**30  # Bytes that are left free on the disk.


def _block(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a block of whole chunks, joined along the last axes first."""
    block = [min(pair) for pair in zip(shape, chunks, strict=True)]
    for axis in reversed(range(len(shape))):
        block[axis] = min(shape[axis], block[axis] * max(1, BLOCK // math.prod(block)))
    return tuple(block)


class ChunkCache:
    """An array that decodes each chunk of `values` once, and keeps it with its axes in `order`.

    Where the disk has no room for the copy and as much again, `values` are read directly.
    """

    def __init__(
        self, values: Any, chunks: tuple[int, ...], order: tuple[int, ...], scratch: ScratchFile
    ) -> None:
        self.shape, self.dtype = tuple(values.shape), np.dtype(values.dtype)
        self._values, self._order, self._scratch = values, order, scratch
        self._block = _block(self.shape, chunks)
        self._done: set[tuple[int, ...]] = set()
        self._copy: MappedArray | None = None

    def _has_room(self) -> bool:
        left = max(0, math.prod(self.shape) - len(self._done) * math.prod(self._block))
        return self._scratch.free() > (left + math.prod(self.shape)) * self.dtype.itemsize + SPARE

    def _moved(self, each: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(each[axis] for axis in self._order)

    def __getitem__(self, index: Index) -> np.ndarray:
        starts = (
            range(span.start // side * side, span.stop, side)
            for span, side in zip(index, self._block, strict=True)
        )
        with self._scratch.lock:
            missing = [corner for corner in product(*starts) if corner not in self._done]
            if missing and not self._has_room():
                return np.asarray(self._values[index])
            if self._copy is None:
                self._copy = self._scratch.array(self._moved(self.shape), self.dtype)
            for corner in missing:
                ends = np.minimum(np.add(corner, self._block), self.shape).tolist()
                box = tuple(map(slice, corner, ends))
                self._copy[self._moved(box)] = np.asarray(self._values[box]).transpose(self._order)
                self._done.add(corner)
            return self._copy[self._moved(index)].transpose(np.argsort(self._order))
