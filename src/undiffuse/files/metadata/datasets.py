"""Making xarray's objects from coordinates and variables."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from undiffuse.errors import optional
from undiffuse.files.metadata.variables import Coordinate, Variable, bounds_of, mappings_of


def attributes_of(each: Variable | Coordinate, present: Mapping[str, Coordinate]) -> dict[str, Any]:
    """Return a variable's attributes, less those that name a variable which is not `present`."""
    attributes = dict(each.attributes)
    for key in ("bounds", "climatology"):
        if str(attributes.get(key)) not in present:
            attributes.pop(key, None)
    if not set(mappings_of(attributes)) <= set(present):
        del attributes["grid_mapping"]
    return attributes


def as_stored(coordinates: Mapping[str, Coordinate], attributes: Mapping[str, Any]) -> Any:
    """Build a Dataset of only these coordinates and attributes, which xarray writes unchanged."""
    xarray = optional("xarray", "netcdf")
    variables = {}
    for name, each in coordinates.items():
        own = attributes_of(each, coordinates)
        encoding = {"_FillValue": own.pop("_FillValue", None)}
        variables[name] = xarray.Variable(each.dims, each.values, own, encoding)
    return xarray.Dataset(variables, attrs=dict(attributes))


def as_decoded(coordinates: Mapping[str, Coordinate], attributes: Mapping[str, Any]) -> Any:
    """Build a Dataset of these coordinates and attributes, with times decoded where possible."""
    xarray = optional("xarray", "netcdf")
    stored, parents = as_stored(coordinates, attributes), bounds_of(coordinates)
    variables = dict(stored.variables)
    for name in [name for name, each in coordinates.items() if each.dated]:
        variable = variables[name].to_base_variable()
        inherited = coordinates[parents.get(name, name)].attributes
        clock = {key: inherited[key] for key in ("units", "calendar") if key in inherited}
        variable.attrs = clock | variable.attrs
        durations = coordinates[name].dated == "timedelta"
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            alone = xarray.decode_cf(xarray.Dataset({"it": variable}), decode_timedelta=durations)
            variables[name] = alone["it"].variable.load()
    listed = [name for name, each in coordinates.items() if each.listed]
    return xarray.Dataset(variables, attrs=stored.attrs).set_coords(listed)
