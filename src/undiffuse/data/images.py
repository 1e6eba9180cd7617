"""Image files, and folders of them."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from undiffuse.data import tiff
from undiffuse.data.items import Items
from undiffuse.data.spool import spool
from undiffuse.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm", *tiff.SUFFIXES)


def _decode(path: Path) -> np.ndarray:
    if path.suffix.lower() in tiff.SUFFIXES and (values := tiff.read_item(path)) is not None:
        return values
    with Image.open(path) as file:
        if file.format == "PNG" and str(file.tile[0].args) in ("RGB;16B", "RGBA;16B", "LA;16B"):
            import imagecodecs  # Pillow would drop the low 8 bits of these.

            values = imagecodecs.png_decode(path.read_bytes())
            return values[..., 0] if values.shape[-1] == 2 else values[..., :3]
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert(mode))


def read_image(path: Path) -> np.ndarray:
    """H x W or H x W x 3, upright, at the file's own depth. Transparency is laid over white."""
    try:
        return _decode(path)
    except Exception as error:  # Decoders fail in many ways on a damaged file.
        raise InputError(f"Cannot read the image {path} ({error}): mend or remove it.") from error


def read_folder(folder: Path, prepare: Callable[[np.ndarray], np.ndarray]) -> Items:
    """Every image under `folder`. If all lie in subfolders, two or more, those are the labels.

    `prepare` sees each image as it is decoded, so that large ones never pile up.
    """
    files = [  # As text: a Path for each of a million files would take a gigabyte.
        os.path.join(at, name)
        for at, _, names in os.walk(folder, followlinks=True)
        for name in names
    ]
    skip = len(os.path.join(folder, ""))
    files.sort(key=lambda name: name.replace(os.sep, "\0"))
    hidden = os.sep + "."
    paths = [
        name for name in files if name.lower().endswith(SUFFIXES) and hidden not in name[skip - 1 :]
    ]
    if not paths:
        raise InputError(f"{folder} holds no images: looked for {', '.join(SUFFIXES)}.")
    images = spool(prepare(read_image(Path(name))) for name in paths)
    if isinstance(images, list):
        for name, image in zip(paths, images, strict=True):
            if image.dtype != images[0].dtype:
                raise InputError(
                    f"{name} is {image.dtype} but {paths[0]} is {images[0].dtype}, so their units "
                    "differ: convert them to one depth."
                )
        if any(image.shape[2:] == (3,) for image in images):
            images = spool(np.dstack([image] * 3) if image.ndim == 2 else image for image in images)
    classes = np.array(
        [name[skip:].partition(os.sep)[0] for name in paths if os.sep in name[skip:]]
    )
    labelled = len(classes) == len(paths) and (classes != classes[0]).any()
    return Items(images, str(folder), classes if labelled else None, paths, len(files) - len(paths))
