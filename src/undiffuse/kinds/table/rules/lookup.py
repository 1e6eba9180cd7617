"""The rule that one column is a function of others, as a name is of its code."""

import numpy as np
from msgspec import field

from undiffuse.files.columns.clock import DAY, HOUR, part_of, wall_time
from undiffuse.kinds.table.rules.base import Rule

PERIODIC = ("weekday", "hour")


class Lookup(Rule, frozen=True, kw_only=True, tag="lookup"):
    """The rule that the first column is `answers[i]` where its key is from `lows[i]` to `highs[i]`.

    The other columns make up the key. The data supports no other key, so a model outputs none
    unless a condition asks for it.

    Attributes:
        free: The keys that do not determine the first column, such as that of pooled categories.
        stepped: Whether the keys are ranges of a number. The nearest range then answers any value.
        levels: With several source columns, the values of each. The key numbers their combinations.
        part: If the source is a date, the one of `PARTS` that is the key, after `offset` is added.
        region: The time zone in which that part is read, if the date is in UTC.
        moves: Whether the model draws the first column, and the date is then moved to match it. A
            weekday or an hour says much that a bin of dates does not.
    """

    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)
    answers: list[float] = field(default_factory=list)
    levels: list[list[float]] = field(default_factory=list)
    free: list[float] = field(default_factory=list)
    stepped: bool = False
    part: str = ""
    region: str = ""
    offset: float = 0.0
    moves: bool = False

    @property
    def pairwise(self) -> bool:
        return not (self.part or self.levels or self.stepped)

    def keys(self, values: np.ndarray) -> np.ndarray:
        """Return each row's key, or NaN if a source cell is empty."""
        sources = values[:, self.places[1:]]
        if self.part:
            return part_of(wall_time(sources[:, 0], self.offset, self.region), self.part)
        if not self.levels:
            return sources[:, 0]
        keys = np.zeros(len(values))
        for cells, levels in zip(sources.T, self.levels, strict=True):
            index = np.where(np.isin(cells, levels), np.searchsorted(levels, cells), len(levels))
            keys = keys * (len(levels) + 1) + np.where(np.isnan(cells), np.nan, index)
        return keys

    def _nearest(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest answer, and whether the data supports its key."""
        keys, lows, highs = self.keys(values), np.array(self.lows), np.array(self.highs)
        keys = np.where(np.isin(keys, self.free), np.nan, keys)
        runs = np.searchsorted((highs[:-1] + lows[1:]) / 2, keys)
        answers = np.where(np.isnan(keys), np.nan, np.array(self.answers)[runs])
        return answers, (lows[runs] <= keys) & (keys <= highs[runs])

    def derived(self, values: np.ndarray) -> np.ndarray:
        answers, seen = self._nearest(values)
        return np.where(seen | self.stepped, answers, np.nan)

    def broken(self, values: np.ndarray) -> np.ndarray:
        answers, seen = self._nearest(values)
        return seen & (np.abs(answers - values[:, self.places[0]]) > 0)

    def unsupported(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        unseen = ~self._nearest(values)[1] & ~np.isnan(values[:, self.places]).any(1)
        unseen &= ~np.isin(values[:, self.places[1]], self.free)
        return unseen & ~fixed[:, self.places[1:]].all(1)

    def rejected(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return super().rejected(values, fixed) | (
            self.unsupported(values, fixed) & (not self.stepped)
        )

    def prepare(self, values: np.ndarray, fixed: np.ndarray) -> None:
        """Move each date to the nearest day with the drawn weekday, or to the drawn hour."""
        if not self.moves:
            return
        target, date = self.places
        matches = values[:, target, None] == self.answers
        change = np.array(self.lows)[matches.argmax(1)] - self.keys(values)
        seconds = ((change + 3) % 7 - 3) * DAY if self.part == "weekday" else change * HOUR
        values[:, date] += np.where(matches.any(1) & ~fixed[:, date], seconds, 0)

    def log_share(self, values: np.ndarray) -> np.ndarray | float:
        """Account for moved dates: each gathers the probability of one date for every key."""
        if not self.moves:
            return 0.0
        return np.log(len(self.lows)) * ~np.isnan(values[:, self.places]).any(1)
