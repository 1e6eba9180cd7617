"""PNG, JPEG and the other files that hold one image."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from undiffuse.errors import InputError
from undiffuse.files.arrays import icc, pillow, tiff
from undiffuse.files.arrays.base import Arrays, Contents, Decoded, Format
from undiffuse.files.arrays.changes import FIRST_FRAME, OVER_WHITE
from undiffuse.files.arrays.previews import picture, refuse_huge_picture
from undiffuse.files.arrays.transparency import opaque, over_white, with_alpha
from undiffuse.files.geometry import upright

GREY_MODES, COLOUR_MODES = ("1", "L", "LA"), ("P", "PA", "RGB", "RGBA")
PNG_HEADER = 33  # The bytes of the signature and the IHDR chunk, which come first.
STILL = ("MPO", "PSD")  # The other frames of these formats are previews or layers.


def _netpbm(path: Path, file: Any) -> np.ndarray:
    """Read a PGM's or PPM's raw values, which Pillow would rescale or clip to its own range."""
    decoder, _, start, (_, greatest) = file.tile[0]
    shape = (file.height, file.width, 3) if file.mode == "RGB" else (file.height, file.width)
    dtype, body = np.dtype("u2" if greatest > 255 else "u1"), path.read_bytes()[start:]
    if decoder == "ppm_plain":
        return np.array(re.sub(rb"#.*", b"", body).split(), dtype).reshape(shape)
    return np.ndarray(shape, dtype.newbyteorder(">"), body).astype(dtype)


def _deep_values(path: Path, file: Any) -> np.ndarray | None:
    """Read a file whose bit depth Pillow would change. Return None for any other file."""
    if file.format == "PNG" and ";16" in str(file.tile[0].args):
        import imagecodecs  # Pillow would drop the low 8 bits of colour and of alpha.

        return imagecodecs.png_decode(path.read_bytes())
    if file.format == "PPM" and file.mode != "1" and file.tile[0].codec_name != "raw":
        return _netpbm(path, file)
    return None


def _pixels(image: Image.Image) -> np.ndarray:
    """Return an image's pixels as grey or RGB, with alpha if it has any."""
    if image.mode[0] in "IF":
        values = np.asarray(image)
        return values.astype(np.uint16) if (image.format, image.mode) == ("PPM", "I") else values
    if image.mode == "CMYK":  # CMYK has no standard colours, so the profile decides.
        return np.asarray(icc.in_srgb(image, image.info.get("icc_profile")))
    mode = "L" if image.mode in GREY_MODES else "RGB"
    return np.asarray(image.convert(mode + "A" if image.has_transparency_data else mode))


def decode_opened(image: Image.Image, values: np.ndarray | None = None) -> Decoded:
    """Turn one of Pillow's images into an upright array. `values` replace its pixels, if given."""
    values, changes = _pixels(image) if values is None else values, []
    values = upright(values, pillow.orientation(image))
    if image.mode not in GREY_MODES + COLOUR_MODES and image.mode[0] not in "IF":
        changes.append(f"{image.mode} colours were converted to RGB in {{}}.")
    if getattr(image, "is_animated", False) and image.format not in STILL:
        changes.append(FIRST_FRAME)
    alpha, profile = values.shape[2:] in ((2,), (4,)), image.info.get("icc_profile")
    return Decoded(values, (), tuple(changes), picture=True, alpha=alpha, profile=profile)


def _decode(path: Path, side: int | None) -> Decoded:
    if path.suffix.lower() in tiff.SUFFIXES and (item := tiff.read_item(path)):
        return item
    with pillow.opened(path) as file:
        if side:
            file.draft(None, (side, side))
        return decode_opened(file, _deep_values(path, file))


def read_image(path: Path, side: int | None = None) -> Decoded:
    """Read an image upright, as H x W or H x W x C, with every band and at its own bit depth.

    With `side`, a JPEG may be decoded at a fraction of its size, if its sides stay that long.
    """
    pillow.require_plugin([path.name])
    try:
        return _decode(path, side)
    except Exception as error:  # Decoders fail in many ways on a damaged file.
        raise InputError(f"Cannot read the image {path} ({error}): mend or remove it.") from error


def settle_alpha(images: Decoded, keep: bool) -> Decoded:
    """Add an alpha channel to a batch of images if `keep`, or else lay them over white."""
    values = images.values
    if keep and images.picture and not images.alpha:
        return replace(images, values=with_alpha(values.reshape(*values.shape[:3], -1)), alpha=True)
    if keep or not images.alpha or images.bands:
        return images
    changes = (OVER_WHITE,) if (values[..., -1] != opaque(values.dtype)).any() else ()
    return replace(images, values=over_white(values), changes=images.changes + changes, alpha=False)


def fits_png(contents: Contents) -> bool:
    """Return whether a PNG holds an item without loss."""
    grey = len(contents.shape) == 2 and contents.channel_axis is None
    return contents.dtype in ("uint8", "uint16") and (grey or contents.is_colour or contents.alpha)


def write_png(path: Path, item: np.ndarray, profile: bytes | None = None) -> None:
    """Write one image losslessly, with its ICC `profile` if that suits its channels."""
    import imagecodecs

    encoded = imagecodecs.png_encode(np.ascontiguousarray(item))
    with path.open("wb") as file:
        file.write(encoded[:PNG_HEADER])
        if profile := icc.for_shape(profile, item.shape):
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0", zlib.compress(profile))
        file.write(encoded[PNG_HEADER:])


def read(path: Path) -> Iterator[Arrays]:
    """Yield the image as a batch of one."""
    image = read_image(path)
    yield {"": replace(image, values=image.values[None], lone=True)}


def write(path: Path, contents: Contents) -> None:
    """Write a PNG that previews all items. A single item that has a name is written losslessly."""
    batch = np.concatenate(list(contents))
    if contents.stems and contents.count == 1 and fits_png(contents):
        write_png(path, batch[0], contents.profiles.get(0))
    else:
        picture(batch, contents).save(path)


def check(contents: Contents) -> None:
    """Raise an InputError if the items are too many for one preview."""
    if contents.count > 1:
        refuse_huge_picture(contents.values)


PNG = Format((".png",), read, write, check)
OTHERS = Format(tuple(e for e in pillow.ENDINGS if e not in PNG.endings + tiff.SUFFIXES), read)
SUFFIXES = pillow.ENDINGS
