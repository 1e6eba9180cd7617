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

from undiffuse.files.columns.week import Week

ONE_DIGIT = 100  # More categories take two digits, so that a row's width grows as their root.


@dataclass(frozen=True)
class Ordered:
    """The distribution of numbers or dates: a piecewise linear F with F(`values`) = `shares`.

    A spike (point mass) is listed twice, with F before and after its jump. Values are `phase` plus
    multiples of `step`, or continuous if that is 0.
    """

    values: list[float]
    shares: list[float]
    step: float
    # Dates fall on one day of the month, and only those in `values` come back.
    monthly: bool = False
    phase: float = 0.0
    week: Week = field(default_factory=Week)  # F is linear on the clock of these open times.

    @cached_property
    def width(self) -> float:
        """The width of a value's bin: the step, or a negligible one for continuous values."""
        if self.step:
            return self.step
        span = self.values[-1] - self.values[0]
        magnitude = max(map(abs, self.values))
        # The second term keeps it above rounding errors.
        return 1e-10 * max(span, 1e-3 * magnitude)

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        return self.week.elapsed(np.array(self.values)), np.array(self.shares)

    def interval(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return F at the lower and the upper edge of each value's bin."""
        points, shares = self._knots
        half_width = 0.5 * self.width
        low = np.interp(self.week.elapsed(values - half_width), points, shares)
        high = np.interp(self.week.elapsed(values + half_width), points, shares)
        return low, high

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Encode values as z = Phi^-1(low + u (high - low)). A missing one gets Phi^-1(u)."""
        low, high = self.interval(values)
        quantiles = np.where(np.isnan(values), uniform, low + (high - low) * uniform)
        return ndtri(quantiles.clip(1e-8, 1 - 1e-8))  # Keeps |z| under 5.7.

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Round to the nearest values that the column can hold."""
        if self.monthly:
            return Discrete(self.values, self.shares).rounded(values)
        if not self.step:
            return values
        multiples = np.round((values - self.phase) / self.step) * self.step + self.phase
        # Rounding removes the product's error, and adding 0.0 turns -0.0 into 0.0.
        return self.week.next_open(multiples.round(8) + 0.0)

    def quantile(self, shares: np.ndarray) -> np.ndarray:
        """Return F^-1(shares), rounded to the column's step."""
        return self.rounded(self.week.dates(np.interp(shares, *self._knots[::-1])))

    def decode(self, normal: np.ndarray) -> np.ndarray:
        """Decode normals as x = F^-1(Phi(z)), rounded to the column's step."""
        return self.quantile(ndtr(normal))

    def log_probability(self, values: np.ndarray, rows: int) -> np.ndarray:
        """Return the log-probability of each value's bin, or the log-density if continuous.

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
        """Return each value's index, or -1 if it is missing or unseen."""
        places = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.where(np.array(self.values)[places] == values, places, -1)

    def digits(self, places: np.ndarray) -> list[np.ndarray]:
        """Split indices into digits, one array for each of `bases`."""
        return list(np.unravel_index(places, self.bases)) if self.bases else []

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> list[np.ndarray]:
        """Return the digits of each value. A missing or unseen value gets a random draw."""
        places = self.places(values)
        drawn = np.cumsum(self.shares)[:-1].searchsorted(uniform)
        return self.digits(np.where(places < 0, drawn, places))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Round to the nearest known value."""
        known = np.array(self.values)
        midpoints = (known[1:] + known[:-1]) / 2
        return known[midpoints.searchsorted(values)]

    def decode(self, digits: list[np.ndarray], count: int) -> np.ndarray:
        """Return the values of `count` rows, from their digits.

        An index past the last wraps around.
        """
        places = np.ravel_multi_index(digits, self.bases) if digits else np.zeros(count, int)
        return np.array(self.values)[places % len(self.values)]

    def digit_shares(self) -> list[np.ndarray]:
        """Return the marginal distribution of each digit: (base,)."""
        digits = self.digits(np.arange(len(self.values)))
        return [
            np.bincount(digit, weights=self.shares, minlength=base)
            for digit, base in zip(digits, self.bases, strict=True)
        ]

    def log_probability(self, values: np.ndarray, rows: int) -> np.ndarray:
        """Return log P(x) = sum of log P(digit), as if the digits were independent.

        An unseen value counts as a hundredth of one of the training `rows`.
        """
        places = self.places(values)
        pairs = zip(self.digit_shares(), self.digits(places.clip(0)), strict=True)
        seen = sum(np.log(shares[digit]) for shares, digit in pairs)
        unseen = -math.log(100 * rows)
        return np.where(places < 0, unseen, seen)


@dataclass(frozen=True)
class Peaks:
    """The frequent or far-off `values` of an ordered column and their shares, as one digit.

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
        """Return the state of each value."""
        is_peak = values[:, None] == self.values
        fallback = np.ones((len(values), 1), bool)
        return np.append(is_peak, fallback, axis=1).argmax(1)

    def encode(self, values: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Return the state of each value. A missing value gets a random draw."""
        drawn = np.cumsum(self.shares).searchsorted(uniform)
        return np.where(np.isnan(values), drawn, self.digit(values))

    def decode(self, digit: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the peak that each digit names, or for the last state the value in `others`."""
        peaks = np.append(self.values, 0)[digit]  # The 0 only pads for the last state.
        return np.where(digit < len(self.values), peaks, others)
