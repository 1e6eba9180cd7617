"""Reading 8-bit images at their full size, with their transparency and colour profiles."""

import os
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from undiffuse.errors import InputError
from undiffuse.files.arrays import folder, icc, images
from undiffuse.files.arrays.base import Decoded
from undiffuse.files.arrays.changes import CONVERTED, FLATTENED, report_changes
from undiffuse.files.arrays.transparency import over_white
from undiffuse.files.items import Items
from undiffuse.files.sources import as_array


@dataclass(frozen=True)
class Picture:
    """One 8-bit image.

    Attributes:
        colours: Grey, as H x W, or RGB, as H x W x 3.
        alpha: The opacity, H x W, if any pixel is not opaque.
        profile: The ICC profile of `colours`. Without one they are sRGB.
        changes: A notice for each thing that reading changed, with {} for the file's name.
    """

    colours: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None
    changes: tuple[str, ...] = ()

    @classmethod
    def of(cls, decoded: Decoded, name: str) -> "Picture":
        """Bring a decoded image to 8 bits. `name` is what a message calls it."""
        values, changes, alpha = decoded.values, decoded.changes, None
        if values.dtype.kind not in "bu" or not (decoded.alpha or values.shape[2:] in ((), (3,))):
            raise InputError(
                f"{name} is no photograph: it is {values.dtype}, of shape {values.shape}."
            )
        if values.dtype != np.uint8:
            white = 1 if values.dtype == bool else np.iinfo(values.dtype).max
            values = (values * (255 / white)).round().astype(np.uint8)
            changes += (CONVERTED,)
        if decoded.alpha:
            alpha = values[..., -1] if values[..., -1].min() < 255 else None
            values = values[..., 0] if values.shape[2] == 2 else values[..., :3]
        return cls(values, alpha, decoded.profile, changes)

    @property
    def mode(self) -> str:
        """Pillow's name for the colours."""
        return "L" if self.colours.ndim == 2 else "RGB"

    @property
    def values(self) -> np.ndarray:
        """The colours, with any alpha as a last channel."""
        return self.colours if self.alpha is None else np.dstack([self.colours, self.alpha])

    def in_srgb(self) -> "Picture":
        """Return the image converted to sRGB, so that it needs no profile."""
        if self.profile is None:
            return self
        converted = icc.in_srgb(Image.fromarray(self.colours), self.profile)
        return replace(self, colours=np.asarray(converted.convert(self.mode)), profile=None)

    def converted(self, grey: bool) -> "Picture":
        """Return the image in grey or in RGB. Its profile is kept only if it still applies."""
        mode = "L" if grey else "RGB"
        if mode == self.mode:
            return self if icc.describes(self.profile, mode) else replace(self, profile=None)
        colours = np.asarray(Image.fromarray(self.in_srgb().colours).convert(mode))
        return Picture(colours, self.alpha, None, tuple(dict.fromkeys([*self.changes, CONVERTED])))

    def with_alpha(self) -> "Picture":
        """Return the image with an alpha channel, which is opaque if it had none."""
        opaque = np.full(self.colours.shape[:2], 255, np.uint8)
        return replace(self, alpha=opaque) if self.alpha is None else self

    def flattened(self) -> "Picture":
        """Return the image composited over white."""
        if self.alpha is None:
            return self
        return Picture(over_white(self.values), None, self.profile, (*self.changes, FLATTENED))


@dataclass(frozen=True)
class Album:
    """The images of one source.

    Attributes:
        origin: The images' folder, or what a message calls a source that is no file.
        paths: Each picture's file, if they come from one file or one folder.
    """

    pictures: list[Picture]
    origin: str
    paths: list[str] | None = None

    def warn_of_changes(self) -> None:
        """Warn of what reading changed."""
        rows: defaultdict[str, list[int]] = defaultdict(list)
        for row, picture in enumerate(self.pictures):
            for change in picture.changes:
                rows[change].append(row)
        for notice in report_changes(rows, self.paths or [self.origin] * len(self.pictures)):
            warnings.warn(notice, stacklevel=2)

    def items(self) -> Items:
        """Return the images' colours as `Items`, without their alpha."""
        return Items([picture.colours for picture in self.pictures], self.origin, names=self.paths)


def is_picture_source(source: Any) -> bool:
    """Return whether `source` is the path of an image file or of a folder."""
    named = isinstance(source, str | os.PathLike)
    return named and (os.path.isdir(source) or str(source).lower().endswith(images.SUFFIXES))


def _pictures_in_array(source: Any, grey: bool, name: str) -> list[Picture]:
    array, axes = as_array(source, name), 3 if grey else 4
    array = array[None] if array.ndim == axes - 1 else array
    shaped = array.ndim == axes and array.shape[3:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not shaped or not array.size:
        raise InputError(
            f"{name} must hold pictures of 8 bits, as H x W{'' if grey else ' x 3'}, but is "
            f"{array.dtype}, of shape {array.shape}."
        )
    return [Picture.of(Decoded(each, alpha=each.shape[2:] == (4,)), name) for each in array]


def read_album(source: Any, grey: bool, name: str) -> Album:
    """Read a file, a folder, one of Pillow's images, an array, or a list of those.

    Args:
        grey: Whether the pictures are made grey, rather than RGB.
        name: What a message calls `source`.
    """
    if isinstance(source, Image.Image):
        picture = Picture.of(images.decode_opened(source), name)
        return Album([picture.converted(grey)], name)
    if is_picture_source(source):
        place, many = Path(source), os.path.isdir(source)
        paths = folder.scan(place).warn().paths if many else [str(source)]
        each = (Picture.of(images.read_image(Path(p)), p) for p in paths)
        pictures = [picture.converted(grey) for picture in each]
        return Album(pictures, str(place if many else place.parent), paths)
    if isinstance(source, list) and source and not isinstance(source[0], list):
        albums = (read_album(part, grey, name) for part in source)
        return Album([picture for album in albums for picture in album.pictures], name)
    return Album(_pictures_in_array(source, grey, name), name)


def read_whole(source: Any, grey: bool, name: str) -> Items:
    """Read images at their full size as `Items`, converted to sRGB and composited over white."""
    if isinstance(source, Items):
        return source
    album = read_album(source, grey, name)
    album = replace(album, pictures=[picture.in_srgb().flattened() for picture in album.pictures])
    album.warn_of_changes()
    return album.items()
