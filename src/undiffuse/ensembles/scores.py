"""Scores of members x_1 ... x_K, of shape (K, ...), against the truth y, of shape (...).

A member that is NaN does not count, and a score is NaN where the truth or every member is.
"""

from itertools import pairwise

import numpy as np


def crps(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each value's continuous ranked probability score, in the truth's units.

        CRPS = mean |x_i - y| - mean over i != j of |x_i - x_j| / 2

    This is the fair score of Ferro 2014, doi:10.1002/qj.2270, whose expectation does not depend
    on K. For a single member it is the absolute error.
    """
    ordered, count = np.sort(members, 0), (~np.isnan(members)).sum(0)
    places = np.arange(len(members)).reshape(-1, *[1] * truth.ndim)
    apart = np.nansum(ordered * (2 * places - count + 1), 0) / (count * (count - 1)).clip(1)
    missed = np.nansum(abs(members - truth), 0) / count.clip(1)
    return np.where(np.isnan(truth) | (count == 0), np.nan, missed - apart)


def ranked(members: np.ndarray, truth: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return the chance that the truth's rank, from 0 to 1, lies between `low` and `high`.

    With b members below the truth and t equal to it, the rank is uniform between b / (K + 1) and
    (b + t + 1) / (K + 1) (Czado, Gneiting and Held 2009, doi:10.1111/j.1541-0420.2009.01191.x).
    So if the truth is like one more member, the mean is `high - low` for any K, ties and all.
    """
    count = (~np.isnan(members)).sum(0)
    start = (members < truth).sum(0) / (count + 1)
    end = ((members <= truth).sum(0) + 1) / (count + 1)
    overlap = (np.minimum(end, high) - np.maximum(start, low)).clip(0)
    return np.where(np.isnan(truth) | (count == 0), np.nan, overlap / (end - start))


def covered(members: np.ndarray, truth: np.ndarray, level: float) -> np.ndarray:
    """Return the chance that the central interval of that `level`, such as 0.9, holds the truth."""
    return ranked(members, truth, (1 - level) / 2, (1 + level) / 2)


def widest_level(count: int, level: float = 0.9) -> float:
    """Return `level`, or if less the (K - 1) / (K + 1) of truths in the range of K members.

    Of a wider interval K members can tell nothing, and `covered` would flatter a narrow ensemble.
    """
    return min(level, (count - 1) / (count + 1))


def rank_histogram(members: np.ndarray, truth: np.ndarray, bins: int) -> list[float]:
    """Return the share of the truth's ranks in each bin. A U is too narrow, and a slope a bias."""
    edges = pairwise(np.linspace(0, 1, bins + 1))
    return [float(np.nanmean(ranked(members, truth, low, high))) for low, high in edges]


def spread_and_error(members: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return the members' spread and the error of their mean, over the values that all have.

        spread^2 = (1 + 1 / K) mean variance of the members,    error^2 = mean (their mean - y)^2

    If the truth is like one more member, the two are equal (Fortin et al. 2014,
    doi:10.1175/JHM-D-14-0008.1).
    """
    known = np.isfinite(truth) & np.isfinite(members).all(0)
    members, truth = members[:, known].astype(float), truth[known]
    variance = (1 + 1 / len(members)) * members.var(0, ddof=1).mean()
    return float(variance**0.5), float(np.square(members.mean(0) - truth).mean() ** 0.5)
