"""Reading photographs, at a size that suits the time."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.photographs import folder as photographs
from undiffuse.files.photographs.folder import Framing, Survey
from undiffuse.parts import ChannelCodec
from undiffuse.runtime.progress import Track, untracked

SIDES = (64, 96, 128, 192, 256)
# Hand-set, in operations: ten minutes on two cores. Twice the side takes four times the work for
# each item, and is given four times the items.
WORK_FOR_64 = 6e13


def affordable_side(allowance: Allowance) -> int:
    """The greatest of `SIDES` that the budget pays for, or else the least."""
    most = 64 * (allowance.seconds * allowance.speed / WORK_FOR_64) ** 0.25
    return max([SIDES[0], *(side for side in SIDES if side <= most)])


def framing_of(codec: ChannelCodec) -> Framing:
    """That which gives a model's items."""
    return Framing((codec.shape[0], codec.shape[1]), grey=len(codec.shape) == 2)


def is_folder(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and os.path.isdir(data)


def read_folder(data: Any, framing: Framing, track: Track = untracked, classes: bool = True) -> Any:
    """The photographs, if `data` is a folder of pictures. Anything else is left as it is.

    Args:
        classes: As for `photographs.read`.
    """
    if 3 * framing.size[0] * framing.size[1] > MOST_VALUES and not framing.whole:
        raise InputError(f"That `size` is too large: an item's limit is {MOST_VALUES:,} values.")
    return (
        photographs.read(Path(data), framing, track, classes) if photographs.survey(data) else data
    )


def read_to_train(
    data: Any, found: Survey, size: int | None, side: int, track: Track, multiple: int = 1
) -> Items:
    """Photographs of `size`; or else of their own, if they share one; or else of at most `side`.

    Args:
        multiple: What each side must be a multiple of, unless `size` is given.
    """
    notice = None
    if size:
        shape = size, size
    elif found.common and 3 * np.prod(found.common) <= MOST_VALUES and multiple == 1:
        shape = found.common
        if min(shape) > 1.5 * side:
            notice = f"The photographs keep their size. In this time, `size={side}` learns more."
    else:
        side = min(side, max(8, found.side // 8 * 8))
        shape = (max(multiple, side // multiple * multiple),) * 2
        notice = (
            f"Training on each photograph's central square at {shape[0]} x {shape[1]} pixels, "
            "which suits them and the time. Give `size` for another."
        )
    items = read_folder(data, Framing(shape, found.grey and multiple == 1), track)
    return replace(items, notices=(notice, *items.notices)) if notice else items


def require_pictures(items: Items, purpose: str, grey: bool = True) -> None:
    """Refuse all but 8-bit pictures: in colour, or if `grey` is allowed, without channels."""
    first = items.arrays[0]
    if first.dtype != np.uint8 or not (first.shape[2:] == (3,) or (grey and first.ndim == 2)):
        raise InputError(
            f"{purpose} is for pictures of 8 bits, as H x W x 3{' or H x W' * grey}, but "
            f"{items.name(0)} is {first.dtype}, of shape {first.shape}."
        )
