"""CSV files of plain vectors: a row for each item, under an optional header."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays.base import Arrays, Contents, Format
from undiffuse.files.tables.endings import COMPRESSIONS, UNNAMED, ending_of


def read(path: Path) -> Iterator[Arrays]:
    """Yield a CSV's values. Columns that are named as `write` names them are put in that order."""
    from undiffuse.files.tables.numeric import read_numbers

    names, values = read_numbers(path)
    own = [UNNAMED.format(column) for column in range(len(names))]
    yield {"": values[:, [*map(names.index, own)]] if own and {*own} == {*names} else values}


def write(path: Path, contents: Contents) -> None:
    """Write a row for each vector, under a header of numbered columns."""
    from undiffuse.files.tables.delimited import opened

    delimiter = "\t" if ending_of(path) == ".tsv" else ","
    with opened(path, "w", "utf-8") as file:
        print(*map(UNNAMED.format, range(math.prod(contents.shape))), sep=delimiter, file=file)
        for batch in contents:
            values = batch + 0 if batch.dtype == bool else batch
            np.savetxt(file, values, fmt="%s", delimiter=delimiter)


def check(contents: Contents) -> None:
    """Raise an InputError unless the items are vectors."""
    if len(contents.shape) > 1:
        raise InputError(f"A CSV holds vectors, not items of shape {contents.shape}: write .npy.")


def size(contents: Contents) -> int:
    """Estimate the bytes: digits, a point and a comma for a float, and two for an integer."""
    is_float = np.dtype(contents.dtype).kind == "f"
    return contents.values * (np.finfo(contents.dtype).precision + 3 if is_float else 2)


FORMAT = Format((".csv", ".tsv", *(f".csv{end}" for end in COMPRESSIONS)), read, write, check, size)
