"""Learn the weekdays and hours at which dates occur, such as business days or office hours.

Dates are taken as a Poisson process whose rate is a step function of the time of the week. The
integral of that rate is a clock which stands still at closed times. A distribution that is
interpolated on that clock has the data's weekdays and hours, and a distance that is counted on it
leads from one open time to another.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from undiffuse.files.columns import clock
from undiffuse.files.columns.clock import DAY, MONDAY, WEEK

SHORTEST_SLOT = 900  # Seconds. Opening hours are learned to the quarter of an hour.
PENALTY = 6.0  # The log-likelihood that one more step of the rate must gain. Heuristic.
FEWEST = 5  # A part of the week with fewer dates is closed, so that no rate reveals one date.


def _step_function(counts: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a rate that is constant in blocks, and return it with its penalised log-likelihood.

    The blocks are optimal, by dynamic programming (Scargle et al. 2013, arXiv:1207.5578).
    """
    events, time = np.append(0, counts.cumsum()), np.append(0, exposure.cumsum())
    best, first = np.zeros(len(events)), np.zeros(len(events), int)
    for stop in range(1, len(events)):
        count, span = events[stop] - events[:stop], time[stop] - time[:stop]
        scores = best[:stop] + xlogy(count, count / span) - PENALTY
        best[stop], first[stop] = scores.max(), scores.argmax()
    rates, stop = np.zeros(len(counts)), len(counts)
    while stop:
        start = first[stop]
        count = events[stop] - events[start]
        rates[start:stop] = count * (count >= FEWEST) / (time[stop] - time[start])
        stop = start
    return rates, float(best[-1])


def _hours(counts: np.ndarray) -> np.ndarray:
    """Return each time slot's share of its weekday, from counts of shape (7, slots).

    Similar weekdays share a profile: the two most similar groups are merged for as long as that
    raises the penalised likelihood.
    """
    fits: dict[tuple[int, ...], tuple[np.ndarray, float]] = {}

    def fit(days: tuple[int, ...]) -> tuple[np.ndarray, float]:
        if days not in fits:
            own = counts[list(days)].sum(0)
            fits[days] = _step_function(own, np.full(len(own), max(own.sum(), 1)))
        return fits[days]

    groups: list[tuple[int, ...]] = [(day,) for day in range(7)]
    while len(groups) > 1:
        pairs = [(a, b) for place, a in enumerate(groups) for b in groups[:place]]
        gain, a, b = max((fit(a + b)[1] - fit(a)[1] - fit(b)[1], a, b) for a, b in pairs)
        if gain < 0:
            break
        groups = [a + b, *(group for group in groups if group not in (a, b))]
    shares = np.zeros(counts.shape)
    for group in groups:
        shares[list(group)] = fit(group)[0] / (fit(group)[0].sum() or 1)
    return shares


@dataclass(frozen=True)
class Week:
    """The rate at which a column's dates occur over the week. Without `starts` it is constant.

    Attributes:
        starts: The seconds after Monday's midnight at which the rate changes, from 0.
        rates: The rate from each start on, relative to the highest. It is 0 at closed times.
        step: The column's resolution, in seconds. It divides a day.
        phase: The seconds by which local times lie after multiples of the step.
        ahead: The seconds by which local time is ahead of the column's values.
        region: The time zone of local time. If it is given, it replaces `ahead`.
    """

    starts: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    step: float = DAY
    phase: float = 0.0
    ahead: float = 0.0
    region: str = ""

    @staticmethod
    def fit(values: np.ndarray, counts: np.ndarray, step: float, ahead: float, region: str) -> Week:
        """Learn the weekly pattern, if any, of sorted distinct dates that occur `counts` times."""
        slot = round(step * np.ceil(SHORTEST_SLOT / step))
        if DAY % slot or np.ptp(values) < 2 * DAY or clock.monthly(values + ahead):
            return Week()
        region = region if step <= clock.HOUR else ""  # Daylight saving breaks a longer step.
        phase = float(np.median(clock.wall_time(values, ahead, region) % step)) * (step >= 1)
        week = Week([], [], step, phase, ahead, region)
        since = week._since_monday(values)
        slots = (since % WEEK // slot).astype(int)
        table = np.bincount(slots, counts, int(WEEK // slot)).reshape(7, -1)
        days = np.arange(since.min() // DAY, since.max() // DAY + 1).astype(int)
        daily = np.ones(7)
        if len(days) >= 7:
            daily = _step_function(table.sum(1), np.bincount(days % 7))[0]
        rates = (daily[:, None] * (_hours(table) if slot < DAY else 1)).ravel()
        if not np.ptp(rates):
            return Week()
        rates = np.array([float(f"{rate:.2g}") for rate in rates / rates.max()])
        changes = np.flatnonzero(np.diff(rates, prepend=-1))
        return replace(week, starts=(changes * float(slot)).tolist(), rates=rates[changes].tolist())

    @property
    def closes(self) -> bool:
        """Whether some times of the week have no dates."""
        return 0 in self.rates

    def even(self) -> Week:
        """Return a copy with the same open times, all at one rate."""
        return replace(self, starts=self.starts or [0], rates=[*map(np.sign, self.rates or [1.0])])

    @cached_property
    def _integral(self) -> tuple[np.ndarray, np.ndarray]:
        edges = np.array([*self.starts, WEEK])
        return edges, np.append(0, (np.diff(edges) * self.rates).cumsum())

    def _since_monday(self, values: np.ndarray) -> np.ndarray:
        """Return the seconds since a Monday, with each date in the middle of its own step."""
        return (
            clock.wall_time(values, self.ahead, self.region) - MONDAY - self.phase + self.step / 2
        )

    def elapsed(self, values: np.ndarray) -> np.ndarray:
        """Integrate the rate up to each date."""
        if not self.starts:
            return values
        finite, (edges, totals) = np.isfinite(values), self._integral
        within = np.where(finite, values, 0).clip(*clock.RANGE)
        weeks, rest = np.divmod(self._since_monday(within), WEEK)
        return np.where(finite, weeks * totals[-1] + np.interp(rest, edges, totals), values)

    def dates(self, elapsed: np.ndarray) -> np.ndarray:
        """Invert `elapsed`. Each result is an open time on the column's step."""
        if not self.starts:
            return elapsed
        edges, totals = self._integral
        weeks, rest = np.divmod(np.nan_to_num(elapsed) + 1e-3 * min(self.step, 1), totals[-1])
        block = np.searchsorted(totals, rest, "right") - 1
        rest = edges[block] + (rest - totals[block]) / np.array(self.rates)[block]
        wall = MONDAY + weeks * WEEK + rest // self.step * self.step + self.phase
        wall = np.where(np.isnan(elapsed), np.nan, wall.clip(*clock.RANGE))
        return clock.universal(wall, self.region) if self.region else wall - self.ahead

    def next_open(self, values: np.ndarray) -> np.ndarray:
        """Move each date at a closed time to the next open one."""
        if not self.closes:
            return values
        rest = self._since_monday(np.nan_to_num(values).clip(*clock.RANGE)) % WEEK
        closed = np.array(self.rates)[np.searchsorted(self.starts, rest, "right") - 1] == 0
        return np.where(closed, self.dates(self.elapsed(values)), values)
