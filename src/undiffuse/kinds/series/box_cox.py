"""The Box-Cox transform, for series whose seasons and noise grow with their level."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

EXPONENTS = np.linspace(1, 0, 11)
MARGIN, PER_VALUE = 1.0, 0.003  # The nats by which an exponent must win: fixed, and for each value.
# The largest share of zeros that is transformed, and `high` over the greatest value.
MOST_ZEROS, HEADROOM = 0.05, 4.0


@dataclass(frozen=True)
class BoxCox:
    """The transform of Box and Cox 1964, JRSS B 26, with the slope 1 at `middle`.

        f(y) = middle + middle ((y / middle)^exponent - 1) / exponent

    An exponent of 0 gives the logarithm. Below `low` and above `high` it goes on along its tangent,
    so that it takes any number, and its inverse does not explode.
    """

    exponent: float
    low: float
    middle: float
    high: float

    def slope(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of f at those values."""
        return (values.clip(self.low, self.high) / self.middle) ** (self.exponent - 1)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        inside = values.clip(self.low, self.high)
        transformed = boxcox(inside / self.middle, self.exponent)
        return self.middle * (1 + transformed) + self.slope(inside) * (values - inside)

    def inverse(self, transformed: np.ndarray) -> np.ndarray:
        """Return the values y that have this f(y)."""
        inside = transformed.clip(*self(np.array([self.low, self.high])))
        values = self.middle * inv_boxcox(inside / self.middle - 1, self.exponent)
        return values + (transformed - inside) / self.slope(values)


def _log_likelihood(power: BoxCox, stretches: np.ndarray, lag: int) -> float:
    """Return the log-likelihood if the transformed changes are Gaussian noise.

    With a `lag`, the change that many steps earlier is subtracted first.
    """
    changes = np.diff(power(stretches))
    changes = changes[:, lag:] - changes[:, :-lag] if lag else changes
    counts = (~np.isnan(changes)).sum(1)
    sizes = np.sqrt(np.nansum(changes**2, 1) / counts.clip(1))
    slopes = np.log(power.slope(stretches[:, 1 + lag :])) + 0 * changes
    moving = sizes > 1e-9 * power.middle
    return float(np.nansum(slopes[moving]) - counts[moving] @ np.log(sizes[moving]))


def fit_box_cox(stretches: np.ndarray, season: int) -> BoxCox | None:
    """Find the mildest transform that is about as likely as any, or None if that changes nothing.

    It should steady both the plain changes, which hold the season, and the noise that a season
    leaves of them.

    Args:
        stretches: Consecutive values of one column, with NaN where missing: (N, T). Each row has a
            scale of its own.
        season: The steps in a season, or 1.
    """
    values = stretches[~np.isnan(stretches)]
    if not len(values) or values.min() < 0 or (values == 0).mean() > MOST_ZEROS:
        return None
    positive = values[values > 0]
    low = positive.min() / 2 if values.all() else np.quantile(positive, MOST_ZEROS)
    ends = float(low), float(positive.mean()), float(HEADROOM * values.max())
    powers = [BoxCox(round(float(exponent), 1), *ends) for exponent in EXPONENTS]
    lags = {0, season} if 1 < season < stretches.shape[1] // 2 else {0}
    likelihoods = np.mean([[_log_likelihood(p, stretches, lag) for p in powers] for lag in lags], 0)
    mildest = int((likelihoods >= likelihoods.max() - MARGIN - PER_VALUE * len(values)).argmax())
    return powers[mildest] if mildest else None
