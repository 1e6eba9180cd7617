"""NumPy's .npz archives."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.files.arrays.base import Arrays, Format
from undiffuse.files.disk.spool import spool_stream
from undiffuse.files.limits import refuse_archive


class _Member:
    """An array of an .npz, which is unpacked only when it is asked for."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._file, formats = archive.open(name), np.lib.format
        short = formats.read_magic(self._file) == (1, 0)
        header = formats.read_array_header_1_0 if short else formats.read_array_header_2_0
        self.shape, self._fortran, self.dtype = header(self._file)
        self.ndim = len(self.shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError("it holds Python objects, which are never unpickled")
        return spool_stream(self._file, self.shape, self.dtype, "F" if self._fortran else "C")


def read(path: Path) -> Iterator[Arrays]:
    """Yield the archive's arrays by name, each unpacked on demand."""
    refuse_archive(path)
    with zipfile.ZipFile(path) as archive:
        yield {name.removesuffix(".npy"): _Member(archive, name) for name in archive.namelist()}


FORMAT = Format((".npz",), read)
