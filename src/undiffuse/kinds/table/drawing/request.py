"""Represent conditions on rows: cells that are fixed, and cells limited to a range or a set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from undiffuse.files.columns.column import Column

FREE = -1


@dataclass(frozen=True)
class Choice:
    """The values that a cell may have: sorted, disjoint closed intervals, and perhaps missing.

    `text` is the condition as the user wrote it.
    """

    text: str
    intervals: tuple[tuple[float, float], ...]
    missing: bool = False

    def admits(self, values: np.ndarray) -> np.ndarray:
        """Mark the values that the choice allows."""
        lows, highs = np.array([(-np.inf, np.nan), *self.intervals]).T
        inside = values <= highs[np.searchsorted(lows, values, "right") - 1]
        return inside | (self.missing & np.isnan(values))

    def __and__(self, other: Choice) -> Choice:
        both = ((max(a, c), min(b, d)) for a, b in self.intervals for c, d in other.intervals)
        intervals = tuple(sorted((low, high) for low, high in both if low <= high))
        return Choice(f"{self.text} and {other.text}", intervals, self.missing and other.missing)

    def on_steps(self, column: Column) -> Iterator[tuple[float, float]]:
        """Yield each interval, narrowed to the first and last value that the column can hold."""
        for ends in np.array(self.intervals):
            if column.step:
                near = np.round((ends - column.phase) / column.step)
                near = (near * column.step + column.phase).round(8)
                ends = near + column.step * np.array([near[0] < ends[0], -1 * (near[1] > ends[1])])
            if ends[0] <= ends[1] + column.step / 2:
                yield ends[0], ends[1]


@dataclass(frozen=True)
class Request:
    """The conditions on each cell of some wide rows. All arrays have shape (B, columns).

    Attributes:
        values: The values of the fixed cells. NaN asks for an empty cell.
        fixed: A mask of the cells whose value is given.
        chosen: The index of each cell's choice among `choices`, or FREE.
        whole: Whether all other cells must have a value, unless a rule requires an empty one.
    """

    values: np.ndarray
    fixed: np.ndarray
    chosen: np.ndarray
    choices: Sequence[Choice] = ()
    whole: bool = False

    @staticmethod
    def of(values: np.ndarray, fixed: np.ndarray, whole: bool = False) -> Request:
        """Build a request that only fixes cells."""
        return Request(values, fixed, np.full(values.shape, FREE, np.int32), (), whole)

    @staticmethod
    def nothing(count: int, columns: int) -> Request:
        """Build a request without any condition."""
        return Request.of(np.full((count, columns), np.nan), np.zeros((count, columns), bool))

    @property
    def asks(self) -> bool:
        """Whether the request has any condition."""
        return self.whole or bool(self.choices) or bool(self.fixed.any())

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> Request:
        arrays = {name: getattr(self, name)[rows] for name in ("values", "fixed", "chosen")}
        return replace(self, **arrays)

    def each_choice(self) -> Iterator[tuple[int, Choice, np.ndarray]]:
        """Yield each choice's column, the choice, and a mask of the rows that have it."""
        for place in np.flatnonzero((self.chosen != FREE).any(0)).tolist():
            for index in np.unique(self.chosen[:, place]):
                if index != FREE:
                    yield place, self.choices[index], self.chosen[:, place] == index

    def unmet(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows that have a cell outside its range or set."""
        unmet = np.zeros(len(values), bool)
        for place, choice, rows in self.each_choice():
            unmet[rows] |= ~choice.admits(values[rows, place])
        return unmet
