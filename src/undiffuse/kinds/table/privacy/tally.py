"""Count a column's values in people, and find round numbers to store in place of rare ones."""

from __future__ import annotations

import copy
import math
from functools import cached_property

import numpy as np
from scipy.special import pdtrc

from undiffuse.files.columns.column import Column
from undiffuse.kinds.table.privacy.people import People

# The number of distinct values on each side from which a value's expected count is estimated.
NEIGHBOURS = 8
SPIKE_CHANCE = 1e-3  # A count that is less likely than this, given its neighbours, is a spike.
COMMON_PEOPLE = 50  # The share of a value that this many people have needs no smoothing.
# The end of a range lies this many steps past its last value, which thus keeps its whole interval.
EDGE = 0.49


class Tally:
    """The distinct values of one column, counted in rows and in people. NaN is left out.

    Attributes:
        values: The distinct values, in rising order: (K,).
        rows: The number of rows with each value.
        people: The number of people with each value.
        shared: Whether enough people have each value for a model to store it.
    """

    def __init__(self, cells: np.ndarray, owners: People, column: Column) -> None:
        present = ~np.isnan(cells)
        self.column, self._owners = column, owners[present]
        self.values, self._codes, self.rows = np.unique(
            cells[present], return_inverse=True, return_counts=True
        )
        self.people = self._owners.count_sharing(self._codes, len(self.values))
        self.fewest = owners.fewest
        self.shared = self.people >= self.fewest

    def __len__(self) -> int:
        return len(self.values)

    def without(self, dropped: np.ndarray) -> Tally:
        """Return the tally without some values. `dropped` is a mask or the indices of `values`."""
        rest, kept = copy.copy(self), np.ones(len(self), bool)
        kept[dropped] = False
        vars(rest).pop("_by_value", None)
        rest.values, rest.rows = self.values[kept], self.rows[kept]
        rest.people, rest.shared = self.people[kept], self.shared[kept]
        rows = kept[self._codes]
        rest._owners, rest._codes = self._owners[rows], (kept.cumsum() - 1)[self._codes[rows]]
        return rest

    def only(self, kept: slice) -> Tally:
        """Return the tally of a slice of `values`."""
        return self.without(np.delete(np.arange(len(self)), kept))

    @cached_property
    def _by_value(self) -> tuple[People, np.ndarray]:
        return self._owners[self._codes.argsort(kind="stable")], np.append(0, self.rows.cumsum())

    def people_in(self, start: int = 0, stop: int | None = None) -> int:
        """Return the number of different people who have any of `values[start:stop]`."""
        owners, offsets = self._by_value
        return owners[offsets[start] : offsets[-1 if stop is None else stop]].count

    @property
    def rare_share(self) -> float:
        """The share of rows whose value is not `shared`."""
        return float(self.rows[~self.shared].sum() / max(1, self.rows.sum()))

    @property
    def new_value_chance(self) -> float:
        """The Good-Turing estimate of the chance that another person has a new value."""
        return float((self.people == 1).sum() / max(1, self.people.sum()))

    def merged_into_shared(self) -> tuple[np.ndarray, np.ndarray]:
        """Merge each rare value into the nearest shared one. Return those and their row counts."""
        kept = self.values[self.shared]
        nearest = np.searchsorted((kept[1:] + kept[:-1]) / 2, self.values)
        return kept, np.bincount(nearest, self.rows, len(kept))

    def spikes(self) -> np.ndarray:
        """Mark the values that more people have than a smooth density would explain."""
        index, total = np.arange(len(self)), np.append(0, self.people.cumsum())
        low, high = (np.clip(index + n, 0, len(self) - 1) for n in (-NEIGHBOURS, NEIGHBOURS))
        around = total[high + 1] - total[low] - self.people
        width = (self.values[high] - self.values[low]).clip(1e-300)
        expected = around * self.column.step / width
        return (pdtrc(self.people - 1, expected) < SPIKE_CHANCE) | (self.people >= COMMON_PEOPLE)

    def grid(self, width: float) -> float:
        """Return the column's step times the greatest power of two that fits within `width`."""
        unit = self.column.step or 1.0
        power = math.floor(math.log2(max(width, 1e-300) / unit))
        return unit * 2.0 ** (max(0, power) if self.column.step else power)

    def _round_down(self, value: float, width: float, side: int = 1) -> float:
        """Round down to a grid of about `width`, or round up if `side` is -1."""
        grid, phase = self.grid(width), self.column.phase
        return side * math.floor(side * (value - phase) / grid + 1e-6) * grid + phase

    def between(self, value: float, width: float) -> float:
        """Return a round number within about `width` of `value`, which no cell can hold."""
        return self._round_down(value + width / 2, width) + self.column.step / 2

    def roundest(self, low: float, high: float) -> float:
        """Return the roundest number between two values, or `low` if they are adjacent."""
        step = self.column.step or 1e-3 * (high - low)
        unit = 10.0 ** math.ceil(math.log10(high - low))
        while unit >= step:
            value = (math.floor(low / unit + 1e-9) + 1) * unit
            value = self._round_down(value, 0) if self.column.step else value
            if low + step / 2 < value < high - step / 2:
                return float(round(value, 9))
            unit /= 10
        return float(low if high - low < 1.5 * step else round(low + step, 9))

    def safe_value_near(self, index: int) -> float:
        """Return a value near `values[index]` that is shared or is no one's, or else NaN."""
        for near in range(index, min(len(self), index + NEIGHBOURS)):
            if self.shared[near]:
                return float(self.values[near])
            if near + 1 < len(self):
                value = self.roundest(self.values[near], self.values[near + 1])
                if value > self.values[near]:
                    return value
        return math.nan

    def _inside(self, side: int) -> float:
        """Return the value `fewest` people from the upper end, or from the lower for side -1."""
        enough = np.searchsorted(self.people[::-side].cumsum(), self.fewest)
        return float(self.values[::-side][min(int(enough), len(self) - 1)])

    def end(self, side: int, inner: float) -> float:
        """Estimate where the values beyond `inner` end, without revealing a rare extreme.

        The end of a uniform distribution lies twice as far out as its mean. That estimate is
        rounded, and is kept inside the true extreme.

        Args:
            side: 1 for the upper end, and -1 for the lower.
            inner: A point past which enough people have values.
        """
        outermost, step = -1 if side > 0 else 0, self.column.step
        extreme = float(self.values[outermost])
        if self.shared[outermost]:
            return extreme + side * EDGE * step
        tail = side * (self.values - inner) >= 0
        mean = np.average(self.values[tail], weights=self.people[tail])
        furthest = abs(extreme - inner)
        reach = min(2 * abs(mean - inner), furthest - max(step, 1e-3 * furthest))
        blur = min(reach, abs(extreme - self._inside(side))) / 2
        value = self._round_down(inner + side * reach, blur, side)
        return value + side * EDGE * step

    def span(self) -> tuple[float, float]:
        """Return the least and greatest value if they are shared, or else numbers just inside."""
        return self.end(-1, self._inside(-1)), self.end(1, self._inside(1))
