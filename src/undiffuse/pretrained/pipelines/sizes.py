"""The sizes of picture that a checkpoint is run at."""

import re
from typing import Any

from undiffuse.errors import InputError
from undiffuse.pretrained.families.base import Family, Size

MOST_PIXELS = 4096**2
KEPT = 1024**2  # Hand-set. A picture of up to so many pixels is never shrunk.


def stated_size(family: Family, size: Any) -> Size:
    """From a side, a height and a width, or text such as 512x768."""
    text = "x".join(map(str, size)) if isinstance(size, list | tuple) else str(size)
    if not (match := re.fullmatch(r"(\d{1,9})(?: *[xX] *(\d{1,9}))?", text.strip())):
        raise InputError(
            f"`size` must be a side, or a height and a width as 512x768, not {size!r}."
        )
    sides = int(match[1]), int(match[2] or match[1])
    if not family.resizable and sides != family.size:
        raise InputError("This model has only the `size` {}x{}.".format(*family.size))
    if any(side % family.multiple or not side for side in sides):
        raise InputError(
            f"Each side of `size` must be a multiple of {family.multiple}: not {text}."
        )
    if family.longest and max(sides) > family.longest:
        raise InputError(f"This model's `size` is at most {family.longest} a side, not {text}.")
    if sides[0] * sides[1] > MOST_PIXELS:
        raise InputError(f"`size` may have {MOST_PIXELS:,} pixels, and {text} has more.")
    return sides


def working_size(family: Family, height: int, width: int) -> Size:
    """A picture's own, or if that is far from the checkpoint's, its shape at the latter's area."""
    if not family.resizable:
        return family.size
    usual, area = family.size[0] * family.size[1], height * width
    scale = 1 if usual / 2 <= area <= max(2 * usual, KEPT) else (usual / area) ** 0.5
    scale = min(scale, family.longest / max(height, width)) if family.longest else scale
    rows, columns = (max(1, round(scale * side / family.multiple)) for side in (height, width))
    return rows * family.multiple, columns * family.multiple
