"""The layout of an output by the CF conventions, which the NetCDF and Zarr writers share."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from undiffuse.files.arrays.base import Contents
from undiffuse.files.metadata import datasets
from undiffuse.files.metadata.axes import PAGE
from undiffuse.files.metadata.packing import Packing
from undiffuse.files.metadata.record import UNNAMED, Metadata
from undiffuse.files.metadata.variables import Coordinate, Variable, bounds_of, mappings_of

SMALLEST_CHUNK, LARGEST_CHUNK = 2**14, 2**21  # Both count values.


@dataclass(frozen=True)
class OutputVariable:
    """A data variable that is about to be written, with its packing and attributes."""

    name: str
    variable: Variable
    packing: Packing
    described: dict[str, Any]

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes to write, except `_FillValue`, which each format stores its own way."""
        every = self.described | self.packing.attributes
        return {name: value for name, value in every.items() if name != "_FillValue"}

    @property
    def fill(self) -> Any:
        """The variable's `_FillValue`, or None."""
        return self.packing.attributes.get("_FillValue")


def _storable(attributes: Any) -> dict[str, Any]:
    """Turn attributes into text, except numbers, text and flat lists of either."""

    def storable(value: Any) -> Any:
        flat = value if isinstance(value, list | tuple) else [value]
        kinds = {np.asarray(each).dtype.kind for each in flat if not isinstance(each, list | tuple)}
        fits = kinds and (kinds <= set("iuf") or kinds == {"U"})
        return value if fits and np.ndim(value) < 2 else str(value)

    return {str(name): storable(value) for name, value in attributes.items()}


class DatasetPlan:
    """The dimensions, coordinates and variables of the file that will hold `contents`.

    Attributes:
        sizes: The size of each of the variables' dimensions, by name.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, self.metadata = contents, contents.full_metadata()
        self.sizes = {dim: self.metadata.arrangement[dim].size for dim in self.metadata.dims}
        self._coords, self._attributes = _with_spacing(self.metadata)
        self.fields = [self._field(variable) for variable in self.metadata.variables]

    def _field(self, variable: Variable) -> OutputVariable:
        attributes = datasets.attributes_of(variable, self._coords)
        helpers = {*self.sizes, *bounds_of(self._coords), *mappings_of(attributes)}
        auxiliary = [
            name
            for name, each in self._coords.items()
            if each.listed and name not in helpers and set(each.dims) <= set(self.sizes)
        ]
        attributes.pop("coordinates", None)
        if auxiliary:
            attributes["coordinates"] = " ".join(auxiliary)
        packing = Packing.of(variable, self._contents.dtype)
        return OutputVariable(variable.name or UNNAMED, variable, packing, _storable(attributes))

    def coordinates(self) -> Any:
        """Return an xarray Dataset of the coordinates and attributes, without the data."""
        frame = datasets.as_stored(self._coords, _storable(self._attributes))
        for variable in frame.variables.values():
            variable.attrs = _storable(variable.attrs)
        return frame

    def chunks(self) -> tuple[int, ...]:
        """Return a chunk shape that holds one item, several small ones, or part of one."""
        arrangement = self.metadata.arrangement
        sides = {dim: size if dim in arrangement.item else 1 for dim, size in self.sizes.items()}
        for dim in [dim for dim in arrangement.item if dim in sides]:
            sides[dim] = max(
                1, min(sides[dim], sides[dim] * LARGEST_CHUNK // math.prod(sides.values()))
            )
        for dim in reversed(arrangement.counting):
            sides[dim] = max(1, min(self.sizes[dim], SMALLEST_CHUNK // math.prod(sides.values())))
        return tuple(sides.values())

    def write_values(self, targets: list[Any]) -> None:
        """Write the values, batch by batch, into an array for each of `fields`."""
        names = self.metadata.arrangement.names
        for index, box in self._contents.boxes():
            place = tuple(
                span for name, span in zip(names, index, strict=True) if name in self.sizes
            )
            for field, target, part in zip(
                self.fields, targets, self.metadata.split(box), strict=True
            ):
                target[place] = field.packing.pack(part)
        for field in self.fields:
            if count := field.packing.clipped:
                warnings.warn(
                    f"{count:,} values of {field.name} lay beyond what its source's packing as "
                    f"{field.packing.dtype} holds, and were written as the nearest that it does.",
                    stacklevel=2,
                )


def _with_spacing(metadata: Metadata) -> tuple[dict[str, Coordinate], dict[str, Any]]:
    """Return the coordinates and file attributes, plus the spacing of axes that lack coordinates.

    In an image, the pixel size becomes coordinates that start at 0. A crop of a map has no
    position, so its spacing becomes an attribute.
    """
    coords, attributes = dict(metadata.coords), dict(metadata.attributes)
    for axis in metadata.arrangement.axes:
        if axis.name == PAGE and axis.role == "Z":
            coords[PAGE] = Coordinate((PAGE,), np.arange(axis.size), {"axis": "Z"})
        if axis.name in coords or not axis.spacing:
            continue
        if metadata.container == "ndarray":
            units = {"units": axis.unit} if axis.unit else {}
            coords[axis.name] = Coordinate((axis.name,), axis.spacing * np.arange(axis.size), units)
        else:
            attributes[f"{axis.name}_spacing"] = f"{axis.spacing:.6g} {axis.unit or ''}".strip()
    if metadata.affine is not None:
        attributes["affine"] = metadata.affine.ravel()
    return coords, attributes


def size(contents: Contents) -> int:
    """Return the bytes that the packed values take without compression."""
    variables = contents.metadata.variables if contents.metadata else (Variable(),)
    sizes = [Packing.of(variable, contents.dtype).dtype.itemsize for variable in variables]
    return contents.values * sum(sizes) // len(sizes)
