"""Plain TIFF files. `hyperstack` adds those with named axes, and defines the `Format`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import icc
from undiffuse.files.arrays.base import Arrays, Contents, Decoded
from undiffuse.files.arrays.changes import INDICES, OTHER_SIZES
from undiffuse.files.disk.output import note_unread
from undiffuse.files.gaps.declared import Marker, parse_markers
from undiffuse.files.geometry import upright
from undiffuse.files.limits import refuse_unpacking

SUFFIXES = (".tif", ".tiff")
IMAGES = ("YX", "YXS", "SYX")  # tifffile's axes for a single image, of one band or several.


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a TIFF, and raise a ValueError afterwards if it was damaged.

    tifffile only logs a broken chain of pages, and would go on with the pages before the break.
    """
    import tifffile

    def strict(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            faults.append(record.getMessage())
        return False

    faults: list[str] = []
    tifffile.logger().addFilter(strict)
    try:
        with tifffile.TiffFile(path) as file:
            linked = file.series if file.is_ome else ()  # The planes may lie in many files.
            files = {page.parent.filehandle.path for s in linked for page in s.pages if page}
            refuse_unpacking(sum(s.nbytes for s in file.series) // (len(files) or 1), path)
            note_unread(path, ["georeferencing"] * file.is_geotiff)
            yield file
    finally:
        tifffile.logger().removeFilter(strict)
    if faults:
        raise ValueError(f"it is cut short or damaged ({faults[0]})")


def markers(file: Any) -> tuple[Marker, ...]:
    """Return the fill value that the tag GDAL_NODATA declares, if any."""
    return parse_markers(file.pages[0].tags.valueof("GDAL_NODATA"), "the file's GDAL_NODATA")


def _image(series: Any) -> np.ndarray:
    """Read a single image with any bands last, whether they are interleaved or planar."""
    return np.moveaxis(series.asarray(), 0, -1) if series.axes == "SYX" else series.asarray()


def _with_tags(values: np.ndarray, file: Any) -> Decoded:
    """Attach a TIFF's fill value, ICC profile and flags to its values.

    Grey or RGB with one further band that is declared as alpha counts as a picture, but keeps that
    band by default.
    """
    page = file.pages[0]
    alpha = len(page.extrasamples) == 1 and page.extrasamples[0].name != "UNSPECIFIED"
    colours = {"MINISBLACK": 1, "RGB": 3}.get(page.photometric.name)
    picture = file.series[0].axes in IMAGES and page.samplesperpixel - alpha == colours
    alpha, profile = picture and alpha, page.iccprofile if picture else None
    return Decoded(values, markers(file), (), picture, alpha, bands=True, profile=profile)


def read_item(path: Path) -> Decoded | None:
    """Read a TIFF as one item, or return None if Pillow has to decode its colours."""
    with opened(path) as file:
        series, page = file.series[0], file.pages[0]
        if len(pages := [s for s in file.series if s.shape == series.shape]) > 1:
            item = Decoded(np.stack([s.asarray() for s in pages]), markers(file))
        elif series.axes not in IMAGES:
            item = Decoded(series.asarray(), markers(file))
        elif page.bitspersample == 1 or (
            page.dtype == np.uint8 and page.photometric.name not in ("MINISBLACK", "RGB")
        ):
            return None
        else:
            item = _with_tags(upright(_image(series), page.tags.valueof("Orientation")), file)
        return replace(item, changes=(OTHER_SIZES,) if len(pages) < len(file.series) else ())


def read(path: Path) -> Iterator[Arrays]:
    """Yield a TIFF's items. A stack that was saved page by page has a series for each page."""
    with opened(path) as file:
        out = "memmap" if len(file.series) == 1 else None
        parts = [_image(s)[None] if s.axes in IMAGES else s.asarray(out=out) for s in file.series]
        if len(shapes := dict.fromkeys(part.shape[1:] for part in parts)) > 1:
            raise InputError(
                f"{path} holds images of the shapes {', '.join(map(str, shapes))}: choose one by "
                "its number with `key`, from 0."
            )
        stack = _with_tags(parts[0] if len(parts) == 1 else np.concatenate(parts), file)
        indexed = file.pages[0].photometric.name == "PALETTE"
        lone = len(file.series) == 1 and file.series[0].axes in IMAGES
    yield {"": replace(stack, changes=(INDICES,) if indexed else (), lone=lone)}


def write(path: Path, contents: Contents) -> None:
    """Write a page for each image, with RGB and alpha tagged as such."""
    import tifffile

    grey = contents.shape[2:] == (1,) and contents.shape[1] > 1
    pixels = (grey or contents.is_colour or contents.alpha) and contents.dtype != "bool"
    page = contents.shape if pixels else contents.shape[-2:]
    lone = contents.lone and contents.count == 1 and page == contents.shape
    # Without extra samples, the last axis is a page's width, even if its length is 1.
    extras = () if not pixels else ["unassalpha"] if contents.alpha else None
    tifffile.imwrite(
        path,
        chain.from_iterable(batch.reshape(-1, *page) for batch in contents),
        shape=contents.shape if lone else (contents.count, *contents.shape),
        dtype=contents.dtype,
        photometric="rgb" if pixels and page[-1] > 2 else "minisblack",
        planarconfig=None if pixels and grey else "contig",
        extrasamples=extras,
        iccprofile=icc.for_shape(contents.profiles.get(0), page) if lone else None,
        bigtiff=contents.nbytes > 2**31,
    )


def check(contents: Contents) -> None:
    """Raise an InputError if the items are vectors."""
    if len(contents.shape) < 2:
        raise InputError("A TIFF holds images, and these items are vectors: write .npy or .csv.")
