"""Each column's marginal distribution, and the encoding of its values for the diffusion.

An ordered column with distribution function F becomes a standard normal z, by the randomised
quantile transform (Dunn and Smyth 1996, "Randomized quantile residuals"):

    low, high = F(x - width / 2), F(x + width / 2)
    z = Phi^-1(low + u (high - low)),    u ~ Uniform(0, 1)
    x = F^-1(Phi(z)), rounded to the column's step

Phi is the normal distribution function. A point mass fills an interval of z, so it decodes exactly.
A column of categories, or of few values, becomes one or two digits, which the codec makes one-hot.

In the methods, `values`, `uniform` and each digit have one entry for each row: (N,).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from undiffuse.files.columns import clock
from undiffuse.files.columns.column import ORDERED
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.week import Week
from undiffuse.files.gaps.suspects import lone_values
from undiffuse.kinds.table.histogram import TAIL, histogram, monthly_histogram
from undiffuse.kinds.table.tally import Tally

FEW_VALUES = 20  # An ordered column with at most this many values, seen often, is discrete.
ONE_DIGIT = 100  # More categories take two digits, so that a row's width grows as their root.
CROWDED = 0.25  # A column has peaks if one value holds more than this share of its rows.
MOST_PEAKS = 19  # With the state for "no peak", their digit has at most 20 states.
SPIKES = 512  # About the most point masses in a distribution function.
SNAPPED = 0.05  # The greatest share of a list's rows that may move to a nearby, shared value.
SEVERAL_SHARED, LONG_TAIL = 5, 0.1  # A list of so many has a tail at this share of its range.
MOST_APART = 3  # At each end of a column's range.


def apart(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A mask of the sorted distinct `values` that lie far from the rest, as 9999-12-31 does.

    One that repeats, which few of the rest do, need only be as far as their range is wide.
    """
    far = np.zeros(len(values), bool)
    for outer in range(MOST_APART):
        inner = values[outer : len(values) - outer]
        for value in lone_values(inner):
            far |= values <= value if value < inner[len(inner) // 2] else values >= value
    rest = np.flatnonzero(~far)
    if len(rest) > FEW_VALUES:
        span = values[rest[-2]] - values[rest[1]]
        for end, neighbour in (rest[:2], rest[:-3:-1]):
            repeats = counts[end] >= 5 * np.median(counts)
            far[end] = repeats and abs(values[end] - values[neighbour]) > span
    return far


def is_complete(tally: Tally) -> bool:
    """Whether the values that were seen are taken as all that there are."""
    return tally.lone_share < 0.02 and len(tally) <= SPIKES


def is_list(tally: Tally, most: int) -> bool:
    """Whether a column of numbers or dates is learned as a list of at most `most` values."""
    few = len(tally) <= max(2, min(FEW_VALUES, tally.people.sum() / 10))
    short = few or (is_complete(tally) and len(tally) <= most)
    return (short and tally.rare_share <= SNAPPED and not _has_tail(tally)) or _is_flag(tally)


def _has_tail(tally: Tally) -> bool:
    """Whether enough people have rare values well past the shared ones, which a list would cut."""
    shared = tally.values[tally.shared]
    if len(shared) < SEVERAL_SHARED:
        return False
    past = np.abs(tally.values - tally.values.clip(shared[0], shared[-1]))
    enough = tally.people[past > 0].sum() >= max(TAIL, tally.fewest)
    return bool(enough and np.median(past[past > 0]) > LONG_TAIL * np.ptp(shared))


def _is_flag(tally: Tally) -> bool:
    """Whether the values are 0 and 1, which say nothing of anyone by being stored."""
    return bool(np.isin(tally.values, (0, 1)).all())


def without_rare_outliers(tally: Tally) -> Tally:
    """Drop the far-off values of a few people, which even a rounded range would give away."""
    return tally.without(apart(tally.values, tally.people) & ~tally.shared)


def can_be_smoothed(tally: Tally) -> bool:
    """Whether enough people have these values for a density to be fitted to them."""
    return len(tally) > 1 and tally.people_in() >= tally.fewest


def _spikes(tally: Tally) -> np.ndarray:
    """Mark the values that become point masses."""
    least = 1 if is_complete(tally) else max(5, tally.people.sum() / 5000)
    if len(tally) > SPIKES:
        least = max(least, np.sort(tally.people)[-SPIKES])
    return tally.shared & (tally.people >= least) & tally.heaped()


@dataclass(frozen=True)
class Ordered:
    """The distribution of numbers or dates: a piecewise linear F with F(`values`) = `shares`.

    A spike (point mass) is listed twice, with F before and after its jump. Values are `phase` plus
    multiples of `step`, or continuous if that is 0.
    """

    values: list[float]
    shares: list[float]
    step: float
    monthly: bool = False  # Dates at the turn of a month: only those that were seen come back.
    phase: float = 0.0
    week: Week = field(default_factory=Week)  # F is linear on the clock of these open times.

    @staticmethod
    def fit(tally: Tally) -> Ordered:
        """Fit F as point masses at the heaped values, and a histogram of the others."""
        column, form = tally.column, tally.column.form
        monthly = isinstance(form, DateForm) and clock.monthly(tally.values + form.offset)
        is_spike, edges, below = _spikes(tally), np.zeros(0), np.zeros(0)
        rest = tally.without(is_spike)
        if monthly and (tally.rare_share > SNAPPED or tally.shared.sum() < 2):
            spikes, rows = monthly_histogram(tally)
        elif (monthly or not can_be_smoothed(rest)) and tally.shared.sum() > 1:
            spikes, rows = tally.snapped()
        elif can_be_smoothed(rest):
            spikes, rows = tally.values[is_spike], tally.rows[is_spike]
            edges, below = histogram(rest)
        else:
            spikes, rows, (edges, below) = np.zeros(0), np.zeros(0), histogram(tally)
        points = np.concatenate([spikes, spikes, edges])
        stacked = np.append(0, rows.cumsum())
        heights = np.concatenate([stacked[:-1], stacked[1:], stacked[spikes.searchsorted(edges)]])
        week = form.week if isinstance(form, DateForm) else Week()
        if len(edges):
            heights = heights + np.interp(week.elapsed(points), week.elapsed(edges), below)
        order = np.lexsort([heights, points])
        shares = np.maximum.accumulate(heights[order]) / heights.max()
        values = points[order].tolist()
        return Ordered(values, shares.tolist(), column.step, monthly, column.phase, week)

    @cached_property
    def width(self) -> float:
        """The width of a value's bin: the step, or a negligible one for continuous values."""
        if self.step:
            return self.step
        span = self.values[-1] - self.values[0]
        magnitude = max(map(abs, self.values))
        return 1e-10 * max(span, 1e-3 * magnitude)  # The second keeps it above rounding errors.

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        return self.week.elapsed(np.array(self.values)), np.array(self.shares)

    def interval(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F at the lower and upper edge of each value's bin."""
        points, shares = self._knots
        half_width = 0.5 * self.width
        low = np.interp(self.week.elapsed(values - half_width), points, shares)
        high = np.interp(self.week.elapsed(values + half_width), points, shares)
        return low, high

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """z = Phi^-1(low + u (high - low)). A missing value gets a random draw, Phi^-1(u)."""
        low, high = self.interval(values)
        quantiles = np.where(np.isnan(values), uniform, low + (high - low) * uniform)
        return ndtri(quantiles.clip(1e-8, 1 - 1e-8))  # Keeps |z| under 5.7.

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that the column can hold."""
        if self.monthly:
            return Discrete(self.values, self.shares).rounded(values)
        if not self.step:
            return values
        multiples = np.round((values - self.phase) / self.step) * self.step + self.phase
        # Rounding removes the product's error, and adding 0.0 turns -0.0 into 0.0.
        return self.week.opened(multiples.round(8) + 0.0)

    def quantile(self, shares: np.ndarray) -> np.ndarray:
        """F^-1, rounded."""
        return self.rounded(self.week.dates(np.interp(shares, *self._knots[::-1])))

    def decode(self, normal: np.ndarray) -> np.ndarray:
        """x = F^-1(Phi(z)), rounded."""
        return self.quantile(ndtr(normal))

    def log_probability(self, values: np.ndarray, rows: int) -> np.ndarray:
        """The log-probability of each value's bin, or the log-density if continuous.

            P(x) = (rows (high - low) + cauchy(x) width) / (rows + 1)

        `rows` is the size of the training set. One more row's weight goes to unseen values, by a
        Cauchy density whose quartiles are the ends of the range. Off the step, only that counts.
        """
        low, high = self.interval(values)
        half_range = (self.values[-1] - self.values[0]) / 2
        standardised = (values - self.values[0]) / half_range - 1
        unseen = math.log(self.width / (math.pi * half_range)) - 2 * np.log(
            np.hypot(1, standardised)
        )
        on_step = np.abs(self.rounded(values) - values) <= 1e-3 * self.width
        expected_rows = np.where(on_step, rows * (high - low), 0)
        with np.errstate(divide="ignore"):
            log_mass = np.logaddexp(np.log(expected_rows), unseen) - math.log(rows + 1)
        return log_mass if self.step else log_mass - math.log(self.width)


@dataclass(frozen=True)
class Discrete:
    """A categorical distribution over sorted `values`, with the probabilities `shares`.

    A value is encoded as its index. Above `ONE_DIGIT` values, that is split into two digits:
    index = first * base + second, with base = ceil(sqrt(number of values)).
    """

    values: list[float]
    shares: list[float]

    @staticmethod
    def fit(tally: Tally) -> Discrete:
        """List a column's categories, or its shared numbers with the rare ones at the nearest."""
        whole = tally.column.kind not in ORDERED or _is_flag(tally)
        if not (len(tally) if whole else tally.shared.any()):
            return Discrete([0.0], [1.0])
        values, rows = (tally.values, tally.rows) if whole else tally.snapped()
        return Discrete(values.tolist(), (rows / rows.sum()).tolist())

    @property
    def bases(self) -> list[int]:
        """The number of states of each digit. A constant needs no digit."""
        count = len(self.values)
        if count == 1:
            return []
        if count <= ONE_DIGIT:
            return [count]
        base = math.isqrt(count - 1) + 1
        return [math.ceil(count / base), base]

    def places(self, values: np.ndarray) -> np.ndarray:
        """Each value's index, or -1 if it is missing or unseen."""
        places = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.where(np.array(self.values)[places] == values, places, -1)

    def digits(self, places: np.ndarray) -> list[np.ndarray]:
        """Split indices into digits, one array for each of `bases`."""
        return list(np.unravel_index(places, self.bases)) if self.bases else []

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> list[np.ndarray]:
        """The digits of each value. A missing or unseen value gets a random draw."""
        places = self.places(values)
        drawn = np.cumsum(self.shares)[:-1].searchsorted(uniform)
        return self.digits(np.where(places < 0, drawn, places))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """The nearest of the known values."""
        known = np.array(self.values)
        midpoints = (known[1:] + known[:-1]) / 2
        return known[midpoints.searchsorted(values)]

    def decode(self, digits: list[np.ndarray], count: int) -> np.ndarray:
        """The values of `count` rows, from their digits. An index past the last wraps around."""
        places = np.ravel_multi_index(digits, self.bases) if digits else np.zeros(count, int)
        return np.array(self.values)[places % len(self.values)]

    def digit_shares(self) -> list[np.ndarray]:
        """The marginal distribution of each digit: (base,)."""
        digits = self.digits(np.arange(len(self.values)))
        return [
            np.bincount(digit, weights=self.shares, minlength=base)
            for digit, base in zip(digits, self.bases, strict=True)
        ]

    def log_probability(self, values: np.ndarray, rows: int) -> np.ndarray:
        """log P(x) = sum of log P(digit), as if the digits were independent.

        An unseen value counts as a hundredth of one of the training `rows`.
        """
        places = self.places(values)
        pairs = zip(self.digit_shares(), self.digits(places.clip(0)), strict=True)
        seen = sum(np.log(shares[digit]) for shares, digit in pairs)
        unseen = -math.log(100 * rows)
        return np.where(places < 0, unseen, seen)


@dataclass(frozen=True)
class Peaks:
    """An ordered column's most frequent or far-off `values` and their probabilities, as one digit.

    State i stands for `values[i]`, and one last state for any other value. `far` are those of
    `values` that lie far from the rest of the column, so that nothing exists in between.
    """

    values: list[float]
    shares: list[float]
    far: list[float] = field(default_factory=list)

    @property
    def states(self) -> np.ndarray:
        """The probability of each state: (len(values) + 1,)."""
        return np.append(self.shares, 1 - sum(self.shares))

    def digit(self, values: np.ndarray) -> np.ndarray:
        """The state of each value."""
        is_peak = values[:, None] == self.values
        fallback = np.ones((len(values), 1), bool)
        return np.append(is_peak, fallback, axis=1).argmax(1)

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """The state of each value. A missing value gets a random draw."""
        drawn = np.cumsum(self.shares).searchsorted(uniform)
        return np.where(np.isnan(values), drawn, self.digit(values))

    def decode(self, digit: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The peak that each digit names, or in the last state the row's value from `others`."""
        peaks = np.append(self.values, 0)[digit]  # The 0 only pads for the last state.
        return np.where(digit < len(self.values), peaks, others)


def with_peaks(tally: Tally, ranked: np.ndarray, most: int) -> tuple[Ordered, Peaks]:
    """Fit a column whose far-off values, and then those of the indices `ranked`, become peaks."""
    far = np.flatnonzero(apart(tally.values, tally.people) & tally.shared)
    ranked = ranked[tally.shared[ranked] & ~np.isin(ranked, far)]
    peaks = np.append(far, ranked)[: min(most, len(tally) - 2)]
    while not can_be_smoothed(rest := tally.without(peaks)):
        peaks = peaks[:-1]
    peaks = np.sort(peaks)
    values, shares = tally.values[peaks].tolist(), tally.rows[peaks] / tally.rows.sum()
    return Ordered.fit(rest), Peaks(values, shares.tolist(), tally.values[far].tolist())


def fit(tally: Tally) -> tuple[Ordered | Discrete, Peaks]:
    """Fit a column's distribution without its peaks, and the peaks, if any.

    Left in, peaks would squeeze all other values into slivers of the normal. They also tend to have
    a special meaning, such as 0 for "none", which is learned much sooner as a category.
    """
    if tally.column.kind not in ORDERED or is_list(tally, 0):
        return Discrete.fit(tally), Peaks([], [])
    if not can_be_smoothed(tally := without_rare_outliers(tally)):
        return Discrete.fit(tally), Peaks([], [])
    total, commonest = tally.people.sum(), np.argsort(-tally.people, kind="stable")
    # A peak has 10 people, and 1% of those who lack the commonest value.
    least = max(10, (total - tally.people.max()) / 100)
    crowded = tally.rows.max() > CROWDED * tally.rows.sum()
    return with_peaks(tally, commonest[crowded & (tally.people[commonest] >= least)], MOST_PEAKS)
