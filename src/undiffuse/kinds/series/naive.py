"""The seasonal naive forecast, which is the baseline of a backtest."""

import numpy as np


def seasonal_naive(context: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """Repeat the last season, plus each error that this rule made within `context`, (..., L).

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
