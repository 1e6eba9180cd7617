"""The interface of an array format: what its reader returns and what its writer is given."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays.stacks import Stack
from undiffuse.files.gaps.declared import Marker
from undiffuse.files.geometry import ChannelAxis
from undiffuse.files.metadata.arrangement import Index
from undiffuse.files.metadata.record import Metadata

# A file's arrays by name, each read on demand. A file of one array names it "".
Arrays = Mapping[str, Any]


def chosen_name(arrays: Arrays, key: str | None, path: Path) -> str:
    """Return `key`, or by default the name of the only array, or only multi-axis array."""
    if key is None:
        names = [name for name in arrays if len(arrays) == 1 or arrays[name].ndim > 1]
        key = names[0] if len(names) == 1 else None
    if key is None or key not in arrays:
        if "" in arrays:
            raise InputError(f"{path} holds a single array: leave `key` out.")
        raise InputError(f"Choose an array of {path} with `key`: it has {list(arrays)}.")
    return key


@dataclass(frozen=True)
class Decoded:
    """An array that was read from a file, with the file's notes on it.

    A reader that has nothing to add may return a plain array instead.

    Attributes:
        markers: The fill values by which the file marks missing values.
        changes: A notice for each thing that was changed or dropped, with {} for the file's name.
        picture: Whether the values are grey or RGB pixels, with or without alpha.
        alpha: Whether the last channel is opacity.
        bands: Whether the alpha channel may be a measurement, and so is kept by default.
        lone: Whether the file is a single image, and the first axis was added to count it.
        profile: The image's ICC colour profile, if it has one.
    """

    values: Any
    markers: tuple[Marker, ...] = ()
    changes: tuple[str, ...] = ()
    picture: bool = False
    alpha: bool = False
    bands: bool = False
    lone: bool = False
    profile: bytes | None = None

    @property
    def ndim(self) -> int:
        return self.values.ndim


@dataclass(frozen=True)
class Contents:
    """The items that a writer is given. They come in batches, so that memory stays constant.

    Attributes:
        batches: The items, in batches of shape (B, *shape).
        count: The number of items in all batches together.
        black: The value that a preview shows as black: one, or one for each channel.
        white: The value that a preview shows as white, in the same form.
        stems: A file name for each item, if the items have names.
        alpha: Whether an item is H x W x 2 or H x W x 4, and its last channel opacity.
        metadata: The items' axes, coordinates and attributes, without an axis for the draws.
        draws: How many consecutive results belong to one item. `count` includes them all.
        draw_axis: Whether a .npy has an axis for the draws, even without metadata.
        files: For a folder of stacks, each file's name in it and its own metadata.
        ending: The file ending to use in an output folder, if the items came from TIFFs.
        lone: Whether a single image is written without an axis that counts it, where it can be.
        profiles: The ICC colour profile of each item that has one, by the item's number.
    """

    batches: Iterable[np.ndarray]
    count: int
    shape: tuple[int, ...]
    dtype: str
    channel_axis: ChannelAxis
    black: Sequence[float]
    white: Sequence[float]
    stems: list[str] | None = None
    alpha: bool = False
    metadata: Metadata | None = None
    draws: int | None = None
    draw_axis: bool = False
    files: tuple[tuple[str, Metadata], ...] = ()
    ending: str | None = None
    lone: bool = False
    profiles: Mapping[int, bytes | None] = field(default_factory=dict)

    def __iter__(self) -> Iterator[np.ndarray]:
        for batch in self.batches:
            batch = batch.astype(self.dtype, copy=False)
            yield self.metadata.clip_to_valid(batch) if self.metadata else batch

    def full_metadata(self) -> Metadata:
        """Return the output's metadata, draws included. Plain items get default axes."""
        count = self.count // (self.draws or 1)
        metadata = self.metadata or Metadata.plain(count, self.shape, self.channel_axis)
        return metadata.with_draws(self.draws)

    def boxes(self) -> Iterator[tuple[Index, np.ndarray]]:
        """Yield the batches as blocks of the whole output array, each after its index.

        The array has the axes of `full_metadata`.
        """
        arrangement, row = self.full_metadata().arrangement, 0
        for batch in self:
            start = row
            for count, index in arrangement.runs(range(row, row + len(batch))):
                yield index, arrangement.to_source(batch[row - start : row - start + count], index)
                row += count
        if row != arrangement.count:
            raise ValueError(f"{row} items came, and the metadata is of {arrangement.count}.")

    @property
    def values(self) -> int:
        """The number of values in all items."""
        return self.count * math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of all items in bytes."""
        return self.values * np.dtype(self.dtype).itemsize

    @property
    def is_colour(self) -> bool:
        """Whether an item is H x W x 3."""
        return len(self.shape) == 3 and self.shape[-1] == 3 and self.channel_axis == 3


@dataclass(frozen=True)
class Format:
    """A file format of arrays: its endings, and the functions that read and write it.

    Attributes:
        endings: The endings of its file names, in lower case.
        read: Yields the file's arrays once, while the file is open.
        write: Writes a file, or is None for a format that is only read.
        check: Raises an InputError for contents that the format cannot hold, before any sampling.
        size: Estimates the file's size in bytes.
        stack: Opens the array that a key names, with its axes, in a format that can name them.
        holds: Tells whether a directory is such a file, for formats like Zarr.
        member: Replaces `stack` for a file in a folder, where files may link to each other's
            images. It returns None for a file that only continues another's image.
        has_labels: Whether a file may hold its items' labels as a further array.
    """

    endings: tuple[str, ...]
    read: Callable[[Path], Iterator[Arrays]]
    write: Callable[[Path, Contents], None] | None = None
    check: Callable[[Contents], None] = lambda contents: None
    size: Callable[[Contents], int] = lambda contents: contents.nbytes
    stack: Callable[[Path, str | None], Stack | None] | None = None
    holds: Callable[[Path], bool] | None = None
    member: Callable[[Path, str | None], Stack | None] | None = None
    has_labels: bool = False
