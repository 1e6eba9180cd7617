"""`Metadata`: a source's axes, coordinates and attributes, in one record for all formats."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError, optional
from undiffuse.files.geometry import ChannelAxis
from undiffuse.files.metadata import datasets
from undiffuse.files.metadata.arrangement import Arrangement
from undiffuse.files.metadata.axes import Axis
from undiffuse.files.metadata.jsonable import from_json, to_json
from undiffuse.files.metadata.variables import Coordinate, Variable, bounds_of, mappings_of

SAMPLE, VARIABLE = "sample", "variable"  # The axes of new items, and of several variables.
UNNAMED = "data"  # The name under which a variable without one is written.
VOXEL_AXES = ("x", "y", "z")  # The axes whose indices an affine maps.
MOST_STORED = 2**18  # The most values of one coordinate that a model's config stores.


@dataclass(frozen=True, eq=False)
class Metadata:
    """Everything about a source but its values.

    Attributes:
        ending: The file ending of the source's format.
        variables: The quantities that the values hold. Several lie along the axis `VARIABLE`.
        coords: Coordinates, their bounds and grid mappings, by name.
        attributes: The global attributes of the file.
        container: What a Python caller gets: "ndarray", "DataArray" or "Dataset".
        affine: The matrix from indices along `VOXEL_AXES` to world coordinates: (4, 4).
        header: Format-specific metadata that new samples keep too, under the format's name.
        particulars: Format-specific metadata that holds only for these very items, such as the time
            of each plane.
    """

    ending: str
    arrangement: Arrangement
    variables: tuple[Variable, ...] = (Variable(),)
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    container: str = "ndarray"
    affine: np.ndarray | None = None
    header: Mapping[str, Any] = field(default_factory=dict)
    particulars: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def plain(cls, count: int, shape: Sequence[int], channel_axis: ChannelAxis) -> "Metadata":
        """Describe items about which nothing is known but their shape."""
        roles = list("ZYX"[3 - len(shape) + (channel_axis is not None) :])
        if channel_axis is not None:
            roles.insert(channel_axis - 1, "C")
        item = tuple("channel" if role == "C" else role.lower() for role in roles)
        axes = (Axis(SAMPLE, count, "N"), *map(Axis, item, shape, roles))
        return cls(".npy", Arrangement(axes, (SAMPLE,), item, channel_axis or "none"))

    def arranged(self, arrangement: Arrangement) -> "Metadata":
        """Return the metadata with another arrangement. Renamed axes lose their coordinates."""
        pairs = zip(self.arrangement.names, arrangement.names, strict=True)
        gone = {old for old, new in pairs if old != new}
        coords = {name: each for name, each in self.coords.items() if not gone & set(each.dims)}
        particulars = {} if gone else self.particulars
        return replace(self, arrangement=arrangement, coords=coords, particulars=particulars)

    def stored(self) -> dict[str, Any]:
        """Return the metadata as JSON, without what describes single items."""
        coords = self._coords_without(self.arrangement.counting)
        small = {name: vars(c) for name, c in coords.items() if c.values.size <= MOST_STORED}
        parts = {
            "arrangement": asdict(self.arrangement),
            "variables": [vars(variable) for variable in self.variables],
            "coords": small,
            "particulars": {},
        }
        return to_json(vars(self) | parts)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Metadata":
        """Restore metadata from the JSON that `stored` returned."""
        try:
            fields = from_json(dict(stored))
            how = fields["arrangement"]
            axes = tuple(Axis(**axis) for axis in how["axes"])
            backwards = tuple(how.get("backwards", ()))
            fields["arrangement"] = Arrangement(
                axes, tuple(how["counting"]), tuple(how["item"]), how["channel_axis"], backwards
            )
            if sorted(fields["arrangement"].order) != list(range(len(axes))):
                raise ValueError("its axes do not add up")
            fields["variables"] = tuple(Variable(**each) for each in fields["variables"])
            fields["coords"] = {
                name: Coordinate(
                    **c | {"dims": tuple(c["dims"]), "values": np.asarray(c["values"])}
                )
                for name, c in fields["coords"].items()
            }
            return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model's record of its data is damaged: {error}.") from error

    def _coords_without(self, dims: Collection[str]) -> dict[str, Coordinate]:
        """Return the coordinates that lie along none of `dims`, less the source's own date."""
        axes = set(self.arrangement.names)
        return {
            name: each
            for name, each in self.coords.items()
            if not set(each.dims) & set(dims) and (set(each.dims) & axes or not each.dated)
        }

    def along(self, name: str) -> np.ndarray | None:
        """Return an axis's coordinates in the order in which the items have them, if it has any."""
        each = self.coords.get(name)
        if each is None or each.values.ndim != 1:
            return None
        return each.values[::-1] if name in self.arrangement.backwards else each.values

    def coordinates(self) -> list[np.ndarray | None]:
        """Return each grid axis's coordinates, or None where they are not plain numbers."""
        plain = {name for name, each in self.coords.items() if each.numeric and not each.dated}
        return [self.along(name) if name in plain else None for name in self.arrangement.grid]

    def times(self) -> np.ndarray | None:
        """Return each item's time in seconds since 1970, if one axis of dates counts them."""
        name, *others = self.arrangement.counting or (None,)
        each = self.coords.get(name or "")
        if others or not each or " since " not in str(each.attributes.get("units")):
            return None
        calendar = each.attributes.get("calendar", "standard")
        with suppress(InputError, ValueError, OverflowError):  # Such as months since a date.
            cftime = optional("cftime", "netcdf")
            dates = cftime.num2date(self.along(name or ""), each.attributes["units"], calendar)
            return cftime.date2num(dates, "seconds since 1970-01-01", calendar)
        return None

    def channel_names(self) -> list[str] | None:
        """Return the variables' names if there are several, or else the channels' labels."""
        if len(self.variables) > 1:
            return [str(variable.name) for variable in self.variables]
        along = (self.coords.get(axis.name) for axis in self.arrangement.axes if axis.role == "C")
        return next(([str(name) for name in each.values] for each in along if each), None)

    def for_samples(self, count: int, shape: Sequence[int]) -> "Metadata":
        """Describe `count` new items of `shape`. An axis of unchanged size keeps coordinates."""
        old = self.arrangement
        if len(shape) == len(old.item) + 1 and 1 in shape:  # A lone channel, which had no axis.
            shape = np.delete(shape, list(shape).index(1)).tolist()
        sizes = dict(zip(old.item, map(int, shape), strict=True))
        name = SAMPLE if SAMPLE not in sizes else f"new_{SAMPLE}"
        within = (replace(axis, size=sizes[axis.name]) for axis in old.axes if axis.name in sizes)
        arrangement = replace(old, axes=(Axis(name, count, "N"), *within), counting=(name,))
        resized = [each for each, size in sizes.items() if size != old[each].size]
        coords = self._coords_without([*old.counting, *resized])
        return replace(self, arrangement=arrangement, coords=coords, particulars={})

    def resampled(self, positions: Sequence[np.ndarray]) -> "Metadata":
        """Describe another grid, given for each axis as fractional indices into this one."""
        axes, coords = {a.name: a for a in self.arrangement.axes}, dict(self.coords)
        affine, bounds = self.affine, bounds_of(self.coords)
        for name, places in zip(self.arrangement.grid, map(np.asarray, positions), strict=True):
            axis = axes[name]
            if name in self.arrangement.backwards:
                places = axis.size - 1 - places[::-1]
            if np.array_equal(places, np.arange(axis.size)):
                continue
            step = float(places[-1] - places[0]) / (len(places) - 1) if len(places) > 1 else 1.0
            spacing = axis.spacing and axis.spacing * abs(step)
            axes[name] = replace(axis, size=len(places), spacing=spacing)
            coords = {
                key: each.at(name, places) if name in each.dims else each
                for key, each in coords.items()
                if name not in each.dims or (each.numeric and key not in bounds)
            }
            if affine is not None and name in VOXEL_AXES:
                change, at = np.eye(4), VOXEL_AXES.index(name)
                change[at, at], change[at, 3] = step, places[0]
                affine = affine @ change
        arrangement = replace(self.arrangement, axes=tuple(axes.values()))
        return replace(self, arrangement=arrangement, coords=coords, affine=affine, particulars={})

    def for_condition(
        self,
        condition: "Metadata | None",
        count: int,
        shape: Sequence[int],
        positions: Sequence[np.ndarray] | None = None,
    ) -> "Metadata":
        """Describe samples of `shape`, one for each of a condition's `count` items.

        They take their times from the condition. With `positions`, which are fractional indices
        into the condition's grid, they take their places from it too.
        """
        result = self.for_samples(count, shape)
        if condition is None:
            return result
        if positions is not None and len(condition.arrangement.grid) == len(positions):
            result = result._with_grid_of(condition.resampled(positions))
        theirs, ours = condition.arrangement, result.arrangement
        if theirs.count != count or set(theirs.counting) & set(ours.item):
            return result
        axes = [*(theirs[name] for name in theirs.counting), *ours.axes[1:]]
        if {axis.name for axis in axes} <= set(self.arrangement.names):
            axes.sort(key=lambda axis: self.arrangement.names.index(axis.name))
        times = {
            name: each
            for name, each in condition.coords.items()
            if (set(each.dims) & set(theirs.counting) or each.dated)
            and not set(each.dims) & set(theirs.item)
        }
        arrangement = replace(ours, axes=tuple(axes), counting=theirs.counting)
        return replace(result, arrangement=arrangement, coords={**result.coords, **times})

    def _with_grid_of(self, other: "Metadata") -> "Metadata":
        """Take the coordinates, spacing and affine of another grid of the same size."""
        ours, theirs = self.arrangement, other.arrangement
        names = dict(zip(theirs.grid, ours.grid, strict=True))
        backwards = tuple(names[name] for name in theirs.backwards if name in names)
        found = {
            names.get(name, name): replace(c, dims=tuple(names.get(dim, dim) for dim in c.dims))
            for name, c in other._coords_without(set(theirs.names) - set(names)).items()
            if set(c.dims) & set(names) or name in mappings_of(self.variables[0].attributes)
        }
        same = all(_agree(c, self.coords.get(name)) for name, c in found.items() if c.values.ndim)
        if same and any(c.values.ndim for c in found.values()):
            return self  # The model's own grid, whose coordinates are exact and have their bounds.
        placed = any(c.values.ndim for c in found.values())
        coords = {**(self._coords_without(ours.grid) if placed else self.coords), **found}
        steps = {names[a.name]: a for a in theirs.axes if a.name in names and a.spacing}
        axes = tuple(
            replace(a, spacing=steps[a.name].spacing, unit=steps[a.name].unit)
            if a.name in steps
            else a
            for a in ours.axes
        )
        affine = self.affine
        if other.affine is not None:  # Its voxel axes may lie in another order.
            sources = {own: its for its, own in names.items() if {own, its} <= set(VOXEL_AXES)}
            rest = iter([name for name in VOXEL_AXES if name not in sources.values()])
            columns = [VOXEL_AXES.index(sources.get(name) or next(rest)) for name in VOXEL_AXES]
            affine = other.affine[:, [*columns, 3]]
        if placed or other.affine is not None:
            ours = replace(ours, backwards=backwards)
        return replace(self, arrangement=replace(ours, axes=axes), coords=coords, affine=affine)

    def with_draws(self, draws: int | None) -> "Metadata":
        """Describe `draws` results for each item."""
        if draws is None:
            return self
        arrangement = self.arrangement.with_draws(draws)
        name = arrangement.counting[-1]
        member = Coordinate((name,), np.arange(draws), {"standard_name": "realization"})
        coords = {**self.coords, name: member}
        return replace(self, arrangement=arrangement, coords=coords, particulars={})

    def for_deviations(self) -> "Metadata":
        """Describe a map of uncertainty, which is not packed as the values are."""
        variables = tuple(variable.deviation() for variable in self.variables)
        return replace(self, variables=variables, particulars={})

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of each variable's dimensions."""
        several = len(self.variables) > 1
        return tuple(name for name in self.arrangement.names if not (several and name == VARIABLE))

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Split an array that is laid out like the source into one array for each variable."""
        if len(self.variables) == 1:
            return [values]
        return list(np.moveaxis(values, self.arrangement.names.index(VARIABLE), 0))

    def clip_to_valid(self, batch: np.ndarray) -> np.ndarray:
        """Clip items to their variables' valid ranges, beyond which readers would see gaps."""
        if batch.dtype.kind != "f" or not any(variable.valid for variable in self.variables):
            return batch
        ends = np.array([each.valid or (-np.inf, np.inf) for each in self.variables], batch.dtype)
        item = self.arrangement.item
        later = item[item.index(VARIABLE) + 1 :] if len(self.variables) > 1 else ()
        return batch.clip(*ends.T.reshape(2, -1, *[1] * len(later)))

    def wrap(self, array: np.ndarray, draws: int | None = None) -> Any:
        """Return items, (N, ...) or (N, draws, ...), in the source's type and axis order."""
        whole = self.with_draws(draws)
        values = whole.arrangement.to_source(self.clip_to_valid(np.asarray(array)))
        if self.container == "ndarray":
            return values
        dataset = datasets.as_decoded(whole.coords, whole.attributes)
        for variable, part in zip(whole.variables, whole.split(values), strict=True):
            attributes = datasets.attributes_of(variable, whole.coords)
            dataset[variable.name] = (whole.dims, part, attributes, _safe_encoding(variable, part))
        return dataset if self.container == "Dataset" else dataset[self.variables[0].name]


def _agree(one: Coordinate, other: Coordinate | None) -> bool:
    """Return whether two coordinates differ by no more than a hundredth of a cell."""
    if other is None or one.values.shape != other.values.shape:
        return False
    if not (one.numeric and other.numeric):
        return np.array_equal(one.values, other.values)
    cell = float(np.ptp(other.values)) / max(other.values.shape)
    return np.allclose(one.values, other.values, rtol=0, atol=cell / 100)


def _safe_encoding(variable: Variable, values: np.ndarray) -> dict[str, Any]:
    """Return a variable's encoding, without its packing if `values` would overflow that."""
    encoding = dict(variable.encoding)
    dtype = np.dtype(encoding.get("dtype", values.dtype))
    if dtype.kind in "iu" and values.dtype.kind == "f":
        ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], float)
        ends = ((ends - encoding.get("add_offset", 0)) / encoding.get("scale_factor", 1)).round()
        if ends.min() < np.iinfo(dtype).min or ends.max() > np.iinfo(dtype).max:
            return dict(variable.deviation().encoding)
    return encoding
