"""Reading a mask, and aligning it with the items that it is for."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files import pairing
from undiffuse.files.arrays import xarrays
from undiffuse.files.arrays.formats import is_file, open_stack
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.items import Items
from undiffuse.files.metadata import orientation
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.sources import decoded_array, read

NAME = "`mask`"
SLACK = 0.25  # How far a mask may be offset from the data, in cells.


def _nonzero(values: Any, metadata: Metadata | None = None) -> np.ndarray:
    """Return True at nonzero and masked values. A fill value of 0 counts as 0, not as masked."""
    if metadata and np.any(metadata.variables[0].encoding.get("_FillValue") == 0):
        values = np.nan_to_num(values)
    return np.ma.filled(values != 0, True)


def _match_axes(stack: Stack, like: Metadata) -> dict[str, str] | None:
    """Return the axis of `like` for each of the stack's that is longer than 1.

    Axes that have no counterpart are matched by their sizes, to the source's or to an item's.
    """
    theirs = like.arrangement
    found = orientation.counterparts(stack.metadata, like) if stack.declared else {}
    long = [axis for axis in stack.axes if axis.size > 1]
    named = {each.name: its for its, each in found.items() if its in theirs.names}
    rest = [axis for axis in long if axis.name not in named]
    orders = [theirs.names]
    if like.affine is None or not orientation.is_turned(like):
        orders += [theirs.item, theirs.grid, theirs.counting + theirs.grid]
    for order in orders if rest else [()]:
        free = [name for name in order if theirs[name].size > 1 and name not in named.values()]
        if len(free) == len(rest):
            names = named | {axis.name: its for axis, its in zip(rest, free, strict=True)}
            if all(axis.size == theirs[names[axis.name]].size for axis in long):
                return {axis.name: names[axis.name] for axis in long}
    return None


def _broadcast_mask(stack: Stack, mask: np.ndarray, like: Metadata) -> np.ndarray | None:
    """Lay out a stack's `mask` like one item of `like` or like all, or return None if it cannot."""
    if (names := _match_axes(stack, like)) is None:
        return None
    theirs, own = like.arrangement, stack.metadata
    found = orientation.counterparts(own, like)
    opposite = [own.arrangement.names.index(each.name) for each in found.values() if each.opposite]
    turned = (
        each.name for its, each in found.items() if each.opposite != (its in theirs.backwards)
    )
    own = replace(own, arrangement=replace(own.arrangement, backwards=tuple(turned)))
    orientation.require_same_order(own, like, NAME)
    orientation.require_same_area(own, like, NAME, SLACK)
    orientation.require_same_volume(own, like, NAME, SLACK)
    order = [*names.values(), *(name for name in theirs.names if name not in names.values())]
    mask = np.flip(mask, tuple(opposite)).squeeze()
    mask = mask.reshape(mask.shape + (1,) * (len(order) - mask.ndim))
    mask = mask.transpose([order.index(name) for name in theirs.names])
    whole = theirs.item + theirs.counting * bool(set(names.values()) & set(theirs.counting))
    shape = [axis.size if axis.name in whole else 1 for axis in theirs.axes]
    return theirs.to_items(np.broadcast_to(mask, shape))


def _broadcast_to_items(stack: Stack, mask: np.ndarray, items: Items) -> np.ndarray | None:
    """Lay a mask over each of a folder's files, or else over all of the items together."""
    assert items.metadata
    parts = [
        np.broadcast_to(part, (own.arrangement.count, *own.arrangement.item_shape))
        for _, own in items.files
        if (part := _broadcast_mask(stack, mask, own)) is not None
    ]
    if items.alike and len(parts) == len(items.files) > 0:
        return np.concatenate(parts)
    return _broadcast_mask(stack, mask, items.metadata)


def _read_mask_folder(path: Path, items: Items) -> np.ndarray:
    """Read a mask for each of the data's files, under that file's name."""
    rank = len(items.files[0][1].arrangement.grid) if items.files else None
    masks = read(path, "none", rank=rank, like=items, name=NAME)
    pairing.require_same_area(masks, items)
    if not masks.alike:
        raise InputError(f"The masks in {path} differ in size: fill one size at a time.")
    return _nonzero(masks.take(range(len(masks))), masks.metadata)


def as_mask(values: Any, like: Items | None = None) -> np.ndarray:
    """Read a mask, and return True where it is nonzero or masked.

    A mask that has some or all of the axes of the source of `like` is laid out like those items. It
    is flipped and transposed to follow their coordinates or affine, and is refused if it covers
    another region.
    """
    path = Path(values) if isinstance(values, str | os.PathLike) else None
    if like is not None and path and path.is_dir() and not is_file(path):
        return _read_mask_folder(path, like)
    if like is None or like.metadata is None:
        return _nonzero(decoded_array(values).values)
    stack = open_stack(path, None) if path else None
    if xarrays.is_xarray(values):
        stack = xarrays.stack_from_object(values, None, NAME)
    stack = stack or Stack.plain(as_mask(values), NAME)
    with naming_damage(stack.origin):
        whole = np.asarray(stack.values[tuple(slice(0, axis.size) for axis in stack.axes)])
    placed = orientation.is_placed(stack.metadata)
    if not placed and any(orientation.is_turned(own) for _, own in like.files):
        pairing.refuse_unplaced(like, NAME)
    if (mask := _broadcast_to_items(stack, _nonzero(whole, stack.metadata), like)) is not None:
        return mask
    if placed and orientation.is_placed(like.metadata):
        raise InputError(
            f"{NAME} has the axes {', '.join(map(str, stack.axes))}, which are not among the "
            f"data's: {like.metadata.arrangement}."
        )
    pairing.refuse_unplaced(like, NAME)
    return as_mask(values)
