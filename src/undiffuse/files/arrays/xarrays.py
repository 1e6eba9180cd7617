"""Reading xarray's DataArrays and Datasets, which are also what NetCDF and Zarr open as."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError, optional
from undiffuse.files.arrays import cf
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.metadata.arrangement import Arrangement, Index
from undiffuse.files.metadata.axes import Axis, anonymous_axes, role_of
from undiffuse.files.metadata.record import VARIABLE, Metadata
from undiffuse.files.metadata.variables import PACKING, Coordinate, Variable, bounds_of, mappings_of

OPENING = {"decode_times": False, "decode_timedelta": False, "cache": False}
COMPRESSION = ("zlib", "complevel", "shuffle")
COMPRESSORS = ("zlib", "szip", "zstd", "bzip2", "blosc", "compression", "compressors", "compressor")
MOST_IN_A_COORDINATE = 2**24


def is_xarray(source: Any) -> bool:
    """Return whether `source` is a DataArray or a Dataset, without importing xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.DataArray | xarray.Dataset)


class _Channels:
    """Several variables, stacked as channels. One that lacks an axis is repeated along it."""

    def __init__(self, variables: Sequence[Any], axes: Sequence[Axis]) -> None:
        self._variables, self._names = variables, [axis.name for axis in axes]
        self.shape = tuple(axis.size for axis in axes)
        self.dtype = np.result_type(*(variable.dtype for variable in variables))

    def __getitem__(self, index: Index) -> np.ndarray:
        spans = dict(zip(self._names, index, strict=True))
        sizes = {n: len(range(size)[spans[n]]) for n, size in zip(spans, self.shape, strict=True)}
        del sizes[VARIABLE]
        parts = [
            variable[tuple(spans[str(dim)] for dim in variable.dims)].load().set_dims(sizes).values
            for variable in self._variables[spans[VARIABLE]]
        ]
        return np.stack(parts, self._names.index(VARIABLE), dtype=self.dtype)


class LazyVariable:
    """An xarray Variable as a plain array, which is read when NumPy asks for it."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.ndim = variable, variable.ndim

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._variable.values, dtype)


def _attributes(variable: Any) -> dict[str, Any]:
    """Return the attributes, and those that `decode_coords="all"` moves to the encoding."""
    moved = {key: variable.encoding.get(key) for key in ("bounds", "grid_mapping")}
    return {key: name for key, name in moved.items() if name} | dict(variable.attrs)


def _auxiliary_names(dataset: Any) -> set[str]:
    """Return the names of the variables that are only bounds or grid mappings."""
    names = set()
    for name, variable in dataset.variables.items():
        attributes = _attributes(variable)
        names |= {attributes.get("bounds"), attributes.get("climatology"), *mappings_of(attributes)}
        if "grid_mapping_name" in attributes or str(name).endswith(("_bnds", "_bounds")):
            names.add(name)
    return {str(name) for name in names if name}


def _choose_variables(
    dataset: Any, key: str | None, origin: str
) -> tuple[list[Any], tuple[str, ...]]:
    """Return the names of the variables to read, and any notice about the choice.

    They are those that `key` names, or by default the one that has the most axes.
    """
    helpers = _auxiliary_names(dataset)
    fields = {
        name: variable
        for name, variable in dataset.data_vars.items()
        if variable.ndim and variable.dtype.kind in "buif" and name not in helpers
    }
    offer = ", ".join(f"{name} ({', '.join(map(str, v.dims))})" for name, v in fields.items())
    if key is not None:
        names = [key] if key in dataset.variables else [name.strip() for name in key.split(",")]
        if unknown := [name for name in names if name not in dataset.variables]:
            raise InputError(f"{origin} has no variable {unknown[0]!r}: `key` may name {offer}.")
        if len(set(names)) < len(names):
            raise InputError(f"`key={key!r}` names a variable twice.")
        return names, ()
    if not fields:
        raise InputError(f"{origin} holds no variable of numbers along an axis.")
    most = max(variable.ndim for variable in fields.values())
    names = [name for name, variable in fields.items() if variable.ndim == most]
    if names[1:]:
        raise InputError(
            f"Choose a variable of {origin} with `key`, or several as channels, as in "
            f"`key='{names[0]},{names[1]}'`: it has {offer}."
        )
    notice = f"Reading {names[0]} from {origin}. `key` chooses among {offer}."
    return names, (notice,) * (len(fields) > 1)


def arrays(dataset: Any) -> dict[str, Any]:
    """Return a Dataset's variables as arrays read on demand, without bounds and grid mappings."""
    helpers = _auxiliary_names(dataset)
    names = [name for name in dataset.data_vars if name not in helpers]
    return {str(name): LazyVariable(cf.decode(dataset.variables[name]).variable) for name in names}


def _coordinate(variable: Any, listed: bool, from_file: bool) -> Coordinate | None:
    """Convert a variable to a `Coordinate`, with dates as numbers. Other objects give None."""
    coders = optional("xarray", "netcdf").coders
    variable, dated = variable.to_base_variable(), ""
    attributes, first = _attributes(variable), next(iter(variable.values.flat), "")
    if variable.dtype.kind in "Mm" or hasattr(first, "calendar"):
        dated = "timedelta" if variable.dtype.kind == "m" else "time"
        coder = coders.CFTimedeltaCoder() if dated == "timedelta" else coders.CFDatetimeCoder()
        variable = variable.copy(data=np.asarray(variable.values))  # A time zone becomes UTC.
        variable.encoding = {
            k: v for k, v in variable.encoding.items() if k in ("units", "calendar")
        }
        with warnings.catch_warnings(action="ignore"):  # xarray warns when it needs finer units.
            variable = coder.encode(variable)
        attributes |= variable.attrs
    elif from_file and " since " in str(attributes.get("units")):
        dated = "time"
    elif from_file and str(attributes.get("dtype")).startswith("timedelta"):
        dated = "timedelta"
    values = np.asarray(variable.values)
    if values.dtype.kind in "OTS":
        if not isinstance(first, str | bytes):
            return None
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.flat]
        values = np.array(texts, str).reshape(values.shape)
    return Coordinate(tuple(map(str, variable.dims)), values, attributes, dated, listed)


def _coordinates(dataset: Any, names: Sequence[Any], from_file: bool) -> dict[str, Coordinate]:
    """Return the coordinates of the variables `names`, with their bounds and grid mappings."""
    wanted = [coordinate for name in names for coordinate in dataset[name].coords]
    for name in [*wanted, *names]:
        attributes = _attributes(dataset.variables[name])
        named = [attributes.get("bounds"), attributes.get("climatology"), *mappings_of(attributes)]
        wanted += [each for each in named if each]
    found = {
        str(name): _coordinate(variable, name in dataset.coords, from_file)
        for name, variable in dataset.variables.items()
        if name in wanted and name not in names and variable.size <= MOST_IN_A_COORDINATE
    }
    coords = {name: each for name, each in found.items() if each}
    for name, parent in bounds_of(coords).items():
        if from_file and name in coords:
            coords[name] = replace(coords[name], dated=coords[parent].dated)
    return coords


def _axis(name: str, size: int, dims: Sequence[str], coords: Mapping[str, Coordinate]) -> Axis:
    """Describe a dimension: its role and, if its coordinate is evenly spaced, its spacing."""
    own = coords.get(name)
    if own is None or own.values.ndim != 1:
        return Axis(name, size, role_of(name, {}, dims))
    role = role_of(name, own.attributes, dims) or "N" * (own.dated == "timedelta")
    if not own.numeric or size < 2 or role in ("C", "N"):
        return Axis(name, size, role)
    steps = np.diff(own.values.astype(np.float64))
    if not steps.mean() or not np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
        return Axis(name, size, role)
    unit = str(own.attributes.get("units", "")).partition(" since ")[0]
    return Axis(name, size, role, abs(float(steps.mean())), unit or None)


def _variable(name: Any, field: cf.DecodedVariable) -> Variable:
    """Record a variable's attributes and encoding, so that outputs can be stored alike."""
    variable = field.variable
    encoding = {
        key: variable.encoding[key]
        for key in PACKING + COMPRESSION
        if variable.encoding.get(key) is not None
    }
    attributes = {k: v for k, v in _attributes(variable).items() if k != "actual_range"}
    if "dtype" in encoding:
        signed = stored = np.dtype(encoding["dtype"]).newbyteorder("=")
        if str(variable.encoding.get("_Unsigned")).lower() == "true":  # NetCDF-3's way to say so.
            stored = np.dtype(f"u{signed.itemsize}")
            for part in encoding, attributes:
                for key in set(part) & {*cf.FILLS, *cf.VALID}:
                    part[key] = np.asarray(part[key]).astype(signed).view(stored)[()]
        encoding["dtype"] = stored.name
    return Variable(None if name is None else str(name), attributes, encoding, field.valid)


def _stack(dataset: Any, key: str | None, origin: str, ending: str, from_file: bool) -> Stack:
    """Decode the variables `key` of a Dataset into one `Stack`, with several as channels."""
    names, notices = (
        ([None], ()) if None in dataset.data_vars else _choose_variables(dataset, key, origin)
    )
    mixed = len({dataset.variables[name].dtype for name in names}) > 1
    fields = [cf.decode(dataset.variables[name], floats=mixed) for name in names]
    variables = [field.variable for field in fields]
    widest = max(variables, key=lambda variable: variable.ndim)
    dims = [str(dim) for dim in widest.dims]
    for name, variable in zip(names, variables, strict=True):
        if not set(variable.dims) <= set(widest.dims):
            raise InputError(
                f"The variables that `key` names must share their axes, but in {origin}, {name} "
                f"has {variable.dims} and another has {widest.dims}."
            )
    coords = _coordinates(dataset, names, from_file)
    axes = [_axis(dim, size, dims, coords) for dim, size in zip(dims, widest.shape, strict=True)]
    chunks = widest.encoding.get("chunksizes") or widest.encoding.get("chunks")
    chunks = list(chunks) if chunks and len(chunks) == widest.ndim else None
    values = widest
    if names[1:]:
        at = int(axes[0].role not in ("Y", "X"))
        axes.insert(at, Axis(VARIABLE, len(names), "C"))
        chunks = chunks and [*chunks[:at], 1, *chunks[at:]]
        values = _Channels(variables, axes)
    records = tuple(map(_variable, names, fields))
    container = "Dataset" if names[1:] else "DataArray"
    metadata = Metadata(ending, Arrangement(tuple(axes)), records, coords, dataset.attrs, container)
    markers = dict.fromkeys(marker for field in fields for marker in field.markers)
    compressed = any(v.encoding.get(name) for v in variables for name in COMPRESSORS)
    stored = tuple(chunks) if chunks else None
    return Stack(values, metadata, origin, tuple(markers), notices, stored, compressed)


def stack_from_file(dataset: Any, key: str | None, origin: str, ending: str) -> Stack:
    """Read the variables `key` of a Dataset that was opened with `OPENING`."""
    return _stack(dataset, key, origin, ending, from_file=True)


def stack_from_array(
    array: Any,
    attributes: Mapping[str, Any],
    unwritten: Any,
    dims: list[str] | None,
    origin: str,
    ending: str,
) -> Stack:
    """Decode an HDF5 or Zarr array that is no part of a Dataset.

    Args:
        unwritten: The format's own fill value, if that marks missing values.
        dims: The names of its axes, if it has any.
    """
    variable = cf.as_variable(
        array, dims or [a.name for a in anonymous_axes(array.shape)], attributes
    )
    own = variable.attrs
    if unwritten is not None and own.setdefault("_FillValue", unwritten) != unwritten:
        own["missing_value"] = np.append(own.get("missing_value", []), unwritten)
    dataset = optional("xarray", "netcdf").Dataset({None: variable})
    stack = _stack(dataset, None, origin, ending, from_file=True)
    metadata = replace(stack.metadata, container="ndarray")
    return replace(stack, metadata=metadata, compressed=array.chunks is not None)


def stack_from_object(source: Any, key: str | None, origin: str) -> Stack:
    """Read a Python caller's DataArray or Dataset."""
    container = "Dataset" if hasattr(source, "data_vars") else "DataArray"
    if container == "DataArray":  # Its name may be a coordinate's too, or none.
        dataset = source.coords.to_dataset().assign({None: source.variable})
        stack = _stack(dataset, None, origin, ".nc", from_file=False)
        name = None if source.name is None or source.name in source.coords else str(source.name)
        variables: tuple[Variable, ...] = (replace(stack.metadata.variables[0], name=name),)
    else:
        stack = _stack(source, key, origin, ".nc", from_file=False)
        variables = stack.metadata.variables
    metadata = replace(stack.metadata, container=container, variables=variables)
    in_memory = getattr(stack.values, "_in_memory", False)
    values = stack.values.values if in_memory else stack.values
    return replace(stack, values=values, metadata=metadata, strict=False)
