"""Calibrating the width of forecasts, on times that neither training nor validation saw."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from undiffuse.ensembles import covered, fit_inflation
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.framing import Frame, ScaledWindows
from undiffuse.kinds.series.linear_fitting import LinearFit
from undiffuse.kinds.series.origins import origins_between, subsample
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.paths import PathSampler, SampledErrors

LEVEL, PATHS = 0.8, 24  # The interval that is calibrated, and the paths from each origin.
LIMITS = (0.6, 2.5)  # The range of the inflation factor.
MOST_VALUES, MOST_ORIGINS = 2**14, 256  # The most values and origins in one trial.
DOUBT = 0.15  # The prior standard deviation of the factor's logarithm.
ROLLING = (0.6, 0.8, 1.0)  # Each share of the series is fitted to, and tested up to the next.


class Trial(NamedTuple):
    """Forecasts from some `origins`.

    `hits_at(factor)` tells which true values the intervals cover at that width: (origins, C, H).
    """

    origins: np.ndarray
    hits_at: Callable[[float], np.ndarray]


def _trial(panel: Panel, origins: np.ndarray, frame: Frame, drawn: SampledErrors) -> Trial:
    """Build a trial. Values that paths often put at zero are left out, as no factor moves them."""
    codec = frame.scaled.codec

    def paths_at(factor: float) -> np.ndarray:
        return codec.rounded_values(frame.to_values(drawn.widened(factor)), whole=True)

    truth = panel.windows(origins, range(codec.horizon)).values
    truth = np.where((paths_at(1) == 0).mean(0) > (1 - LEVEL) / 2, np.nan, truth)

    def hits_at(factor: float) -> np.ndarray:
        return covered(paths_at(factor), truth, LEVEL)

    return Trial(origins, hits_at)


def _affordable(origins: np.ndarray, codec: SeriesCodec, share: float) -> np.ndarray:
    wanted = share * max(8, MOST_VALUES // codec.layout.size)
    return subsample(origins, min(MOST_ORIGINS, max(2, round(wanted))))


def held_out_trial(paths: PathSampler, panel: Panel, origins: np.ndarray, share: float) -> Trial:
    """Forecast with the finished model. `share` is the part of the usual work to do."""
    origins = _affordable(origins, paths.codec, share)
    frame = paths.frame(panel.windows(origins, paths.codec.steps))
    return _trial(panel, origins, frame, paths.sample(frame, origins, PATHS, paired=False))


def rolling_trials(codec: SeriesCodec, panel: Panel, cuts: np.ndarray) -> list[Trial]:
    """Fit the linear model again to the series' beginnings, and forecast what follows each.

    This is the rolling origin of Tashman 2000, doi:10.1016/S0169-2070(00)00065-0. It is for short
    series, which hold too little out, and whose networks learn little but the shape of the errors.
    So here the members are the linear model's own errors on the windows that it was fitted to.
    """
    trials = []
    stops = [panel.starts + (share * (cuts - panel.starts)).astype(int) for share in ROLLING]
    for fitted, tested in pairwise(stops):
        known, origins = (
            origins_between(panel, first, stop, codec.horizon, codec.context)
            for first, stop in ((panel.starts, fitted), (fitted, tested))
        )
        if len(known) < 2 * codec.horizon or not len(origins):
            continue
        linear = LinearFit(codec, panel, known, fitted).forward_only()
        origins = _affordable(origins, codec, 1)
        frame = Frame(ScaledWindows(codec, panel.windows(origins, codec.steps)), linear)
        past = panel.windows(subsample(known, 4 * PATHS), codec.steps, fitted)
        errors = Frame(ScaledWindows(codec, past), linear).true_errors[:, None]
        drawn = SampledErrors(errors, errors.nanmedian(0).values)
        trials.append(_trial(panel, origins, frame, drawn))
    return trials


def inflation_from(trials: list[Trial], panel: Panel, horizon: int) -> float:
    """Find the factor at which the trials' 80% intervals cover as they claim."""
    if not trials:
        return 1.0
    cases = panel.slots_of(np.concatenate([trial.origins for trial in trials])) // horizon

    def hits_at(factor: float) -> np.ndarray:
        return np.concatenate([trial.hits_at(factor) for trial in trials])

    return fit_inflation(hits_at, LEVEL, LIMITS, doubt=DOUBT, owners=cases)
