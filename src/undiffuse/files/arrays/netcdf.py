"""NetCDF-3 and NetCDF-4 files, which xarray reads. NetCDF-4 is written."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError, optional
from undiffuse.files.arrays import cf_writing, xarrays
from undiffuse.files.arrays.base import Arrays, Contents, Format
from undiffuse.files.arrays.stacks import Stack


def _library() -> Any:
    """Import netCDF4 and return it, once xarray is known to be installed."""
    optional("xarray", "netcdf")
    with warnings.catch_warnings(action="ignore"):  # Its wheels warn of NumPy's size on import.
        return optional("netCDF4", "netcdf")


def _refuse_cut_short(path: Path, dataset: Any) -> None:
    """Raise a ValueError for a truncated NetCDF-3 file, whose end would be read as zeros."""
    from scipy.io import netcdf_file

    with path.open("rb") as file:
        magic = file.read(4)
    if not magic.startswith(b"CDF"):
        return
    stored = (
        v.size * v.encoding.get("dtype", v.dtype).itemsize for v in dataset.data_vars.values()
    )
    short = sum(stored) > path.stat().st_size
    if magic[3] in (1, 2) and not short:
        try:
            with warnings.catch_warnings(action="ignore"):
                netcdf_file(path, mmap=True).close()
        except ValueError:
            short = True
    if short:
        raise ValueError("it is cut short")


def _uncached(path: Path, mode: str) -> Any:
    """Open a file without HDF5's chunk caches.

    With them, a small window costs a whole chunk, and they take much memory.
    """
    file = _library().Dataset(path, mode)
    for variable in file.variables.values() if file.data_model.startswith("NETCDF4") else ():
        if variable.ndim > 1 and variable.chunking() != "contiguous":
            variable.set_var_chunk_cache(size=1)
    return file


def _open(path: Path, group: str | None = None) -> Any:
    """Open an xarray Dataset, whose file is closed if too many are open and reopened on demand."""
    xarray = optional("xarray", "netcdf")
    _library()
    manager = xarray.backends.CachingFileManager(_uncached, path.resolve(), mode="r")
    store = xarray.backends.NetCDF4DataStore(manager, group, "r")
    dataset = xarray.open_dataset(store, **xarrays.OPENING)
    _refuse_cut_short(path, dataset)
    return dataset


def _in_groups(group: Any) -> Iterator[str]:
    """Yield the path of each variable in the subgroups, at any depth."""
    for inner in group.groups.values():
        yield from (
            f"{inner.path[1:]}/{name}" for name in inner.variables.keys() - inner.dimensions
        )
        yield from _in_groups(inner)


def stack(path: Path, key: str | None) -> Stack:
    """Open the variables `key`, which may lie in a group, as "forecast/rain" or "forecast/u,v"."""
    group, _, names = (key or "").partition(",")[0].rpartition("/")
    if group or not (dataset := _open(path)).data_vars:
        with _library().Dataset(path.resolve()) as file:
            nested = sorted(_in_groups(file))
        if f"{group.strip('/')}/{names}" not in nested and (nested or group):
            offer = ", ".join(nested) or "no groups"
            raise InputError(f"Choose a variable of {path} with `key`: it has {offer}.")
        dataset = _open(path, group or None)
    key = key and key.replace(f"{group}/", "")
    try:
        return xarrays.stack_from_file(dataset, key, str(path), ".nc")
    except InputError:
        dataset.close()  # A notebook keeps the error, and the user may want to mend the file.
        raise


def read(path: Path) -> Iterator[Arrays]:
    """Yield the file's data variables by name."""
    with _open(path) as dataset:
        yield xarrays.arrays(dataset)


def write(path: Path, contents: Contents) -> None:
    """Write NetCDF-4 batch by batch, with the source's packing and compression."""
    library, plan = _library(), cf_writing.DatasetPlan(contents)
    plan.coordinates().to_netcdf(path, engine="netcdf4")
    with library.Dataset(path, "a") as file:
        for dim in [dim for dim in plan.sizes if dim not in file.dimensions]:
            file.createDimension(dim, plan.sizes[dim])
        targets = []
        for field in plan.fields:
            encoding = field.variable.encoding
            target = file.createVariable(
                field.name,
                field.packing.dtype,
                tuple(plan.sizes),
                fill_value=False if field.fill is None else field.fill,
                chunksizes=plan.chunks(),
                **{key: encoding[key] for key in xarrays.COMPRESSION if key in encoding},
            )
            target.set_auto_maskandscale(False)
            targets.append(target)
        plan.write_values(targets)
        for field, target in zip(plan.fields, targets, strict=True):
            target.setncatts(field.attributes)


def check(contents: Contents) -> None:
    """Raise an InputError if the `netcdf` extra is not installed."""
    _library()


FORMAT = Format((".nc", ".nc4", ".netcdf", ".cdf"), read, write, check, cf_writing.size, stack)
