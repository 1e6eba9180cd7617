"""Reading a folder of photographs at one size, through the cache, skipping damaged files."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from undiffuse.errors import InputError
from undiffuse.files.arrays import folder, formats, images, pillow, tiff
from undiffuse.files.arrays.changes import ENLARGED, report_changes
from undiffuse.files.disk.cache import Notes, cached
from undiffuse.files.disk.walk import some_of
from undiffuse.files.items import Items
from undiffuse.files.photographs.full_size import Picture
from undiffuse.files.sources import BUILT_IN

# These limits are hand-set.
MOST_HEADERS = 200  # The most headers that are read to tell whether a folder holds photographs.
# Images with a side below the first may be icons or sprites, and their pixels tell. Those below the
# second are too small for the pretrained features that photographs are trained with.
SMALL, SMALLEST = 48, 32
MOST_FLAT = 0.4  # The share of a small photograph's pixels that may equal their neighbour.
MOST_DAMAGED = 0.2  # The share of the files that may be damaged before it is an error.
MOST_STRAY = 0.1  # The share of the files that may be skipped so that the rest have classes.
EIGHT_BITS = ("L", "LA", "P", "RGB", "RGBA", "CMYK")

Track = Callable[[Iterable[Any], int], Iterable[Any]]


class _Header(NamedTuple):
    size: tuple[int, int]
    grey: bool
    natural: bool


def _is_natural(image: Image.Image) -> bool:
    """Return whether a small image has continuous tones, unlike a drawing and unlike noise.

    It must be opaque, and neighbouring pixels must seldom be equal, but be correlated.
    """
    pixels = np.asarray(image.convert("RGBA"), np.float32)
    steps = np.diff(pixels[..., :3], axis=1)
    is_correlated = np.square(steps).mean() < pixels[..., :3].var((0, 1)).mean()
    is_flat = (~steps.any(2)).mean() > MOST_FLAT
    return bool(pixels[..., 3].min() == 255 and is_correlated and not is_flat)


def _header(path: str) -> _Header | None:
    """Read the header of an 8-bit image, or return None. A TIFF counts as a measurement."""
    if path.lower().endswith(tiff.SUFFIXES):
        return None
    try:
        with pillow.opened(path) as file:
            if file.mode not in EIGHT_BITS or ";16" in str(file.tile[:1]):
                return None
            turned = pillow.orientation(file) in (5, 6, 7, 8)
            width, height = file.size
            side = min(file.size)
            natural = side >= SMALL or (side >= SMALLEST and _is_natural(file))
            size = (width, height) if turned else (height, width)
            return _Header(size, file.mode[0] == "L", natural)
    except Exception:  # Reading it will name the fault.
        return None


@dataclass(frozen=True)
class HeaderSummary:
    """The sizes and colours of up to 200 of a folder's images.

    Attributes:
        common: The images' height and width, if all have the same.
        side: The median of their shorter sides.
        grey: Whether none is in colour.
        natural: Whether most are large, or else have a photograph's continuous tones.
        captions: The folder's files of captions, which have not been read.
    """

    common: tuple[int, int] | None
    side: int
    grey: bool
    natural: bool
    captions: tuple[str, ...] = ()

    @property
    def photographs(self) -> bool:
        """Whether the images seem to be photographs.

        Grey ones of one size are not, being as likely to come from an instrument.
        """
        return self.natural and not (self.grey and self.common)


def summarise_headers(source: Any) -> HeaderSummary | None:
    """Summarise a folder that holds mostly 8-bit images. Return None for any other source."""
    if not (isinstance(source, str | os.PathLike) and os.path.isdir(source)) or source in BUILT_IN:
        return None
    if formats.is_file(Path(source)):
        return None
    listing = folder.scan(Path(source), captioned=True)
    some = listing.paths[:: math.ceil(len(listing.paths) / MOST_HEADERS)]
    headers = [header for path in some if (header := _header(path))]
    if 2 * len(headers) <= len(some):
        return None
    sizes = Counter(header.size for header in headers)
    return HeaderSummary(
        common=next(iter(sizes)) if len(sizes) == 1 else None,
        side=median_low(min(header.size) for header in headers),
        grey=all(header.grey for header in headers),
        natural=2 * sum(header.natural for header in headers) > len(headers),
        captions=listing.captions,
    )


@dataclass(frozen=True)
class Framing:
    """The rule by which a photograph is cropped and resized.

    Attributes:
        size: The height and width of the result, which shows as much of the centre as fits.
        whole: Whether to keep the whole photograph instead. `size` is then the range within which
            its shorter side is brought.
        others: Further heights and widths. Each photograph gets the size nearest to it in shape.
    """

    size: tuple[int, int]
    grey: bool = False
    whole: bool = False
    others: tuple[tuple[int, int], ...] = ()

    def __call__(self, image: Image.Image) -> tuple[Image.Image, bool]:
        """Return the resized image, and whether it had to be enlarged."""
        width, height = image.size
        box: tuple[float, float, float, float]
        if self.whole:
            scale = float(np.clip(min(image.size), *self.size)) / min(image.size)
            size, box = (round(scale * width), round(scale * height)), (0.0, 0.0, width, height)
        else:
            sizes = (each[::-1] for each in (self.size, *self.others))
            size = min(sizes, key=lambda each: abs(math.log(each[0] * height / each[1] / width)))
            scale = max(size[0] / width, size[1] / height)
            left, top = max(0, width - size[0] / scale) // 2, max(0, height - size[1] / scale) // 2
            right, bottom = left + size[0] / scale, top + size[1] / scale
            box = left, top, min(right, width), min(bottom, height)
        return image.resize(size, Image.Resampling.BILINEAR, box), scale > 1


def read_8_bit(path: str, grey: bool, side: int | None = None) -> tuple[Image.Image, list[str]]:
    """Read an image as 8-bit grey or RGB, with notices of what that changed.

    With `side`, a JPEG may be decoded at a fraction of its size, if its sides stay that long.
    """
    decoded = replace(images.read_image(Path(path), side), bands=False)  # A TIFF's alpha goes too.
    picture = Picture.of(images.settle_alpha(decoded, keep=False), path).converted(grey)
    return Image.fromarray(picture.colours), list(picture.changes)


def _try_decode(path: str, framing: Framing) -> tuple[np.ndarray, list[str]] | InputError:
    """Return a resized photograph with its notices, or the error if it cannot be read."""
    try:
        image, changes = read_8_bit(path, framing.grey, 2 * max(framing.size))
    except InputError as error:
        return error
    image, enlarged = framing(image)
    return np.asarray(image), changes + [ENLARGED] * enlarged


def _decode(paths: list[str], framing: Framing, track: Track, notes: Notes) -> Iterator[np.ndarray]:
    """Yield the resized photographs, and list the "damaged" and the "changes" in `notes`."""

    one = partial(_try_decode, framing=framing)
    notes |= {"damaged": [], "changes": defaultdict(list)}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:  # Decoders release the GIL.
        batches = (list(pool.map(one, paths[at : at + 64])) for at in range(0, len(paths), 64))
        for row, result in enumerate(chain.from_iterable(track(batches, len(paths)))):
            if isinstance(result, InputError):
                notes["damaged"].append(row)
                if len(notes["damaged"]) > max(1, MOST_DAMAGED * len(paths)):
                    raise InputError(f"Too many files are damaged to skip them. {result}")
                continue
            for change in result[1]:
                notes["changes"][change].append(row)
            yield result[0]


def read_photographs(source: Path, framing: Framing, track: Track, classes: bool = True) -> Items:
    """Read the photographs under `source` as 8-bit items, labelled by their subfolders.

    The result is cached, and is decoded again only when a file's name, size or time has changed.

    Args:
        classes: Whether a few files that lie beside the subfolders are skipped, such as a cover,
            so that the others have classes.
    """
    listing = found = folder.scan(source, captioned=True)
    if classes:
        few = len(found.strays) <= max(1, MOST_STRAY * len(found.paths))
        listing = found.without_strays() if few else found.with_stray_notice()
    paths = listing.warn().paths

    def stamp(path: str) -> tuple[str, int, int]:
        status = os.stat(path) if os.path.exists(path) else os.lstat(path)  # A link may dangle.
        return os.path.abspath(path), status.st_size, status.st_mtime_ns

    def still_damaged(notes: Notes) -> bool:
        """Check that skipped files still fail, as a disk or permission fault may have passed."""
        return all(isinstance(_try_decode(paths[r], framing), InputError) for r in notes["damaged"])

    key = "photographs", repr(framing), [*map(stamp, paths)]
    arrays, notes = cached(key, partial(_decode, paths, framing, track), still_damaged)
    notices = [*report_changes(notes["changes"], paths)]
    if damaged := [paths[row] for row in notes["damaged"]]:
        notices.append(
            f"Skipped {len(damaged):,} image(s) that cannot be read: {some_of(damaged)}."
        )
    kept = np.delete(np.arange(len(paths)), notes["damaged"])
    labels = None if listing.labels is None else listing.labels[kept]
    names_kept = [paths[row] for row in kept]
    about = labels, names_kept, listing.skipped, tuple(notices)
    used = set(names_kept)
    left_out = tuple(row for row, path in enumerate(found.paths) if path not in used)
    return Items(arrays, str(source), *about, damaged=left_out)
