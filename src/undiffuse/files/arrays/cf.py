"""Decoding by the CF (Climate and Forecast) conventions, for NetCDF, Zarr, HDF5 and xarray.

xarray unpacks values, and masks `_FillValue` and `missing_value`. It leaves two rules to its
callers, which are applied here as the netCDF4 library applies them: the valid range, and NetCDF's
default fill value.
"""

import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from undiffuse.errors import optional
from undiffuse.files.gaps.declared import Marker, as_number, parse_markers

SCALING = ("scale_factor", "add_offset")
FILLS = ("_FillValue", "missing_value")
VALID = ("valid_range", "valid_min", "valid_max")
DESCRIPTIONS = ("units", "standard_name", "long_name")


class DecodedVariable(NamedTuple):
    """A variable in its physical units.

    Attributes:
        variable: An xarray Variable that is read on demand, with NaN for missing values.
        valid: The least and the greatest valid value, if the variable declares either.
        markers: The fill values of unscaled integers, which keep their dtype and so hold no NaN.
    """

    variable: Any
    valid: tuple[float, float] | None = None
    markers: tuple[Marker, ...] = ()


def _on_demand(read: Callable[[Any], Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """Return data for an xarray Variable that calls `read` for each window that is asked for."""
    backends, indexing = (optional(f"xarray.{m}", "netcdf") for m in ("backends", "core.indexing"))

    class Windows(backends.BackendArray):  # type: ignore[name-defined]
        def __getitem__(self, key: Any) -> np.ndarray:
            basic = indexing.IndexingSupport.BASIC
            return indexing.explicit_indexing_adapter(key, shape, basic, read)

    windows = Windows()
    windows.shape, windows.dtype = shape, np.dtype(dtype)
    return indexing.LazilyIndexedArray(windows)


def as_variable(array: Any, dims: list[str], attributes: Mapping[str, Any]) -> Any:
    """Return an HDF5 or Zarr array as an undecoded xarray Variable, with its CF attributes."""
    own: dict[str, Any] = {}
    for name in [name for name in DESCRIPTIONS if np.size(attributes.get(name, ())) == 1]:
        text = np.ravel(attributes[name])[0]
        own[name] = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    for name in [name for name in SCALING + FILLS + VALID if attributes.get(name) is not None]:
        numbers = np.ravel(attributes[name])
        if numbers.dtype.kind not in "iuf":
            numbers = np.array([n for n in map(as_number, numbers) if n is not None])
        if name in FILLS and array.dtype.kind == "f":
            numbers = numbers.astype(array.dtype)
        if numbers.size:
            own[name] = numbers.squeeze()[()]
    data = _on_demand(lambda index: np.asarray(array[index]), array.shape, array.dtype)
    encoding = {"chunks": array.chunks, "dtype": array.dtype}
    return optional("xarray", "netcdf").Variable(dims, data, own, encoding)


def _unpacked(variable: Any) -> Any:
    """Let xarray apply a variable's scale, offset and fill values, and decode no times."""
    xarray = optional("xarray", "netcdf")
    only_values = {"decode_times": False, "decode_timedelta": False, "decode_coords": False}
    with warnings.catch_warnings(action="ignore"):  # xarray warns of several fill values.
        return xarray.decode_cf(xarray.Dataset({"it": variable}), **only_values).variables["it"]


def _storage(variable: Any) -> np.dtype:
    """Return the dtype in which a variable is stored, after any `_Unsigned` attribute."""
    dtype = np.dtype(variable.encoding.get("dtype", variable.dtype)).newbyteorder("=")
    unsigned = dtype.kind == "i" and str(variable.encoding.get("_Unsigned")).lower() == "true"
    return np.dtype(f"u{dtype.itemsize}") if unsigned else dtype


def _physical(variable: Any, numbers: Any) -> np.ndarray:
    """Unpack stored numbers exactly as the variable's values are unpacked."""
    scaling = {name: variable.encoding[name] for name in SCALING if name in variable.encoding}
    packed = np.asarray(numbers).astype(_storage(variable))
    return _unpacked(optional("xarray", "netcdf").Variable("n", packed, scaling)).values


def _valid_range(variable: Any) -> tuple[float, float] | None:
    """Return the declared range in physical units, if it excludes anything.

    The limits are stored values. Some archives give those of packed integers as floats in physical
    units instead, and they are taken so if the packing can hold them.
    """
    storage, attributes = _storage(variable), variable.attrs
    if storage.kind not in "iuf" or ("dtype" not in variable.encoding and storage.kind == "f"):
        return None  # Arithmetic in xarray drops the encoding, and leaves a range that is stale.
    stated = list(np.ravel(attributes.get("valid_range", ())))
    if len(stated) != 2:
        stated = [np.ravel(attributes.get(name, ())) for name in ("valid_min", "valid_max")]
    limits = {
        end: np.ravel(limit)[0]
        for end, limit in enumerate(stated)
        if np.size(limit) == 1 and limit.dtype.kind in "iuf"
    }
    ends = [-np.inf, np.inf]
    if storage.kind != "f":
        ends = [np.iinfo(storage).min, np.iinfo(storage).max]
    widest = sorted(_physical(variable, ends).tolist())
    physical = all(x.dtype.kind == "f" and widest[0] <= x <= widest[1] for x in limits.values())
    if physical and storage.kind != "f":
        found = [float(limits.get(end, widest[end])) for end in (0, 1)]
    else:
        signed = "_Unsigned" in variable.encoding and storage.kind == "u"
        limits = {end: int(x) % (ends[1] + 1) if signed else x.item() for end, x in limits.items()}
        inside = [min(max(limits.get(end, ends[end]), ends[0]), ends[1]) for end in (0, 1)]
        found = sorted(_physical(variable, inside).tolist())
    return None if found == widest else (found[0], found[1])


def _default_fill(variable: Any) -> Any:
    """Return the stored number that NetCDF leaves in unwritten places, if it marks gaps here.

    xarray records a "source" only for NetCDF's variables. Bytes may need all of their values.
    """
    encoding, storage = variable.encoding, _storage(variable)
    library = sys.modules.get("netCDF4")
    if not library or "source" not in encoding or {"_FillValue", "_Unsigned"} & set(encoding):
        return None
    return library.default_fillvals.get(storage.str[1:]) if storage.itemsize > 1 else None


def decode(variable: Any, floats: bool = False) -> DecodedVariable:
    """Decode an xarray Variable, whether or not xarray has masked and scaled it already.

    With `floats`, unscaled integers that may have missing values become floats too, and so need no
    markers.
    """
    if variable.dtype.kind not in "iuf":
        return DecodedVariable(variable)
    if set(SCALING + FILLS) & set(variable.attrs):
        variable = _unpacked(variable)
    valid = _valid_range(variable) if set(VALID) & set(variable.attrs) else None
    default, storage = _default_fill(variable), _storage(variable)
    if valid is None and default is None:
        return DecodedVariable(variable)
    if valid is None and variable.dtype.kind != "f" and not floats:
        return DecodedVariable(
            variable, markers=parse_markers(default, "NetCDF's default fill value")
        )
    dtype = np.result_type(variable.dtype, np.float32)
    low, high = valid or (-np.inf, np.inf)
    unwritten = np.nan if default is None else _physical(variable, [default])[0]

    def read(index: Any) -> np.ndarray:
        values = variable[index].values
        gaps = (values < low) | (values > high) | (values == unwritten)
        return np.where(gaps, dtype.type(np.nan), values.astype(dtype, copy=False))

    encoding = {**variable.encoding, "dtype": variable.encoding.get("dtype", storage)}
    if storage.kind != "f" and not set(FILLS) & set(encoding):  # Outputs need a fill value.
        ends = np.array([np.iinfo(storage).max, np.iinfo(storage).min], storage)
        spare = ends[int(low <= _physical(variable, ends)[0] <= high)]
        encoding["_FillValue"] = spare if default is None else storage.type(default)
    data = _on_demand(read, variable.shape, dtype)
    screened = optional("xarray", "netcdf").Variable(variable.dims, data, variable.attrs, encoding)
    return DecodedVariable(screened, valid)
