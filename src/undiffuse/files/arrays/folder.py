"""A folder with a file for each item."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import images, tiff
from undiffuse.files.arrays.base import Contents, Decoded
from undiffuse.files.gaps import Marked
from undiffuse.files.items import Items
from undiffuse.files.output import naming_damage
from undiffuse.files.spool import spool

BLOCK = 4096  # The least room that a file takes on most disks.
STACKS = (".nc", ".nc4", ".nii", ".nii.gz")  # The endings of files that are no pictures.
MADE_COLOUR = "Grey was made colour in {}, as other images are in colour."

Prepare = Callable[[Decoded, str], Decoded]  # Of a batch of one item, and its file's name.


def _files(folder: Path) -> list[str]:
    """As text: a Path for each of a million files would take a gigabyte."""
    walk = os.walk(folder, followlinks=True)
    files = [os.path.join(parent, name) for parent, _, names in walk for name in names]
    return sorted(files, key=lambda name: name.replace(os.sep, "\0"))


def _read_file(path: Path) -> Decoded:
    if path.suffix.lower() != ".npy":
        return images.read_image(path)
    with naming_damage(path):
        return Decoded(np.load(path))


class _Reader:
    """Reads the files at `paths`, and keeps by item what each says besides its values."""

    def __init__(self, paths: list[str], prepare: Prepare, keep_alpha: bool) -> None:
        self._paths, self._keep_alpha = paths, keep_alpha
        self._pictures: set[int] = set()
        self._with_alpha: set[int] = set()
        self.changes: defaultdict[str, list[int]] = defaultdict(list)
        self.markers: defaultdict[Marked, set[int]] = defaultdict(set)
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
        for row, path in enumerate(self._paths):
            item = _read_file(Path(path))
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
        """Where pictures differ in their channels, grey joins colour, and a TIFF's alpha goes."""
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


def changes_made(changes: Mapping[str, list[int]], paths: list[str]) -> Iterator[str]:
    """A notice for each change, given the rows of `paths` that it was made to."""
    for change, rows in changes.items():
        first = paths[rows[0]]
        yield change.format(f"{len(rows):,} images, such as {first}" if rows[1:] else first)


class Listing(NamedTuple):
    """The files of a folder's items, their classes if they have any, and a count of the rest."""

    paths: list[str]
    labels: np.ndarray | None
    skipped: int


def listing(folder: Path) -> Listing:
    """Every image under `folder`; or if they are no fewer, its other stacks; or else every .npy.

    If all lie in subfolders, two or more, those are the labels.
    """
    files, prefix = _files(folder), len(os.path.join(folder, ""))
    visible = [name for name in files if os.sep + "." not in name[prefix - 1 :]]
    paths = [name for name in visible if name.lower().endswith(images.SUFFIXES)]
    stacks = [name for name in visible if name.lower().endswith(STACKS)]
    paths = stacks if len(stacks) >= len(paths) else paths
    paths = paths or [name for name in visible if name.lower().endswith(".npy")]
    if not paths:
        endings = ", ".join(images.SUFFIXES + STACKS)
        raise InputError(f"{folder} holds no images: looked for {endings} and .npy.")
    relative = (name[prefix:] for name in paths)
    classes = np.array([name.partition(os.sep)[0] for name in relative if os.sep in name])
    labelled = len(classes) == len(paths) and (classes != classes[0]).any()
    return Listing(paths, classes if labelled else None, len(files) - len(paths))


def read(folder: Path, found: Listing, prepare: Prepare, keep_alpha: bool) -> Items:
    """An item for each file. `prepare` sees each as it is decoded, so large ones never pile up."""
    paths, labels, skipped = found
    reader = _Reader(paths, prepare, keep_alpha)
    return Items(
        reader.arrays,
        str(folder),
        labels,
        paths,
        skipped,
        tuple(changes_made(reader.changes, paths)),
        gaps=tuple(replace(marker, rows=rows) for marker, rows in reader.markers.items()),
    )


def size(contents: Contents) -> int:
    """About how many bytes the files take. A PNG is taken to pack its pixels to a half."""
    packed = contents.nbytes // 2 if images.fits_png(contents) else contents.nbytes
    return max(packed, contents.count * BLOCK)


def write(folder: Path, contents: Contents) -> None:
    """A file for each item: a TIFF for a TIFF, a PNG where that loses nothing, or else a .npy."""

    def save_tiff(path: Path, item: np.ndarray) -> None:
        tiff.write(
            path, replace(contents, batches=[item[None]], count=1, shape=item.shape, lone=True)
        )

    ending, save = (".png", images.write_png) if images.fits_png(contents) else (".npy", np.save)
    if contents.ending in tiff.SUFFIXES:
        ending, save = contents.ending, save_tiff
    stems = contents.stems or (f"{number:06}" for number in range(contents.count))
    for stem, item in zip(stems, chain.from_iterable(contents), strict=True):
        (folder / stem).parent.mkdir(parents=True, exist_ok=True)
        save(folder / f"{stem}{ending}", item)
