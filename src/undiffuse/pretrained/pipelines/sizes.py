"""Choosing and checking the image size that a checkpoint is run at."""

import re
from typing import Any

from undiffuse.errors import InputError
from undiffuse.pretrained.families.base import Family, Size

MOST_PIXELS = 4096**2
NEVER_SHRUNK = 1024**2  # Hand-set. A picture of up to so many pixels is never shrunk.


def stated_size(family: Family, size: Any) -> Size:
    """Parse and check `size`: a side, a height and a width, or text such as 512x768."""
    text = "x".join(map(str, size)) if isinstance(size, list | tuple) else str(size)
    if not (match := re.fullmatch(r"(\d{1,9})(?: *[xX] *(\d{1,9}))?", text.strip())):
        raise InputError(
            f"`size` must be a side, or a height and a width as 512x768, not {size!r}."
        )
    sides = int(match[1]), int(match[2] or match[1])
    if not family.resizable and sides != family.size:
        raise InputError("This model has only the `size` {}x{}.".format(*family.size))
    if any(side % family.side_multiple or not side for side in sides):
        raise InputError(
            f"Each side of `size` must be a multiple of {family.side_multiple}: not {text}."
        )
    if family.max_side and max(sides) > family.max_side:
        raise InputError(f"This model's `size` is at most {family.max_side} a side, not {text}.")
    if sides[0] * sides[1] > MOST_PIXELS:
        raise InputError(f"`size` may have {MOST_PIXELS:,} pixels, and {text} has more.")
    return sides


def working_size(family: Family, height: int, width: int) -> Size:
    """Return an image's size, scaled to the checkpoint's usual area if it is far from that."""
    if not family.resizable:
        return family.size
    usual, area = family.size[0] * family.size[1], height * width
    scale = 1 if usual / 2 <= area <= max(2 * usual, NEVER_SHRUNK) else (usual / area) ** 0.5
    scale = min(scale, family.max_side / max(height, width)) if family.max_side else scale
    rows, columns = (max(1, round(scale * side / family.side_multiple)) for side in (height, width))
    return rows * family.side_multiple, columns * family.side_multiple
