"""HDF5 files. A dataset with units, packing or a valid range is decoded as NetCDF's would be."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from undiffuse.errors import optional
from undiffuse.files.arrays import cf, xarrays
from undiffuse.files.arrays.base import Arrays, Decoded, Format, chosen_name
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.gaps.declared import Marker, parse_markers
from undiffuse.files.limits import refuse_unpacking


def _fill_value(dataset: Any) -> Any:
    """Return HDF5's own fill value, if the writer chose one.

    HDF5's fill value of 0 is a default. Zeros are missing only if an attribute says so.
    """
    chosen = optional("h5py", "hdf5").h5d.FILL_VALUE_USER_DEFINED
    defined = dataset.id.get_create_plist().fill_value_defined() == chosen
    return dataset.fillvalue if defined and dataset.fillvalue != 0 else None


def _markers(dataset: Any) -> Iterator[Marker]:
    """Yield the fill values that a dataset declares, in its attributes or in HDF5's own way."""
    if dataset.dtype.kind in "buif":
        for name in cf.FILLS:
            yield from parse_markers(dataset.attrs.get(name), f"the file's {name}")
        yield from parse_markers(_fill_value(dataset), "the file's fillvalue")


def _physical_stack(dataset: Any, path: Path) -> Stack | None:
    """Return a dataset in physical units, or None if it declares no more than its fill values."""
    if dataset.dtype.kind not in "iuf" or not dataset.ndim:
        return None
    if not {"units", *cf.SCALING, *cf.VALID} & set(dataset.attrs):
        return None
    return xarrays.stack_from_array(
        dataset, dataset.attrs, _fill_value(dataset), None, str(path), ".h5"
    )


class _Datasets(Mapping[str, Decoded]):
    """The datasets of an HDF5 file. Each is listed once, but any path or link finds it."""

    def __init__(self, file: Any, path: Path) -> None:
        self._file, self._path, self._h5py = file, path, optional("h5py", "hdf5")
        names: list[str] = []
        file.visit(names.append)
        self._names = [name for name in names if isinstance(file[name], self._h5py.Dataset)]
        refuse_unpacking(max((file[name].nbytes for name in self._names), default=0), path)

    def __getitem__(self, name: str) -> Decoded:
        dataset = self._file.get(name) if name else None
        if not isinstance(dataset, self._h5py.Dataset) or dataset.file != self._file:
            raise KeyError(name)
        if quantity := _physical_stack(dataset, self._path):
            return Decoded(xarrays.LazyVariable(quantity.values))
        return Decoded(dataset, tuple(_markers(dataset)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read(path: Path) -> Iterator[Arrays]:
    """Yield the file's datasets by their paths."""
    with optional("h5py", "hdf5").File(path, "r") as file:
        yield _Datasets(file, path)


def stack(path: Path, key: str | None) -> Stack | None:
    """Open the dataset `key` if it has units, packing or a valid range, or else return None.

    The file stays open for as long as the stack lives.
    """
    with optional("h5py", "hdf5").File(path, "r") as file:
        name = chosen_name(_Datasets(file, path), key, path)
    return _physical_stack(optional("h5py", "hdf5").File(path, "r")[name], path)


FORMAT = Format((".h5", ".hdf5", ".hdf"), read, stack=stack, has_labels=True)
