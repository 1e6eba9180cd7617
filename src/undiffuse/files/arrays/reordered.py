"""Transposing an output on disk, for formats that are written in one pass in their own order."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import gettempdir

import numpy as np

from undiffuse.files.arrays.base import Contents
from undiffuse.files.disk.free_space import refuse_without_room
from undiffuse.files.disk.mapped import ScratchFile


class ReorderedArray:
    """A temporary file that holds all of `contents`, with the axes in the order of `names`."""

    def __init__(self, contents: Contents, names: Sequence[str]) -> None:
        arrangement = contents.full_metadata().arrangement
        order = [arrangement.names.index(name) for name in names]
        refuse_without_room(Path(gettempdir()), contents.nbytes)
        self.shape = tuple(arrangement.shape[axis] for axis in order)
        self._scratch = ScratchFile()
        self._array = self._scratch.array(self.shape, np.dtype(contents.dtype))
        for index, box in contents.boxes():
            self._array[tuple(index[axis] for axis in order)] = box.transpose(order)

    def pieces(self, size: int) -> Iterator[np.ndarray]:
        """Yield the values in file order, as vectors of length `size`."""
        total = math.prod(self.shape)
        flat = self._array.reshaped((total,))
        step = size * max(1, 2**20 // size)
        for start in range(0, total, step):
            yield from flat[(slice(start, start + step),)].reshape(-1, size)
