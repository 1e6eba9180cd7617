"""ICC colour profiles, which say what colours an image's values stand for."""

from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import Image, ImageChops, ImageCms

SPACES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}  # The ICC space of each Pillow mode.


def describes(profile: bytes | None, mode: str) -> bool:
    """Return whether `profile` is for images of Pillow's `mode` (ICC.1, section 7.2.6)."""
    return profile is not None and profile[16:20] == SPACES.get(mode)


def for_shape(profile: bytes | None, shape: tuple[int, ...]) -> bytes | None:
    """Return `profile` if it suits an image of this shape, with channels last, or else None."""
    return profile if describes(profile, "RGB" if shape[2:] > (2,) else "L") else None


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert an image to sRGB. Like viewers, ignore a profile that is broken or does not fit."""
    plain = image.convert("RGB")
    if profile and describes(profile, image.mode):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB")
            # Most profiles are copies of sRGB, and would only add an error of rounding.
            if converted and np.max(np.asarray(ImageChops.difference(converted, plain))) > 1:
                return converted
    return plain
