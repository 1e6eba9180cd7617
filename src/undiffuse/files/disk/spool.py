"""Decoding data once into a temporary file that is then memory-mapped, in constant memory."""

import math
import mmap
from collections.abc import Iterable
from itertools import accumulate
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np


def _mapped(pieces: Iterable[bytes]) -> Any:
    with TemporaryFile() as file:
        file.writelines(pieces)
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""


def spool(items: Iterable[np.ndarray]) -> np.ndarray | list[np.ndarray]:
    """Write items to a temporary file, and return one array if they are alike, or else a list."""
    kinds: list[tuple[tuple[int, ...], np.dtype]] = []

    def content(item: np.ndarray) -> bytes:
        kind = item.shape, item.dtype
        kinds.append(kinds[-1] if kinds and kinds[-1] == kind else kind)
        return item.tobytes()

    return unpack(_mapped(map(content, items)), kinds)


def unpack(
    buffer: Any, kinds: list[tuple[tuple[int, ...], np.dtype]]
) -> np.ndarray | list[np.ndarray]:
    """View the items that lie one after another in `buffer`, given each one's shape and dtype."""
    if len(set(kinds)) == 1:
        return np.ndarray((len(kinds), *kinds[0][0]), kinds[0][1], buffer)
    starts = accumulate((math.prod(shape) * dtype.itemsize for shape, dtype in kinds), initial=0)
    return [np.ndarray(*kind, buffer, start) for kind, start in zip(kinds, starts, strict=False)]


def spool_stream(
    file: IO[bytes], shape: tuple[int, ...], dtype: Any, order: Any = "C"
) -> np.ndarray:
    """Copy the next array in a stream to a temporary file, and read no further."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = _mapped(file.read(min(2**22, size - start)) for start in range(0, size, 2**22))
    return np.ndarray(shape, dtype, buffer, order=order)


def spool_slices(array: Any) -> np.ndarray:
    """Copy an array-like to a temporary file, in slices along its first axis."""
    step = max(1, 2**22 // max(1, math.prod(array.shape[1:])))
    buffer = _mapped(array[start : start + step].tobytes() for start in range(0, len(array), step))
    return np.ndarray(array.shape, array.dtype, buffer)
