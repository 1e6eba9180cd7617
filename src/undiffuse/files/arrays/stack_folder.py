"""A folder in which each file holds many items, or one with named axes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from undiffuse.files.arrays import folder
from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.stacks import AxisOptions, Stack, to_items
from undiffuse.files.items import Items

PROBED_FILES = 64  # Files that are opened before a folder is taken to hold only plain pictures.
MOST_CHANNELS = 4  # So few pages, in every one of a folder's plain TIFFs, are channels.


def is_data_set(stacks: list[Stack], options: AxisOptions) -> bool:
    """Whether these files of a folder are stacks. Otherwise each file is one plain item."""
    if options.axes or any(stack.declared for stack in stacks):
        return True
    depths = {next((a.size for a in stack.axes if a.role == "Z"), 1) for stack in stacks}
    if depths == {options.channels}:
        return False
    deep = max(depths) > MOST_CHANNELS or len(depths) > 1 or options.stated_rank == 3
    return deep and max(depths) > 1 and (options.axis == "auto" or options.rank is not None)


def read(path: Path, listing: folder.Listing, stacks: list[Stack], options: AxisOptions) -> Items:
    """Each item has its file's label. A last block could then be one class, so none is ordered."""
    items = to_items(stacks, options, str(path))
    if listing.labels is None:
        return replace(items, skipped=listing.skipped)
    classes = dict(zip(map(Path, listing.paths), listing.labels, strict=True))
    counts = [metadata.arrangement.count for _, metadata in items.files]
    labels = np.repeat([classes[Path(name)] for name, _ in items.files], counts)
    return replace(items, labels=labels, skipped=listing.skipped, ordered=False)


class _Stream:
    """Hands out the items of batches, so many at a time."""

    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self.batches, self._rest = iter(batches), np.empty(0)

    def take(self, count: int) -> Iterator[np.ndarray]:
        while count:
            batch = self._rest if len(self._rest) else next(self.batches)
            batch, self._rest = batch[:count], batch[count:]
            count -= len(batch)
            yield batch


def each_file(contents: Contents) -> Iterator[tuple[str, Contents]]:
    """The name and the contents of each of `contents.files`. They must be written in turn."""
    stream = _Stream(contents.batches)
    for name, metadata in contents.files:
        count, shape = (
            metadata.arrangement.count * (contents.draws or 1),
            metadata.arrangement.item_shape,
        )
        own = replace(contents, count=count, shape=shape, metadata=metadata, files=(), stems=None)
        yield name, replace(own, batches=stream.take(count))
    next(stream.batches, None)  # What makes the batches may have something left to do.


def size(contents: Contents) -> int:
    values = sum(math.prod(metadata.arrangement.shape) for _, metadata in contents.files)
    return values * (contents.draws or 1) * np.dtype(contents.dtype).itemsize
