"""Making an ensemble as wide as its errors on held-out cases.

A network that has seen few cases is surer than it should be of others. The cure is one factor on
the ensemble's width: the multiplicative inflation of Anderson and Anderson 1999, Monthly Weather
Review 127. Each member keeps its shape, so it is still a coherent field or path.
"""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import TypeVar

import numpy as np
import scipy
from torch import Tensor

from undiffuse.ensembles.coverage import Coverage

Values = TypeVar("Values", np.ndarray, Tensor)


def inflated(members: Values, centre: Values, factor: Values | float) -> Values:
    """Return centre + factor (members - centre)."""
    return centre + factor * (members - centre)


def fit_inflation(
    hits_at: Callable[[float], np.ndarray],
    level: float,
    limits: tuple[float, float] = (0.5, 4.0),
    prior: float = 1.0,
    doubt: float = 0.5,
    owners: np.ndarray | None = None,
) -> float:
    """Find the factor at which intervals of that `level` cover held-out cases as they claim.

    Few cases say little, so the result is a normal posterior's mean for the factor's logarithm:

        log factor = log prior + doubt^2 / (doubt^2 + error^2) (log found - log prior)

    The error is the coverage's standard error over its slope, which for Gaussian errors is
    2 z phi(z), where z is the interval's reach in standard deviations.

    Args:
        hits_at: From a factor to `covered` of the ensemble at that factor, (cases, ...).
        level: The share of truths that the intervals claim to hold.
        limits: The least and the greatest factor to try.
        prior: The factor to expect before any case is seen.
        doubt: The standard deviation of the factor's logarithm around that of `prior`.
        owners: The case that each row of the hits belongs to, as in `Coverage.of`.
    """
    hits = cache(lambda logarithm: hits_at(math.exp(logarithm)))

    def excess(logarithm: float) -> float:
        return Coverage.of(hits(logarithm), level).share - level

    start = math.log(min(max(prior, limits[0]), limits[1]))
    if np.isnan(hits(start)).all():
        return prior
    end = math.log(limits[1] if excess(start) < 0 else limits[0])
    beyond = excess(start) * excess(end) > 0
    found = end if beyond else scipy.optimize.brentq(excess, start, end, xtol=0.02)
    reach = NormalDist().inv_cdf((1 + level) / 2)
    slope = 2 * reach * NormalDist().pdf(reach)
    error = Coverage.of(hits(found), level, owners=owners).standard_error / slope
    weight = doubt**2 / (doubt**2 + error**2)
    return prior ** (1 - weight) * math.exp(weight * found)
