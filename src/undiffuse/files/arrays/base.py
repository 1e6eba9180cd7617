"""What a format of arrays is."""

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

Arrays = Mapping[str, Any]  # By name, each read on demand. A file of just one calls it "".


def chosen_name(arrays: Arrays, key: str | None, path: Path) -> str:
    """Return `key`; without one, the name of the only array, or the only one with several axes."""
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
    """An array with what its file says of it. A reader that has nothing to add gives it bare.

    Attributes:
        markers: The file's fill values.
        changes: A notice for each thing that was changed or dropped, with {} for the file's name.
        picture: Whether the values are grey or RGB pixels, with or without alpha.
        alpha: Whether the last channel is opacity.
        bands: Whether that channel may as well be a measurement, and is kept unasked.
        lone: Whether the file is a single image, and the first axis was added to count it.
        profile: The picture's ICC colour profile, if it has one.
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
    """Items to be written. They come in batches, so that memory stays constant.

    Attributes:
        batches: Each of shape (B, *shape).
        count: The items in all batches together.
        black: The value that a picture shows as black: one, or one for each channel.
        white: The same for white.
        stems: A file name for each item, if the items have names.
        alpha: Whether an item is H x W x 2 or H x W x 4, and its last channel opacity.
        metadata: Of the items, without their draws.
        draws: How many results in a row belong to one item. `count` counts them all.
        draw_axis: Whether a .npy has an axis for the draws, even without metadata.
        files: For a folder of stacks, each file's name in it and its own metadata.
        ending: Of the files in a folder of single images, if the items came from TIFFs.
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
        """The metadata of all that is written, draws included. Plain items get plain axes."""
        count = self.count // (self.draws or 1)
        metadata = self.metadata or Metadata.plain(count, self.shape, self.channel_axis)
        return metadata.with_draws(self.draws)

    def boxes(self) -> Iterator[tuple[Index, np.ndarray]]:
        """The batches as boxes of the array that `described` describes, each with its place."""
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
        """How many numbers there are."""
        return self.count * math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of those numbers."""
        return self.values * np.dtype(self.dtype).itemsize

    @property
    def is_colour(self) -> bool:
        """Whether an item is H x W x 3."""
        return len(self.shape) == 3 and self.shape[-1] == 3 and self.channel_axis == 3


@dataclass(frozen=True)
class Format:
    """A file format.

    Attributes:
        endings: Of its files' names, in lower case.
        read: Yields the file's arrays once, while the file is open.
        write: Writes a file, if the format is written at all.
        check: Refuses contents that the format cannot hold, before any is made.
        size: About how many bytes the file takes.
        stack: Opens the array that a key names, with its axes, in a format that can name them.
        holds: For a format whose files are directories, whether a directory is one.
        member: As `stack`, for a file of a folder, in a format whose files may describe each
            other's images. It gives None for a file that only continues another's.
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
