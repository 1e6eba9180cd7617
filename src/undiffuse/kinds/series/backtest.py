"""The report on a model of series: forecasts from rolling origins, against what came."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.kinds.series.chart import Fan, fan_chart
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.paths import Paths, SeriesModel
from undiffuse.kinds.series.survey import cuts, origins_between
from undiffuse.report import page
from undiffuse.report.general import training_curves
from undiffuse.report.page import Figure, Section
from undiffuse.report.verdict import Conclusion
from undiffuse.settings import Evaluating

PATHS, MOST_ORIGINS, MOST_VALUES = 100, 200, 2**16
INTERVALS, TOLERATED = (50, 80, 95), 0.05
SHOWN_COLUMNS, SHOWN_ORIGINS = 4, 2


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


def _mean(values: np.ndarray, axis: Any = None) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Of a column without any value.
        return np.nanmean(values, axis).tolist()


class Backtest:
    """A `Report`. Its origins are a horizon apart."""

    def __init__(self, model: SeriesModel, data: Any, settings: Evaluating) -> None:
        self._model, self._codec, self._settings = model, model.codec, settings
        codec, origin = model.codec, model.config.origin
        self._history, panel = read_history(data, codec, settings)
        self._panel, digest = panel, self._history.items(panel).digest()["the data"]
        self._is_training_data = digest == origin["digest"]
        every = origins_between(panel, panel.starts, panel.ends, codec.horizon, codec.context)
        series = panel.series_of(every)
        held_out = every >= cuts(panel, origin["holdout"], codec.horizon)[series]
        later = panel.times_of(every) > codec.period[1]
        self._unseen = (chosen := held_out if self._is_training_data else later).any()
        if not self._unseen:
            chosen = every >= np.minimum(cuts(panel, 0.2, 0), panel.ends - codec.horizon)[series]
        rolling = chosen & ((panel.ends[series] - every) % codec.horizon == 0)
        origins = every[rolling if rolling.any() else chosen]
        if not len(origins):
            raise InputError(
                f"{self._history.sheet.origin} is too short for a backtest, which needs "
                f"{codec.shortest + codec.horizon} rows of a series."
            )
        most = settings.n or min(MOST_ORIGINS, max(8, MOST_VALUES // codec.layout.size))
        self._origins = origins[
            np.unique(np.linspace(0, len(origins) - 1, most).round().astype(int))
        ]
        self._fans: list[Fan] = []

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        """Each of shape (origins, C, horizon), in the user's units, with NaN at gaps."""
        codec, origins, settings = self._codec, self._origins, self._settings
        paths = Paths(self._model, settings.seed, settings.steps, settings.batch_size)
        batches = paths.forecasts(self._panel, origins, origins, settings.draws or PATHS, False)
        shown = origins[np.linspace(0, len(origins) - 1, SHOWN_ORIGINS).astype(int)]
        rng, rows = np.random.default_rng(settings.seed), []
        for origin, drawn in zip(
            origins, (each for batch in batches for each in batch), strict=True
        ):
            (window,) = self._panel.windows(
                origin[None], range(-codec.context, codec.horizon)
            ).values
            drawn, (context, truth) = (
                self._history.codec.rounded_values(drawn, True),
                np.split(window, [codec.context], 1),
            )
            naive = seasonal_naive(context, codec.season, codec.horizon)
            row = {"crps": crps(drawn, truth), "naive_crps": crps(naive, truth)}
            ties = rng.random(truth.shape) * ((drawn == truth).sum(0) + 1)
            rank = ((drawn < truth).sum(0) + ties) / (len(drawn) + 1)
            gaps = 0 * row["naive_crps"]
            row |= {f"{share}": abs(rank - 0.5) < share / 200 for share in INTERVALS}
            rows.append({name: value + gaps for name, value in row.items()})
            if origin in shown:
                names = enumerate(map(str, codec.names[:SHOWN_COLUMNS]))
                self._fans += [Fan(name, origin, c, drawn[:, c]) for c, name in names]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def _skill(self) -> Section:
        codec, scores = self._codec, self._scores
        scaled = {name: scores[name] / codec.each("deviation") for name in ("crps", "naive_crps")}
        figures = {name: _mean(values) for name, values in scaled.items()}
        figures["coverage"] = {f"{share}": _mean(scores[f"{share}"]) for share in INTERVALS}
        each = zip(
            *(_mean(scores[name], (0, 2)) for name in ("crps", "naive_crps", "80")), strict=True
        )
        rows = [[name, *own] for name, own in zip(codec.names, each, strict=True)]
        keys = "crps", "naive_crps", "coverage_80"
        figures["columns"] = {str(row[0]): dict(zip(keys, row[1:], strict=True)) for row in rows}
        rows.append(
            [
                "All, in deviations",
                figures["crps"],
                figures["naive_crps"],
                figures["coverage"]["80"],
            ]
        )
        curves = {
            "model": _mean(scaled["crps"], (0, 1)),
            "seasonal naive": _mean(scaled["naive_crps"], (0, 1)),
        }
        basis = "that it did not train on" if self._unseen else "that it may have trained on"
        words = (
            f"The model forecasts from {len(self._origins):,} origins, at times {basis}. CRPS "
            "is in each column's units, and for a single guess it is the absolute error. The "
            f"seasonal naive forecast repeats the last {codec.season} step(s), with the errors "
            "that this made before."
        )
        elements = [
            words,
            page.Table(["Column", "CRPS", "Seasonal naive", "80% intervals cover"], rows),
            page.Table(
                ["Interval", "Covers"], [[f"{k}%", v] for k, v in figures["coverage"].items()]
            ),
            page.lines(
                "CRPS, in deviations",
                range(1, codec.horizon + 1),
                curves,
                xlabel="steps ahead",
                ylim=(0, None),
            ),
        ]
        return Section("backtest", "How good are its forecasts?", figures, elements)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return 3

    def __iter__(self) -> Iterator[Section]:
        yield self._skill()
        chart = fan_chart(self._codec, self._panel, sorted(self._fans, key=lambda fan: fan.column))
        caption = "The first and the last origin, with what came"
        yield Section("", "Forecasts", {}, [Figure(chart, caption, "chart")])
        yield training_curves(self._model)

    def conclude(self, figures: dict[str, Any], faults: list[str]) -> Conclusion:
        """Coverage counts as wrong only beyond two standard errors, over the origins."""
        found, covered = figures["backtest"], np.array(_mean(self._scores["80"], (1, 2)))
        ratio, coverage = found["crps"] / (found["naive_crps"] or np.nan), found["coverage"]["80"]
        margin = max(
            TOLERATED, 2 * np.nanstd(covered) / len(covered) ** 0.5 if len(covered) > 4 else 0.3
        )
        sort = "overconfident" if coverage < 0.8 else "underconfident"
        sort = "calibrated" if abs(coverage - 0.8) <= margin else sort
        verdict = (
            f"Its CRPS is {ratio:.2f} of the seasonal naive forecast's. Its 80% intervals cover "
            f"{coverage:.0%}, so it is {sort}{', by so few origins' * bool(margin > 0.1)}."
        )
        advice = list(self._history.notices)
        if not self._unseen:
            advice.append(
                "These times may have been trained on: give later rows, or train with --holdout."
            )
        if ratio > 0.98:
            advice.append(
                "It gains nothing on repeating the past: add rows, or columns that are --known."
            )
        if sort != "calibrated":
            advice.append(
                "The series may have changed since training: train again, on recent rows too."
            )
        head = {"origins": len(self._origins), "is_training_data": self._is_training_data}
        return Conclusion(
            verdict, advice or ["Nothing needs mending."], head | {"calibration": sort}
        )
