"""Which way a source's axes run in the world, by its coordinates or its affine."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from undiffuse.errors import InputError, optional
from undiffuse.files.metadata import units
from undiffuse.files.metadata.arrangement import Arrangement
from undiffuse.files.metadata.record import VOXEL_AXES, Metadata

DIRECTED = ("T", "Z", "Y", "X")  # The roles of axes that have a direction.


class Counterpart(NamedTuple):
    """The axis of one source that matches an axis of another, and whether it is reversed."""

    name: str
    opposite: bool


def _world_axes(metadata: Metadata) -> dict[str, tuple[float, float]] | None:
    """Return the nearest world axis of each voxel axis, and its sign, if the affine is stated."""
    if metadata.affine is None or not metadata.header.get("placed", True):
        return None
    found = optional("nibabel", "nifti").io_orientation(metadata.affine)
    return None if np.isnan(found).any() else dict(zip(VOXEL_AXES, map(tuple, found), strict=True))


def _direction(metadata: Metadata, name: str) -> float:
    """Return 1 if an axis's coordinates rise, -1 if they fall, and 0 if that is not known."""
    along = metadata.coords.get(name)
    if not (along and along.numeric and along.values.ndim == 1 and along.values.size > 1):
        return 0
    steps = np.diff(along.values.astype(float))
    return np.sign(np.nan_to_num(np.median(steps))) * (metadata.arrangement[name].role in DIRECTED)


def is_placed(metadata: Metadata | None) -> bool:
    """Return whether coordinates or an affine give the direction of any spatial axis."""
    if metadata is None:
        return False
    spatial = (axis.name for axis in metadata.arrangement.axes if axis.role != "T")
    return bool(_world_axes(metadata)) or any(_direction(metadata, name) for name in spatial)


def counterparts(own: Metadata, like: Metadata) -> dict[str, Counterpart]:
    """Match each axis of `like` with one of `own`: by the affines, by name, or else by role."""
    found, axes = {}, own.arrangement.axes
    for axis in like.arrangement.axes:
        same = [a.name for a in axes if a.name == axis.name and not a.anonymous]
        same += [a.name for a in axes if a.role == axis.role and a.role in DIRECTED]
        if same and (same[0] == axis.name or same[0] not in like.arrangement.names):
            opposite = _direction(own, same[0]) * _direction(like, axis.name) < 0
            found[axis.name] = Counterpart(same[0], bool(opposite))
    if (ours := _world_axes(own)) and (theirs := _world_axes(like)):
        voxels = {
            its: Counterpart(name, ours[name][1] != theirs[its][1])
            for name, its in product(ours, theirs)
            if ours[name][0] == theirs[its][0]
        }
        if set(VOXEL_AXES) <= set(own.arrangement.names) or voxels["z"].name == "z":
            found |= {
                its: each for its, each in voxels.items() if each.name in own.arrangement.names
            }
    return found


def orient(own: Metadata, like: Metadata, paired: bool = False) -> Arrangement:
    """Arrange `own` so that its items have the axis order and directions of those of `like`.

    If the two are `paired` item by item, the axes that count items follow too.
    """
    ours, theirs, found = own.arrangement, like.arrangement, counterparts(own, like)
    lost = [name for name in VOXEL_AXES if name not in theirs.names]  # Samples count no slices.
    order = [found[name].name for name in (*lost, *theirs.counting, *theirs.item) if name in found]
    names = [*ours.counting, *ours.item]
    groups = [set(VOXEL_AXES)] if _world_axes(own) and _world_axes(like) else []
    for group in groups + [set(ours.counting)] * paired:
        in_order = iter([name for name in order if name in group])
        names = [next(in_order) if name in group and name in order else name for name in names]
    counting, item = tuple(names[: len(ours.counting)]), tuple(names[len(ours.counting) :])
    backwards = tuple(
        each.name
        for its, each in found.items()
        if each.opposite != (its in theirs.backwards) and (paired or each.name in item)
    )
    return replace(ours, counting=counting, item=item, backwards=backwards)


def is_turned(metadata: Metadata) -> bool:
    """Return whether a source's items are flipped or transposed to match another's."""
    arrangement = metadata.arrangement
    voxels = [name for name in arrangement.counting + arrangement.item if name in VOXEL_AXES]
    transposed = metadata.affine is not None and voxels != sorted(voxels, reverse=True)
    return bool(arrangement.backwards) or transposed


def require_same_order(own: Metadata, like: Metadata, what: str) -> None:
    """Raise an InputError if `own` has the coordinates of `like` in another order."""
    for its, (name, _) in counterparts(own, like).items():
        ours, theirs = own.along(name), like.along(its)
        if ours is None or theirs is None or np.array_equal(ours, theirs):
            continue
        if np.array_equal(np.sort(ours), np.sort(theirs)):
            raise InputError(f"{what} has the data's {its} in another order: sort them alike.")


def _extent(metadata: Metadata) -> tuple[np.ndarray, float]:
    """Return the least and greatest world coordinates of a volume, and its longest voxel side."""
    assert metadata.affine is not None
    sizes = {axis.name: axis.size for axis in metadata.arrangement.axes}
    corners = np.array([*product(*((-0.5, sizes.get(name, 1) - 0.5) for name in VOXEL_AXES))])
    places = corners @ metadata.affine[:3, :3].T + metadata.affine[:3, 3]
    side = np.linalg.norm(metadata.affine[:3, :3], axis=0).max()
    return np.stack([places.min(0), places.max(0)]), float(side)


def require_same_volume(own: Metadata, like: Metadata, what: str, cells: float) -> None:
    """Raise an InputError if the affines put the volumes more than `cells` voxels apart.

    One plane that serves for every slice of a volume has no place to compare.
    """
    ranks = {
        sum(a.size > 1 and a.name in VOXEL_AXES for a in m.arrangement.axes) for m in (own, like)
    }
    if _world_axes(own) and _world_axes(like) and len(ranks) == 1:
        (ours, side), (theirs, its_side) = _extent(own), _extent(like)
        if np.abs(ours - theirs).max() > cells * max(side, its_side):
            one, other = (" to ".join(map(str, x.round(2).tolist())) for x in (ours, theirs))
            raise InputError(
                f"By its affine, {what} spans {one}, and the data {other}: resample it to the "
                "data's voxels."
            )


def require_same_area(own: Metadata, like: Metadata, what: str, cells: float) -> None:
    """Raise an InputError if the spatial coordinates end more than `cells` cells apart."""
    for its, (name, _) in counterparts(own, like).items():
        ours, theirs = own.along(name), like.along(its)
        if ours is None or theirs is None or like.arrangement[its].role == "T":
            continue
        stated = (each.attributes.get("units") for each in (own.coords[name], like.coords[its]))
        if not (_direction(own, name) and _direction(like, its)) or units.differ(*stated):
            continue
        cell = max(np.median(np.abs(np.diff(x.astype(float)))) for x in (ours, theirs))
        apart = np.abs(ours[[0, -1]].astype(float) - theirs[[0, -1]])
        if like.coords[its].is_longitude:
            apart = np.minimum(apart, np.abs(apart - 360))
        if apart.max() > cells * cell:
            raise InputError(
                f"The {name} of {what} runs from {ours[0]:g} to {ours[-1]:g}, and the data's from "
                f"{theirs[0]:g} to {theirs[-1]:g}: regrid it to the data's places."
            )
