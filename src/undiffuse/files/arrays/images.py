"""PNG, JPEG and the other files that hold one picture."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from undiffuse.errors import InputError
from undiffuse.files.arrays import tiff
from undiffuse.files.arrays.base import Arrays, Contents, Decoded, Format
from undiffuse.files.arrays.pictures import picture, refuse_huge_picture
from undiffuse.files.geometry import upright
from undiffuse.files.transparency import opaque, over_white, with_alpha

GREY_MODES, COLOUR_MODES = ("1", "L", "LA"), ("P", "PA", "RGB", "RGBA")
OVER_WHITE = "Transparency was laid over white in {}: train with `alpha=True` to keep it."
FIRST_FRAME = "Only the first frame was read of {}: save the others as images of their own."


def _netpbm(path: Path, file: Any) -> np.ndarray:
    """The values after a PGM's or PPM's header, which Pillow would stretch or cut to its range."""
    decoder, _, start, (_, greatest) = file.tile[0]
    shape = (file.height, file.width, 3) if file.mode == "RGB" else (file.height, file.width)
    dtype, body = np.dtype("u2" if greatest > 255 else "u1"), path.read_bytes()[start:]
    if decoder == "ppm_plain":
        return np.array(re.sub(rb"#.*", b"", body).split(), dtype).reshape(shape)
    return np.ndarray(shape, dtype.newbyteorder(">"), body).astype(dtype)


def _pixels(path: Path, file: Any) -> np.ndarray:
    """Grey or RGB, with alpha if the file has any, at the file's own depth."""
    if file.format == "PNG" and ";16" in str(file.tile[0].args):
        import imagecodecs  # Pillow would drop the low 8 bits of colour and of alpha.

        return imagecodecs.png_decode(path.read_bytes())
    if file.format == "PPM" and file.mode != "1" and file.tile[0].codec_name != "raw":
        return _netpbm(path, file)
    if file.mode[0] in "IF":
        values = np.asarray(file)
        return values.astype(np.uint16) if (file.format, file.mode) == ("PPM", "I") else values
    mode = "L" if file.mode in GREY_MODES else "RGB"
    return np.asarray(file.convert(mode + "A" if file.has_transparency_data else mode))


def _decode(path: Path, side: int | None) -> Decoded:
    if path.suffix.lower() in tiff.SUFFIXES and (item := tiff.read_item(path)):
        return item
    # Given a path, Pillow maps a TIFF, and scrambles one that is to be turned on its side.
    with path.open("rb") as stream, Image.open(stream) as file:
        if side:
            file.draft(None, (side, side))
        values, changes = _pixels(path, file), []
        values = upright(values, file.getexif().get(ExifTags.Base.Orientation))
        if file.mode not in GREY_MODES + COLOUR_MODES and file.mode[0] not in "IF":
            changes.append(f"{file.mode} colours were converted to RGB in {{}}.")
        if getattr(file, "is_animated", False) and file.format != "MPO":  # A photo's own preview.
            changes.append(FIRST_FRAME)
    return Decoded(values, (), tuple(changes), picture=True, alpha=values.shape[2:] in ((2,), (4,)))


def read_image(path: Path, side: int | None = None) -> Decoded:
    """H x W or H x W x C, upright, with every band, at the file's own depth.

    With `side`, a JPEG may be decoded at a fraction of its size that keeps so many pixels a side.
    """
    try:
        return _decode(path, side)
    except Exception as error:  # Decoders fail in many ways on a damaged file.
        raise InputError(f"Cannot read the image {path} ({error}): mend or remove it.") from error


def settle_alpha(images: Decoded, keep: bool) -> Decoded:
    """Give a batch of pictures an alpha channel if that is to be kept, and otherwise none."""
    values = images.values
    if keep and images.picture and not images.alpha:
        return replace(images, values=with_alpha(values.reshape(*values.shape[:3], -1)), alpha=True)
    if keep or not images.alpha or images.bands:
        return images
    changes = (OVER_WHITE,) if (values[..., -1] != opaque(values.dtype)).any() else ()
    return replace(images, values=over_white(values), changes=images.changes + changes, alpha=False)


def fits_png(contents: Contents) -> bool:
    """Whether a PNG holds an item without loss."""
    grey = len(contents.shape) == 2 and contents.channel_axis is None
    return contents.dtype in ("uint8", "uint16") and (grey or contents.is_colour or contents.alpha)


def write_png(path: Path, item: np.ndarray) -> None:
    import imagecodecs

    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(item)))


def read(path: Path) -> Iterator[Arrays]:
    image = read_image(path)
    yield {"": replace(image, values=image.values[None], lone=True)}


def write(path: Path, contents: Contents) -> None:
    """A picture of all items. A single item that has a name is written exactly."""
    batch = np.concatenate(list(contents))
    if contents.stems and contents.count == 1 and fits_png(contents):
        write_png(path, batch[0])
    else:
        picture(batch, contents).save(path)


def check(contents: Contents) -> None:
    if contents.count > 1:
        refuse_huge_picture(contents.values)


PNG = Format((".png",), read, write, check)
OTHERS = Format((".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm"), read)
SUFFIXES = (*PNG.endings, *OTHERS.endings, *tiff.SUFFIXES)
