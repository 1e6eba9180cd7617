"""NumPy's .npy files, which are memory-mapped when read."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from undiffuse.files.arrays.base import Arrays, Contents, Format
from undiffuse.files.arrays.reordered import ReorderedArray


def read(path: Path) -> Iterator[Arrays]:
    """Yield the file's array, memory-mapped."""
    yield {"": np.lib.format.open_memmap(path, mode="r")}


def write(path: Path, contents: Contents) -> None:
    """Write the items batch by batch. Items with metadata get their source's order of axes."""
    count, draws = contents.count, contents.draws if contents.draw_axis else None
    shape = (*((count // draws, draws) if draws else (count,)), *contents.shape)
    batches = iter(contents)
    if contents.metadata:
        arrangement = contents.full_metadata().arrangement
        shape = arrangement.shape
        if list(arrangement.order) != sorted(arrangement.order):
            batches = ReorderedArray(contents, arrangement.names).pieces(math.prod(shape[-2:]))
    header = {
        "descr": np.dtype(contents.dtype).str,
        "fortran_order": False,
        "shape": shape,
    }
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(batch.tobytes())


FORMAT = Format((".npy",), read, write)
