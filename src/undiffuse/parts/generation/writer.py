"""Handing samples to the user: as one object, as a stream of batches, or in a file."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.limits import MOST_HELD


class Writer:
    """Turns decoded batches into NumPy arrays or a .npy file. The batches can be used only once.

    A kind of data with another form overrides `stream`, `join` or `write`.

    Args:
        batches: The decoded samples, which are drawn as they are iterated over.
        count: How many samples there are in all.
        item_shape: The shape of one sample, as the user gets it.
        dtype: The name of the samples' type, or None if they are a table of several types.
        draws: How many consecutive samples share a condition, if they get an axis of their own.

    Attributes:
        shape: The shape of all samples together.
        frames: A function that returns the samples from noise to data, (frames, count, ...), for
            the kinds of data that can show that.
    """

    frames: Callable[[], np.ndarray] | None = None

    def __init__(
        self,
        batches: Iterable[np.ndarray],
        count: int,
        item_shape: tuple[int, ...],
        dtype: str | None,
        draws: int | None = None,
    ) -> None:
        self.batches, self.count, self.item_shape = batches, count, item_shape
        self.dtype, self.draws = dtype, draws
        self.shape = (count // draws, draws, *item_shape) if draws else (count, *item_shape)

    def stream(self) -> Iterator[Any]:
        """Return the samples in the user's form, a batch at a time."""
        return iter(self.batches)

    def join(self, parts: Iterator[Any]) -> Any:
        """Join the batches of `stream` into one object."""
        return np.concatenate(list(parts)).reshape(self.shape)

    def write(self, path: Path) -> None:
        """Write the samples to a file, a batch at a time."""
        if path.suffix.lower() != ".npy":
            raise InputError(f"This model writes NumPy's files: end {path} in .npy.")
        assert self.dtype
        contents = Contents(self.stream(), self.count, self.item_shape, self.dtype, None, [0], [1])
        formats.write(path, contents)

    def require_room(self) -> None:
        """Raise an InputError if the samples are too many to hold in memory at once."""
        if math.prod(self.shape) > MOST_HELD:
            raise InputError(
                f"{self.count:,} samples are too many to return: the limit is {MOST_HELD:,} values "
                "in all. The command line writes them to a file a batch at a time."
            )

    def result(self) -> Any:
        """Return all samples as one object."""
        self.require_room()
        return self.join(self.stream())
