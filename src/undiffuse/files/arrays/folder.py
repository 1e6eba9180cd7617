"""Reading and writing a folder that has one image or .npy file for each item."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import images, pillow, tiff
from undiffuse.files.arrays.base import Contents, Decoded
from undiffuse.files.arrays.changes import MADE_COLOUR, report_changes
from undiffuse.files.captions import caption_files
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.disk.spool import spool
from undiffuse.files.disk.walk import some_of, walk
from undiffuse.files.gaps.declared import Marker
from undiffuse.files.items import Items

BLOCK = 4096  # The least room that a file takes on most disks.
STACKS = (".nc", ".nc4", ".nii", ".nii.gz")  # The endings of files that hold stacks, not images.

# Transforms a batch of one item, given its file's name.
Prepare = Callable[[Decoded, str], Decoded]


def _read_file(path: Path) -> Decoded:
    if path.suffix.lower() != ".npy":
        return images.read_image(path)
    with naming_damage(path):
        return Decoded(np.load(path))


class _Reader:
    """The decoded files of a folder, with each one's changes, fill values and ICC profile."""

    def __init__(self, paths: list[str], prepare: Prepare, keep_alpha: bool) -> None:
        self._paths, self._keep_alpha = paths, keep_alpha
        self._pictures: set[int] = set()
        self._with_alpha: set[int] = set()
        self.changes: defaultdict[str, list[int]] = defaultdict(list)
        self.markers: defaultdict[Marker, set[int]] = defaultdict(set)
        self.profiles: dict[int, bytes] = {}
        self.arrays = spool(self._decoded(prepare))
        if isinstance(self.arrays, list):
            self._refuse_mixed_depths()
            self._join_colours()

    def _noted(self, row: int, batch: Decoded) -> np.ndarray:
        for change in batch.changes:
            self.changes[change].append(row)
        for marker in batch.markers:
            self.markers[marker].add(row)
        return batch.values[0]

    def _decoded(self, prepare: Prepare) -> Iterator[np.ndarray]:
        distinct: dict[bytes, bytes] = {}  # A camera gives each of its files the same profile.
        for row, path in enumerate(self._paths):
            item = _read_file(Path(path))
            if item.profile:
                self.profiles[row] = distinct.setdefault(item.profile, item.profile)
            batch = prepare(replace(item, values=item.values[None]), path)
            if batch.picture:
                (self._with_alpha if batch.alpha else self._pictures).add(row)
            yield self._noted(row, batch)

    def _refuse_mixed_depths(self) -> None:
        first = self.arrays[0]
        for path, image in zip(self._paths, self.arrays, strict=True):
            if image.dtype != first.dtype:
                raise InputError(
                    f"{path} is {image.dtype} but {self._paths[0]} is {first.dtype}, so their "
                    "units differ: convert them to one depth."
                )

    def _join_colours(self) -> None:
        """Give mixed images the same channels: grey becomes RGB, and TIFFs lose their alpha."""
        channels = {math.prod(image.shape[2:]) for image in self.arrays}
        if len(channels) > 1 and len(self._pictures | self._with_alpha) == len(self.arrays):
            rows = range(len(self.arrays))
            self.arrays = spool(self._joined(row, max(channels) > 2) for row in rows)

    def _joined(self, row: int, colour: bool) -> np.ndarray:
        batch = Decoded(self.arrays[row][None], picture=True, alpha=row in self._with_alpha)
        image = self._noted(row, images.settle_alpha(batch, self._keep_alpha))
        if not colour or math.prod(image.shape[2:]) > 2:
            return image
        self.changes[MADE_COLOUR].append(row)
        return np.atleast_3d(image)[..., [0, 0, 0, 1] if self._keep_alpha else [0, 0, 0]]


class Listing(NamedTuple):
    """The files of a folder's items, and what else the folder holds.

    Attributes:
        subfolders: The name of the top subfolder that each file lies in, or "" if it lies in none.
        skipped: How many files and folders were left out.
        notices: Sentences that name what was left out, and why.
        captions: The files that hold the images' captions.
    """

    paths: list[str]
    subfolders: np.ndarray
    skipped: int
    notices: tuple[str, ...]
    captions: tuple[str, ...] = ()

    @property
    def _has_classes(self) -> bool:
        return len(set(self.subfolders) - {""}) > 1

    @property
    def strays(self) -> list[str]:
        """The files that lie beside two or more subfolders, and so have no class label."""
        rows = np.flatnonzero(self.subfolders == "")
        return [self.paths[row] for row in rows] if self._has_classes else []

    @property
    def labels(self) -> np.ndarray | None:
        """Each file's subfolder as its class, or None without two subfolders or with strays."""
        return self.subfolders if self._has_classes and not self.strays else None

    def without_strays(self) -> "Listing":
        """Return a listing without the files that have no class, so the rest keep theirs."""
        strays, kept = self.strays, np.flatnonzero(self.subfolders != "")
        if not strays:
            return self
        notice = f"Skipped, as they lie outside the classes' subfolders: {some_of(strays)}."
        paths, skipped = [self.paths[row] for row in kept], self.skipped + len(strays)
        notices = (*self.notices, notice)
        return Listing(paths, self.subfolders[kept], skipped, notices, self.captions)

    def with_stray_notice(self) -> "Listing":
        """Return the listing with a notice of any files that keep it from having classes."""
        if not (strays := self.strays):
            return self
        notice = f"The subfolders are not classes, as these lie beside them: {some_of(strays)}."
        return self._replace(notices=(*self.notices, notice))

    def warn(self) -> "Listing":
        """Issue the notices as warnings, before any work is done, and return the listing."""
        for notice in self.notices:
            warnings.warn(notice, stacklevel=2)
        return self


def _by_ending(names: list[str]) -> list[str]:
    """Summarise files by their endings, the commonest first, so that each ending is named."""
    groups = defaultdict(list)
    for name in names:
        groups[os.path.splitext(name)[1].lower()].append(name)
    return [
        ", ".join(group) if len(group) <= 3 else f"{len(group):,} files like {group[0]}"
        for group in sorted(groups.values(), key=len, reverse=True)
    ]


def scan(folder: Path, captioned: bool = False) -> Listing:
    """List the data files under `folder`, at any depth.

    They are its images, or its NetCDF and NIfTI files if those are at least as many. A folder with
    neither gives its .npy files. With `captioned`, the files of captions are listed too.
    """
    (files, skipped), prefix = walk(folder), len(os.path.join(folder, ""))

    def ending_in(endings: tuple[str, ...]) -> list[str]:
        return [name for name in files if name.lower().endswith(endings)]

    paths = max(ending_in(STACKS), ending_in(images.SUFFIXES), key=len) or ending_in((".npy",))
    pillow.require_plugin(paths)
    others = sorted(set(files).difference(paths))
    captions = caption_files(paths, others) if captioned else []
    others = sorted(set(others).difference(captions))
    named = {why: [path[prefix:] or "." for path in each] for why, each in skipped.items()}
    named["files of other types"] = _by_ending([path[prefix:] for path in others])
    notices = [f"Skipped in {folder}, as {why}: {some_of(n)}." for why, n in named.items() if n]
    if not paths:
        wanted = f"pictures that Pillow reads, {', '.join(STACKS)} and .npy"
        raise InputError(" ".join([f"{folder} holds no images: looked for {wanted}.", *notices]))
    parts = (path[prefix:].partition(os.sep) for path in paths)
    subfolders = np.array([first if separator else "" for first, separator, _ in parts])
    left_out = len(others) + sum(map(len, skipped.values()))
    return Listing(paths, subfolders, left_out, (*notices,), (*captions,))


def listing(folder: Path) -> Listing:
    """List a folder as `scan` does, and warn of what is skipped or keeps it from having classes."""
    return scan(folder).with_stray_notice().warn()


def read(folder: Path, found: Listing, prepare: Prepare, keep_alpha: bool) -> Items:
    """Read one item from each listed file.

    `prepare` transforms each item as soon as it is decoded, so that large images never pile up.
    """
    paths = found.paths
    reader = _Reader(paths, prepare, keep_alpha)
    return Items(
        reader.arrays,
        str(folder),
        found.labels,
        paths,
        found.skipped,
        report_changes(reader.changes, paths),
        gaps=tuple(replace(marker, rows=rows) for marker, rows in reader.markers.items()),
        profiles=reader.profiles,
    )


def size(contents: Contents) -> int:
    """Estimate the bytes of the folder's files, assuming that PNG halves an image's size."""
    packed = contents.nbytes // 2 if images.fits_png(contents) else contents.nbytes
    return max(packed, contents.count * BLOCK)


def _ending(contents: Contents) -> str:
    """Choose TIFF if the items came from TIFFs, PNG if that is lossless, or else .npy."""
    if contents.ending in tiff.SUFFIXES:
        return contents.ending
    return ".png" if images.fits_png(contents) else ".npy"


def file_names(contents: Contents) -> Iterator[str]:
    """Yield the name of each item's file within the folder."""
    stems = contents.stems or (f"{number:06}" for number in range(contents.count))
    ending = _ending(contents)
    return (stem + ending for stem in stems)


def write(folder: Path, contents: Contents) -> None:
    """Write a file for each item."""
    items = chain.from_iterable(contents)
    for row, (name, item) in enumerate(zip(file_names(contents), items, strict=True)):
        path, profile = folder / name, contents.profiles.get(row)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in tiff.SUFFIXES:
            one = replace(contents, batches=[item[None]], count=1, shape=item.shape, lone=True)
            tiff.write(path, replace(one, profiles={0: profile}))
        elif path.suffix == ".png":
            images.write_png(path, item, profile)
        else:
            np.save(path, item)
