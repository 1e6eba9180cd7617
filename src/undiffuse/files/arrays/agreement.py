"""Checks that a source holds the same quantities as the training data, or as other files."""

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.metadata import units
from undiffuse.files.metadata.axes import Axis
from undiffuse.files.metadata.record import UNNAMED, Metadata

MOST_SPACING_RATIO = 1.1  # The largest ratio of voxel sizes among files that train together.
PLACEHOLDERS = (None, UNNAMED, "__xarray_dataarray_variable__")


def require_same_quantities(own: Metadata, like: Metadata, what: str, other: str) -> None:
    """Raise an InputError if `own` and `like` differ in units or in their channels' order.

    `what` and `other` name the two sources in the message.
    """
    if len(own.variables) == len(like.variables):
        for ours, theirs in zip(own.variables, like.variables, strict=True):
            stated = ours.attributes.get("units"), theirs.attributes.get("units")
            if units.differ(*stated):
                whose = f"{ours.name} in {what}" if ours.name else what
                raise InputError(
                    f"The units of {whose} are {stated[0]}, but those of {other} are {stated[1]}: "
                    "convert the values, or correct their units attribute."
                )
    names, its = own.channel_names() or [], like.channel_names() or []
    if len(names) == len(its) and any(a != b and a in its for a, b in zip(names, its, strict=True)):
        raise InputError(
            f"The channels of {what} are {', '.join(names)}, but those of {other} are "
            f"{', '.join(its)}: put them in the same order."
        )


def require_same_variable(own: Metadata, like: Metadata, what: str, other: str) -> None:
    """Raise an InputError if the first variables differ in both name and standard name."""
    ours, theirs = own.variables[0], like.variables[0]
    if ours.name in (theirs.name, *PLACEHOLDERS) or theirs.name in PLACEHOLDERS:
        return
    standard = ours.attributes.get("standard_name")
    if not standard or standard != theirs.attributes.get("standard_name"):
        raise InputError(
            f"{what} holds {ours.name}, but {other} {theirs.name}. If they are the same quantity, "
            f"give `key={ours.name!r}` or rename it."
        )


def _spacings_differ(one: Axis, other: Axis) -> bool:
    if not (one.spacing and other.spacing) or one.role == "T":
        return False
    metres = [units.METRES.get(units.unit_of(axis.unit or ""), 0) for axis in (one, other)]
    ratio = one.spacing / other.spacing * (metres[0] / metres[1] if all(metres) else 1)
    return max(ratio, 1 / ratio) > MOST_SPACING_RATIO


def require_one_spacing(items: Items) -> None:
    """Raise an InputError if a folder's files have pixels or voxels of different sizes."""
    grids = [(name, [m.arrangement[a] for a in m.arrangement.grid]) for name, m in items.files]
    grids = [(name, axes) for name, axes in grids if any(axis.spacing for axis in axes)]
    for name, axes in grids[1:]:
        first, its = grids[0]
        if any(map(_spacings_differ, axes, its)):
            one, other = (
                " x ".join(f"{a.spacing or 1:.4g} {a.unit or ''}".strip() for a in each)
                for each in (axes, its)
            )
            raise InputError(
                f"{name} has cells of {one}, but {first} of {other}. A model learns one scale: "
                "resample them to one size, or train on each size apart."
            )
