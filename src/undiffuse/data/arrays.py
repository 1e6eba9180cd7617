"""Files that hold arrays. Each reader yields a mapping from names to arrays, read on demand."""

import gzip
import math
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.data import images, tiff
from undiffuse.data.limits import refuse_archive, refuse_unpacking
from undiffuse.data.spool import spool_slices, spool_stream
from undiffuse.errors import InputError, optional

Arrays = Mapping[str, Any]
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def _npy(path: Path) -> Iterator[Arrays]:
    yield {"": np.lib.format.open_memmap(path, mode="r")}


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


def _npz(path: Path) -> Iterator[Arrays]:
    refuse_archive(path)
    with zipfile.ZipFile(path) as archive:
        yield {name.removesuffix(".npy"): _Member(archive, name) for name in archive.namelist()}


def _hdf5(path: Path) -> Iterator[Arrays]:
    h5py = optional("h5py", "hdf5")
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        arrays = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        refuse_unpacking(max((each.nbytes for each in arrays.values()), default=0), path)
        yield arrays


def _idx(path: Path) -> Iterator[Arrays]:
    file: Any = gzip.open(path) if path.suffix == ".gz" else path.open("rb")  # noqa: SIM115
    with file:
        zero, kind, axes = struct.unpack(">HBB", file.read(4))
        if zero or kind not in IDX_TYPES:
            raise ValueError("it has no IDX header")
        shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(IDX_TYPES[kind])
        refuse_unpacking(math.prod(shape) * dtype.itemsize, path)
        yield {"": spool_stream(file, shape, dtype)}


def _tiff(path: Path) -> Iterator[Arrays]:
    yield {"": tiff.read_stack(path)}


def _picture(path: Path) -> Iterator[Arrays]:
    yield {"": images.read_image(path)[None]}


def _lines(path: Path) -> Iterator[Arrays]:
    yield {"": np.array([line.strip() for line in path.read_text("utf-8-sig").strip().split("\n")])}


def _csv(path: Path) -> Iterator[Arrays]:
    """Vectors under a header, as `sample` writes them."""
    yield {"": np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2, encoding="utf-8")}


READERS: dict[str, Callable[[Path], Iterator[Arrays]]] = {
    **dict.fromkeys(images.SUFFIXES, _picture),
    **dict.fromkeys(tiff.SUFFIXES, _tiff),
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _hdf5),
    **dict.fromkeys((".idx", "-ubyte", ".idx.gz", "-ubyte.gz"), _idx),
    ".txt": _lines,
    ".csv": _csv,
}


def _reader(path: Path) -> AbstractContextManager[Arrays]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    for ending, reader in READERS.items():
        if path.name.lower().endswith(ending):
            return contextmanager(reader)(path)
    raise InputError(
        f"Cannot tell what {path} holds: its name must end in {', '.join(READERS)}, or for a "
        "model of a table in .tsv, .parquet or .xlsx."
    )


@contextmanager
def open_arrays(path: Path) -> Iterator[Arrays]:
    """The arrays in a file, by name. A file that can hold only one calls it ""."""
    try:
        with _reader(path) as arrays:
            yield arrays
    except InputError:
        raise
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def pick(arrays: Arrays, key: str | None, path: Path) -> np.ndarray:
    """The array named `key`; without one, the only array, or the only one with several axes."""
    if key is None:
        found = [name for name in arrays if len(arrays) == 1 or arrays[name].ndim > 1]
        key = found[0] if len(found) == 1 else None
    if key is None or key not in arrays:
        if "" in arrays:
            raise InputError(f"{path} holds a single array: leave --key out.")
        raise InputError(f"Choose an array of {path} with --key: it has {list(arrays)}.")
    sliced = hasattr(own := arrays[key], "chunks") and own.ndim and own.dtype.kind in "buif"
    return spool_slices(own) if sliced else np.asarray(own)


def read_array(path: Path) -> np.ndarray:
    """The one array in a file."""
    with open_arrays(path) as arrays:
        return pick(arrays, None, path)
