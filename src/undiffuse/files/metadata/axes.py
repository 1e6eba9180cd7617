"""A source's axes and their roles, from the file's attributes, their names, or the user."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from undiffuse.errors import InputError

LETTERS = {"T": "time", "Z": "z", "C": "channel", "Y": "y", "X": "x", "S": "rgb", "N": "item"}
PAGE = "page"  # The axis of a TIFF's pages, if the file does not say whether it is Z or T.
_USUAL_NAMES = {
    "T": "t time times valid_time date day month year frame frames forecast_reference_time",
    "Z": "z depth deptht level levels lev plev pressure pressure_level isobaricinhpa altitude alt "
    "height layer slice slices plane bottom_top zlev sigma s_rho air_pressure model_level_number",
    "Y": "y lat lats latitude rlat nlat yc ny row rows northing south_north eta_rho "
    "grid_latitude projection_y_coordinate",
    "X": "x lon lons long longitude rlon nlon xc nx col cols column columns width easting "
    "west_east xi_rho grid_longitude projection_x_coordinate",
    "C": "c channel channels band bands variable variables component wavelength rgb color colour",
    "N": "n item items sample samples member members number realization realisation ensemble ens "
    "ensemble_member member_id draw run batch image images series step lead lead_time "
    "forecast_period model scenario subject",
}
ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}
_UNITS = {
    r".+ since .+": "T",
    r"degrees?_?n(orth)?": "Y",
    r"degrees?_?e(ast)?": "X",
    r"h?pa|mbar|millibars?|dbar": "Z",
}


@dataclass(frozen=True)
class Axis:
    """One axis of a source.

    Attributes:
        role: T, Z, Y or X; C for channels; N for one that can only count items; "" if unknown.
        spacing: The even step along it, such as a pixel's size or a frame's interval, in `unit`.
    """

    name: str
    size: int
    role: str = ""
    spacing: float | None = None
    unit: str | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.size:,})"

    @property
    def anonymous(self) -> bool:
        """Whether the axis has only a generated name, such as dim_0."""
        return bool(re.fullmatch(r"(phony_)?dim_\d+", self.name))

    def taken_as(self, role: str) -> "Axis":
        """Return the axis in another role, without its spacing if that would change meaning."""
        if self.role in ("", role) or {self.role, role} <= set("ZYX"):
            return replace(self, role=role)
        return Axis(self.name, self.size, role)


def list_axes(axes: Sequence[Axis]) -> str:
    """Join the axes' names and sizes for a message."""
    return ", ".join(map(str, axes))


def anonymous_axes(shape: Sequence[int]) -> tuple[Axis, ...]:
    """Return axes with generated names and no roles, for a plain array."""
    return tuple(Axis(f"dim_{number}", size) for number, size in enumerate(shape))


def role_of(name: str, attributes: Mapping[str, Any], others: Sequence[str] = ()) -> str:
    """Return a dimension's role, from its coordinate's CF attributes or else from its name."""
    axis, standard, units = (
        str(attributes.get(key, "")).strip().lower() for key in ("axis", "standard_name", "units")
    )
    if axis in ("t", "z", "y", "x"):
        return axis.upper()
    if name.lower() == "height" and "width" in map(str.lower, others):
        return "Y"
    if name.lower() in ("c", "n") and not {"y", "x"} <= set(map(str.lower, others)):
        return ""  # The name may be just a letter, as among a, b and c.
    by_units = next((role for form, role in _UNITS.items() if re.fullmatch(form, units)), "")
    vertical = "Z" if "positive" in attributes else ""
    return ROLES.get(standard) or by_units or vertical or ROLES.get(name.lower(), "")


def _without_repeated_roles(axes: Sequence[Axis]) -> list[Axis]:
    """Make any second axis of time or of height count items."""
    roles = [axis.role for axis in axes]
    repeated = [role in ("T", "Z") and role in roles[:at] for at, role in enumerate(roles)]
    return [replace(a, role="N") if again else a for a, again in zip(axes, repeated, strict=True)]


def infer_roles(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    """Infer the roles that are missing. For example, unknown last axes are Y and X."""
    axes = _without_repeated_roles(axes)
    roles = [axis.role for axis in axes]
    places = [at for at, role in enumerate(roles) if role != "C"]
    leading, last = [roles[at] for at in places[:-2]], places[-2:]
    plane = [roles[at] for at in last]
    half_known = plane in (["Y", ""], ["", "X"]) and bool(leading)
    if (half_known or (plane == ["", ""] and leading and all(leading))) and not (
        set(leading) & set("YX")
    ):
        roles[last[0]], roles[last[1]] = "Y", "X"
    if {"Y", "X"} <= set(roles):
        if not roles[0] and not set(roles) & set("TN"):
            roles[0] = "N"
        roles = [role or "N" * (axis.size == 1) for role, axis in zip(roles, axes, strict=True)]
    return tuple(replace(axis, role=role) for axis, role in zip(axes, roles, strict=True))


def _by_letters(axes: Sequence[Axis], letters: str, origin: str, rename: bool) -> list[Axis]:
    """Give each axis the role of its letter in the setting `axes`."""
    roles = letters.replace("S", "C")
    if twice := [role for role in "TZCYX" if roles.count(role) > 1]:
        raise InputError(f"`axes={letters!r}` has {twice[0]} twice: only N may be repeated.")
    if len(letters) != len(axes):
        raise InputError(
            f"`axes={letters!r}` names {len(letters)} axes, but {origin} has {len(axes)}: "
            f"{list_axes(axes)}."
        )
    result = []
    for at, (axis, letter, role) in enumerate(zip(axes, letters, roles, strict=True)):
        name = LETTERS[letter] + (str(at) if letter in letters[:at] else "")
        result.append(replace(axis.taken_as(role), name=name if rename else axis.name))
    return result


def _in_order(axes: Sequence[Axis], names: Sequence[str]) -> list[Axis]:
    """Assign roles by the order of `names`, whose last two are Y and X.

    An unknown axis just before those is Z, unless it is the source's only axis to count items.
    """
    known = {axis.name: axis.role for axis in axes}
    plain = [name for name in names if known[name] != "C"]
    whole = len(names) == len(axes)
    signal = len(plain) == 1 or (whole and len(plain) == 2 and known[plain[0]] in ("T", "N"))
    roles = dict(zip(reversed(plain), "X" if signal else "XY", strict=False))
    rest = [name for name in plain if name not in roles]
    if rest[1 if whole else 0 :] and not known[rest[-1]] and "Z" not in known.values():
        roles[rest[-1]] = "Z"
    kept = {name: role if role in ("T", "Z", "C") else "N" for name, role in known.items()}
    return _without_repeated_roles([axis.taken_as((kept | roles)[axis.name]) for axis in axes])


def override_roles(axes: Sequence[Axis], text: str, origin: str, rename: bool) -> tuple[Axis, ...]:
    """Apply the setting `axes`, which is a letter for each axis or a list of names.

    With `rename` the axes take new names too, and otherwise only new roles.
    """
    own = [axis.name for axis in axes]
    if text not in own and re.fullmatch(f"[{''.join(LETTERS)}]+", text.upper()):
        return tuple(_by_letters(axes, text.upper(), origin, rename))
    names = [name.strip() for name in text.split(",")]
    distinct = all(names) and len(set(names)) == len(names)
    if distinct and set(names) <= set(own):
        return tuple(_in_order(axes, names))
    if distinct and len(names) == len(axes):
        pairs = list(zip(axes, names, strict=True))
        if rename or all(
            a.anonymous or a.name == name or name.lower() in ROLES for a, name in pairs
        ):
            renamed = [
                replace(a.taken_as(role_of(n, {}, names) or a.role), name=n if rename else a.name)
                for a, n in pairs
            ]
            if {"Y", "X"} <= {axis.role for axis in renamed}:
                return tuple(
                    _without_repeated_roles([replace(a, role=a.role or "N") for a in renamed])
                )
            return tuple(_in_order(renamed, [axis.name for axis in renamed]))
    raise InputError(
        f"`axes={text!r}` does not fit {origin}, whose axes are {list_axes(axes)}. Give a letter "
        "for each, from T, Z, C, Y, X and N for one that counts items, or their names with commas."
    )
