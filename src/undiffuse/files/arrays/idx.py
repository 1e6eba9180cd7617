"""IDX, the format of MNIST, plain or gzipped."""

import gzip
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.files.arrays.base import Arrays, Format
from undiffuse.files.disk.spool import spool_stream
from undiffuse.files.limits import refuse_unpacking

DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read(path: Path) -> Iterator[Arrays]:
    """Yield the file's one array, unpacked into a temporary file."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in DTYPES:
            raise ValueError("it has no IDX header")
        shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(DTYPES[code])
        refuse_unpacking(math.prod(shape) * dtype.itemsize, path)
        yield {"": spool_stream(file, shape, dtype)}


FORMAT = Format((".idx", "-ubyte", ".idx.gz", "-ubyte.gz"), read)
