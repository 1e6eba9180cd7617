"""A folder of stacks, in which each file holds many items, or one with named axes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from undiffuse.files.arrays import folder
from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.stacks import AxisOptions, Stack, to_items
from undiffuse.files.items import Items

PROBED_FILES = 64  # How many files are opened to tell stacks from plain images.
MOST_CHANNELS = 4  # The most pages that are read as channels, if every TIFF has the same count.


def is_data_set(stacks: list[Stack], options: AxisOptions) -> bool:
    """Return whether these files of a folder are stacks, and not one plain item each."""
    if options.axes or any(stack.declared for stack in stacks):
        return True
    depths = {next((a.size for a in stack.axes if a.role == "Z"), 1) for stack in stacks}
    if depths == {options.channels}:
        return False
    deep = max(depths) > MOST_CHANNELS or len(depths) > 1 or options.stated_rank == 3
    return deep and max(depths) > 1 and (options.axis == "auto" or options.rank is not None)


def read(path: Path, listing: folder.Listing, stacks: list[Stack], options: AxisOptions) -> Items:
    """Read the items of a folder's stacks, each with its file's label.

    Labelled items are not marked as ordered, since a held-out last block could be a single class.
    """
    items = to_items(stacks, options, str(path))
    if listing.labels is None:
        return replace(items, skipped=listing.skipped)
    classes = dict(zip(map(Path, listing.paths), listing.labels, strict=True))
    counts = [metadata.arrangement.count for _, metadata in items.files]
    labels = np.repeat([classes[Path(name)] for name, _ in items.files], counts)
    return replace(items, labels=labels, skipped=listing.skipped, ordered=False)


class _Stream:
    """A stream of batches from which any number of items can be taken at a time."""

    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self.batches, self._rest = iter(batches), np.empty(0)

    def take(self, count: int) -> Iterator[np.ndarray]:
        while count:
            batch = self._rest if len(self._rest) else next(self.batches)
            batch, self._rest = batch[:count], batch[count:]
            count -= len(batch)
            yield batch


def each_file(contents: Contents) -> Iterator[tuple[str, Contents]]:
    """Yield the name and the contents of each output file. Write each before taking the next."""
    stream = _Stream(contents.batches)
    for name, metadata in contents.files:
        count, shape = (
            metadata.arrangement.count * (contents.draws or 1),
            metadata.arrangement.item_shape,
        )
        own = replace(contents, count=count, shape=shape, metadata=metadata, files=(), stems=None)
        yield name, replace(own, batches=stream.take(count))
    next(stream.batches, None)  # Let the generator of the batches finish its work.


def size(contents: Contents) -> int:
    """Return the bytes that all of the folder's values take."""
    values = sum(math.prod(metadata.arrangement.shape) for _, metadata in contents.files)
    return values * (contents.draws or 1) * np.dtype(contents.dtype).itemsize
