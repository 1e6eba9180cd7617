"""What is asked of rows: cells that are fixed, and cells that must lie in a range or a set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from undiffuse.files.columns.column import Column

FREE = -1


@dataclass(frozen=True)
class Choice:
    """The values that a cell may have: sorted closed intervals, which lie apart, and the gap.

    `text` is how the user said it.
    """

    text: str
    intervals: tuple[tuple[float, float], ...]
    missing: bool = False

    def admits(self, values: np.ndarray) -> np.ndarray:
        lows, highs = np.array([(-np.inf, np.nan), *self.intervals]).T
        inside = values <= highs[np.searchsorted(lows, values, "right") - 1]
        return inside | (self.missing & np.isnan(values))

    def __and__(self, other: Choice) -> Choice:
        both = ((max(a, c), min(b, d)) for a, b in self.intervals for c, d in other.intervals)
        intervals = tuple(sorted((low, high) for low, high in both if low <= high))
        return Choice(f"{self.text} and {other.text}", intervals, self.missing and other.missing)

    def on_steps(self, column: Column) -> Iterator[tuple[float, float]]:
        """The intervals, each from the first to the last value in it that the column can hold."""
        for ends in np.array(self.intervals):
            if column.step:
                near = np.round((ends - column.phase) / column.step)
                near = (near * column.step + column.phase).round(8)
                ends = near + column.step * np.array([near[0] < ends[0], -1 * (near[1] > ends[1])])
            if ends[0] <= ends[1] + column.step / 2:
                yield ends[0], ends[1]


@dataclass(frozen=True)
class Request:
    """What is asked of each cell of some wide rows. The arrays are (B, columns).

    Attributes:
        values: Those of the cells that are `fixed`. NaN is a gap.
        chosen: The index of each cell's choice among `choices`, or FREE.
        whole: Whether no other cell is to be empty, unless a rule demands it.
    """

    values: np.ndarray
    fixed: np.ndarray
    chosen: np.ndarray
    choices: Sequence[Choice] = ()
    whole: bool = False

    @staticmethod
    def of(values: np.ndarray, fixed: np.ndarray, whole: bool = False) -> Request:
        """With no choices."""
        return Request(values, fixed, np.full(values.shape, FREE, np.int32), (), whole)

    @staticmethod
    def nothing(count: int, columns: int) -> Request:
        """For rows that may be any."""
        return Request.of(np.full((count, columns), np.nan), np.zeros((count, columns), bool))

    @property
    def asks(self) -> bool:
        """Whether anything is asked."""
        return self.whole or bool(self.choices) or bool(self.fixed.any())

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Request:
        arrays = {name: getattr(self, name)[rows] for name in ("values", "fixed", "chosen")}
        return replace(self, **arrays)

    def each_choice(self) -> Iterator[tuple[int, Choice, np.ndarray]]:
        """Each with its column, and a mask of the rows that have it."""
        for place in np.flatnonzero((self.chosen != FREE).any(0)).tolist():
            for index in np.unique(self.chosen[:, place]):
                if index != FREE:
                    yield place, self.choices[index], self.chosen[:, place] == index

    def unmet(self, values: np.ndarray) -> np.ndarray:
        """Which rows have a cell that its choice does not admit."""
        unmet = np.zeros(len(values), bool)
        for place, choice, rows in self.each_choice():
            unmet[rows] |= ~choice.admits(values[rows, place])
        return unmet
