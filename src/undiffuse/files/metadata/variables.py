"""Variables and coordinates, as in NetCDF's data model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value")
RANGES = ("valid_range", "valid_min", "valid_max", "actual_range")


@dataclass(frozen=True)
class Variable:
    """A quantity that the items hold.

    Attributes:
        encoding: How a file stores it, under xarray's keys: `PACKING`, and compression.
        valid: The least and the greatest valid value, in physical units, if declared.
    """

    name: str | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    encoding: Mapping[str, Any] = field(default_factory=dict)
    valid: Sequence[float] | None = None

    def deviation(self) -> "Variable":
        """Describe the variable's standard error, which has no packing and no valid range."""
        attributes = {k: v for k, v in self.attributes.items() if k not in RANGES + PACKING}
        if "standard_name" in attributes:
            attributes["standard_name"] = f"{attributes['standard_name']} standard_error"
        if "long_name" in attributes:
            attributes["long_name"] = f"Standard error of {attributes['long_name']}"
        encoding = {key: value for key, value in self.encoding.items() if key not in PACKING}
        return Variable(self.name, attributes, encoding)


@dataclass(frozen=True, eq=False)
class Coordinate:
    """A coordinate, its bounds or a grid mapping. Dates are numbers with units and a calendar.

    Attributes:
        dated: "time" or "timedelta" if the numbers are decoded to those for Python, or else "".
        listed: Whether xarray counts it among the coordinates, and not among the data.
    """

    dims: tuple[str, ...]
    values: np.ndarray
    attributes: Mapping[str, Any] = field(default_factory=dict)
    dated: str = ""
    listed: bool = True

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind in "iuf"

    @property
    def is_longitude(self) -> bool:
        units, name = (str(self.attributes.get(key)) for key in ("units", "standard_name"))
        return "east" in units or name == "longitude"

    def at(self, dim: str, positions: np.ndarray) -> "Coordinate":
        """Interpolate, or extrapolate, linearly along `dim` at fractional indices."""
        axis, values = self.dims.index(dim), self.values.astype(np.float64)
        circular = self.is_longitude
        line = np.unwrap(values, period=360, axis=axis) if circular else values
        below = np.floor(positions).astype(int).clip(0, max(0, values.shape[axis] - 2))
        low, high = line.take(below, axis), line.take(below + 1, axis, mode="clip")
        share = (positions - below).reshape(-1, *[1] * (values.ndim - axis - 1))
        result = low + share * (high - low)
        if circular and not np.allclose(line, values, equal_nan=True):
            west = -180 if np.nanmin(values) < 0 else 0
            result = (result - west) % 360 + west
        dtype = self.values.dtype if self.values.dtype.kind == "f" else np.dtype(np.float64)
        attributes = {k: v for k, v in self.attributes.items() if k not in (*RANGES, "bounds")}
        return replace(self, values=result.astype(dtype), attributes=attributes)


def bounds_of(coordinates: Mapping[str, Coordinate]) -> dict[str, str]:
    """Map the name of each bounds variable to that of the coordinate that it bounds."""
    return {
        str(each.attributes[key]): name
        for name, each in coordinates.items()
        for key in ("bounds", "climatology")
        if key in each.attributes
    }


def mappings_of(attributes: Mapping[str, Any]) -> list[str]:
    """Return the grid mappings that a variable's attributes name, as "crs" or as "crs: x y"."""
    words = str(attributes.get("grid_mapping", "")).split()
    return [word[:-1] for word in words if word.endswith(":")] or words
