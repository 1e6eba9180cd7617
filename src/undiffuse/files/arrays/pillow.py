"""Opening images with Pillow, whose metadata may be broken or very large."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from undiffuse.errors import InputError, optional

# Pillow registers these, but only writes or identifies them, runs Ghostscript on them (EPS), or
# ignores the scale of their values (FITS).
NOT_READ = frozenset({"BUFR", "EPS", "FITS", "GRIB", "HDF5", "MPEG", "PALM", "PDF", "WMF"})
HEIF_ENDINGS = (".heic", ".heics", ".heif", ".heifs", ".hif")
_REGISTERED = [end for end, name in Image.registered_extensions().items() if name not in NOT_READ]
ENDINGS = tuple(sorted({*_REGISTERED, *HEIF_ENDINGS}))
_filtering = threading.Lock()  # All threads share the filters of warnings.


def require_plugin(paths: Iterable[str]) -> None:
    """Raise an InputError if any path is a HEIC file and the `heic` extra is missing."""
    if first := next((path for path in paths if path.lower().endswith(HEIF_ENDINGS)), None):
        try:
            optional("pillow_heif", "heic")
        except InputError as error:
            raise InputError(f"{first} is a HEIC image. {error}") from error


@cache
def _formats() -> list[str]:
    """Configure Pillow once, and return the formats that it may try on a file."""
    with suppress(InputError):  # A phone may give HEIC files any ending, so it is always loaded.
        optional("pillow_heif", "heic").register_heif_opener()
    # One colour profile or XMP packet may be as large as Pillow allows all of a PNG's text to be.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    return [name for name in Image.ID if name not in NOT_READ]


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence Pillow's warnings about broken metadata, which name no file."""
    with _filtering, warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="PIL")
        yield


@contextmanager
def opened(path: Path | str) -> Iterator[ImageFile.ImageFile]:
    """Open an image by its contents, whatever its ending."""
    # Given a path, Pillow maps a TIFF, and scrambles one that is to be turned on its side.
    with open(path, "rb") as stream:
        with _quietly():
            file = Image.open(stream, formats=_formats())
        with file:
            yield file


def orientation(image: Image.Image) -> int | None:
    """Return the EXIF orientation, from 1 to 8, or None if none can be read."""
    with _quietly(), suppress(Exception):  # The parser fails in many ways on a broken block.
        return image.getexif().get(ExifTags.Base.Orientation)
    return None
