"""Items as the user has them."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.gaps import Gap


@dataclass(frozen=True)
class Items:
    """The user's items, in their own type and units.

    Attributes:
        arrays: One array whose first axis counts items, or a list of arrays of any sizes.
        origin: What a message calls their source.
        labels: Each item's class.
        names: Each item's file.
        skipped: The files of a folder that were not read.
        notices: What reading changed or doubts, for the user to hear.
        gaps: What marks values as missing, besides NaN. `arrays` holds numbers there all the same.
        alpha: Whether the last channel is opacity.
        damaged: Where the files stood, among all, that could not be read and were left out.
    """

    arrays: np.ndarray | list[np.ndarray]
    origin: str
    labels: np.ndarray | None = None
    names: list[str] | None = None
    skipped: int = 0
    notices: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = field(default=(), kw_only=True)
    alpha: bool = field(default=False, kw_only=True)
    damaged: tuple[int, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if (isinstance(self.arrays, np.ndarray) and self.arrays.ndim == 0) or not len(self):
            raise InputError(f"{self.origin} holds no items: the first axis must count them.")
        first = self.arrays[0]
        if (dtype := np.asarray(first).dtype).kind not in "buif":
            raise InputError(f"{self.origin} holds {dtype} values, but real numbers are needed.")
        if first.size == 0:
            raise InputError(f"The items of {self.origin} are empty: their shape is {first.shape}.")
        if self.labels is not None and self.labels.shape != (len(self),):
            raise InputError(
                f"`labels` must give one label for each of the {len(self)} items of "
                f"{self.origin}, but has shape {self.labels.shape}."
            )

    def __len__(self) -> int:
        return len(self.arrays)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.arrays[index]

    def name(self, index: int) -> str:
        """What a message calls an item."""
        return self.names[index] if self.names else f"item {index} of {self.origin}"

    def stems(self) -> list[str]:
        """A file name for each item: its own within its folder if that is unique, or its number."""
        stems = [
            str(Path(name).relative_to(self.origin).with_suffix("")) for name in self.names or ()
        ]
        return stems if len(set(stems)) == len(self) else [f"{i:06}" for i in range(len(self))]

    @property
    def alike(self) -> bool:
        """Whether all have one shape."""
        return not isinstance(self.arrays, list) or len({a.shape for a in self.arrays}) == 1

    def take(self, rows: range) -> np.ndarray:
        """Consecutive items of one shape, as a batch."""
        return np.asarray(self.arrays[rows.start : rows.stop])

    def find_gaps(self, rows: range) -> np.ndarray:
        """True at each NaN, masked value and marker of `take(rows)`."""
        batch = self.take(rows)
        found = np.isnan(batch)
        for gap in self.gaps:
            found |= gap.find(rows.start, batch)
        return found

    def refuse_gaps(self) -> None:
        """Refuse NaN, infinity, masked values and markers."""
        for start, chunk in self.chunks():
            self.refuse_gaps_in(start, chunk)

    def refuse_gaps_in(self, start: int, chunk: np.ndarray) -> None:
        """The same, for one of `chunks`."""
        for gap in self.gaps:
            self.refuse(gap.find(start, chunk), start, gap)
        if chunk.dtype.kind == "f":
            self.refuse(~np.isfinite(chunk), start, "NaN or infinity")

    def refuse_marked(self) -> None:
        """Refuse `gaps`, before the values are used in a way that loses track of them."""
        if self.gaps:
            self.refuse_gaps()

    def refuse(self, found: np.ndarray, start: int, cause: object) -> None:
        """Name the first item in which anything is `found`, of a batch that begins at `start`."""
        if found.any():
            index = start + int(np.argmax(found.reshape(len(found), -1).any(1)))
            raise InputError(f"There is {cause} in {self.name(index)}: mend or drop it.")

    @cached_property
    def _checksum(self) -> int:
        total = 0
        for _, chunk in self.chunks():
            total = zlib.crc32(np.ascontiguousarray(chunk).data, total)
        return total

    def digest(self) -> dict[str, str]:
        """Checksums that tell these items and labels from any others."""
        labels = b"" if self.labels is None else self.labels.astype(str).tobytes()
        shape = f"{len(self)} x {self.arrays[0].shape}"
        return {
            "the data": f"{shape} {self._checksum:08x}",
            "the labels": f"{zlib.crc32(labels):08x}",
        }

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """All items, a few megabytes at a time, each batch with the index of its first item."""
        if isinstance(self.arrays, list):
            yield from ((index, array[None]) for index, array in enumerate(self.arrays))
            return
        step = max(1, 2**21 // self.arrays[0].size)
        yield from ((i, self.arrays[i : i + step]) for i in range(0, len(self), step))
