"""Reading photographs, at a size that suits the training budget."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.limits import MOST_VALUES
from undiffuse.files.photographs.folder import (
    Framing,
    HeaderSummary,
    read_photographs,
    summarise_headers,
)
from undiffuse.parts import ChannelCodec
from undiffuse.runtime.progress import Track, untracked

SIDES = (64, 96, 128, 192, 256)
# Hand-set: the operations that 64 pixels need, which is ten minutes on two cores. Twice the side
# takes four times the work for each image, and is given four times as many images to see.
WORK_FOR_64 = 6e13


def affordable_side(allowance: Allowance) -> int:
    """Return the largest of `SIDES` that the budget affords, or else the smallest."""
    most = 64 * (allowance.seconds * allowance.speed / WORK_FOR_64) ** 0.25
    return max([SIDES[0], *(side for side in SIDES if side <= most)])


def framing_of(codec: ChannelCodec) -> Framing:
    """Return the cropping and resizing that bring a photograph to a model's item shape."""
    return Framing((codec.shape[0], codec.shape[1]), grey=len(codec.shape) == 2)


def read_folder(data: Any, framing: Framing, track: Track = untracked, classes: bool = True) -> Any:
    """Read `data` if it is a folder of photographs, and return any other data unchanged.

    Args:
        classes: Whether to skip a few files beside the class subfolders, so the rest keep labels.
    """
    if 3 * framing.size[0] * framing.size[1] > MOST_VALUES and not framing.whole:
        raise InputError(f"That `size` is too large: an item's limit is {MOST_VALUES:,} values.")
    return (
        read_photographs(Path(data), framing, track, classes) if summarise_headers(data) else data
    )


def read_to_train(
    data: Any, found: HeaderSummary, size: int | None, side: int, track: Track, multiple: int = 1
) -> Items:
    """Read a folder of photographs at the size to train on.

    That is `size` if the user gave it, or else the photographs' own size if all share one, or else
    a square of at most `side`. For an autoencoder, a shared size far above `side` is scaled down.

    Args:
        multiple: Image sides are made divisible by this, unless `size` is given.
    """
    notice = None
    if size:
        shape = size, size
    elif found.common and 3 * np.prod(found.common) <= MOST_VALUES and multiple == 1:
        shape = found.common
        if min(shape) > 1.5 * side:
            notice = f"The photographs keep their size. In this time, `size={side}` learns more."
    elif found.common and multiple > 1:
        scale = side / min(found.common) if min(found.common) > 1.5 * side else 1
        height, width = (max(1, round(scale * n) // multiple) * multiple for n in found.common)
        if (shape := (height, width)) != found.common:
            notice = (
                f"Training at {height} x {width} pixels, which suits the autoencoder and the time. "
                "Give `size` for a square of another size."
            )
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
    """Raise an InputError unless the items are 8-bit RGB images, or grey ones if `grey` is set."""
    first = items.arrays[0]
    if first.dtype != np.uint8 or not (first.shape[2:] == (3,) or (grey and first.ndim == 2)):
        raise InputError(
            f"{purpose} is for pictures of 8 bits, as H x W x 3{' or H x W' * grey}, but "
            f"{items.name(0)} is {first.dtype}, of shape {first.shape}."
        )
