"""Scoring ensembles that have gaps, and the forecast that any model should beat."""

import numpy as np


def crps(members: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """mean |x_i - y| - mean over i != j of |x_i - x_j| / 2, for members on the first axis.

    It is the fair score of Ferro 2014, doi:10.1002/qj.2270. Members that are NaN do not count.
    """
    ordered, count = np.sort(members, 0), (~np.isnan(members)).sum(0)
    ranks = np.arange(len(members)).reshape(-1, *[1] * truth.ndim)
    apart = np.nansum(ordered * (2 * ranks - count + 1), 0) / (count * (count - 1)).clip(1)
    missed = np.nansum(abs(members - truth), 0) / count.clip(1)
    return np.where(np.isnan(truth) | (count == 0), np.nan, missed - apart)


def seasonal_naive(context: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """The last season again, plus each error that this rule made within `context`, (..., L).

    Returns:
        An ensemble, with NaN for the members that it lacks: (L, ..., horizon).
    """
    context, size = np.moveaxis(context, -1, 0).copy(), context.shape[-1]
    errors = np.full((size, *context.shape[1:], horizon), np.nan)
    lags = np.minimum(
        season * (np.arange(horizon) // season + 1), season * max(1, size // season // 2)
    )
    for lag in np.unique(lags[lags < size]):
        errors[lag:, ..., lags == lag] = (context[lag:] - context[:-lag])[..., None]
    errors[0] = np.where(np.isnan(errors).all(0), 0, np.nan)
    for start in range(season, size):  # A gap takes the value of the season before.
        context[start] = np.where(np.isnan(context[start]), context[start - season], context[start])
    return np.moveaxis(context[size - season + np.arange(horizon) % season], 0, -1) + errors
