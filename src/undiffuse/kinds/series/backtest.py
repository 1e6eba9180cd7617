"""The report on a model of series: a backtest of forecasts from rolling origins."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from undiffuse.ensembles import Coverage, covered, crps
from undiffuse.errors import InputError
from undiffuse.kinds.series.chart import Fan, fan_chart
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.naive import seasonal_naive
from undiffuse.kinds.series.origins import cuts, last_seen, origins_between
from undiffuse.kinds.series.paths import PathSampler, SeriesModel
from undiffuse.report import page
from undiffuse.report.general import training_curves
from undiffuse.report.page import Element, Figure, Section
from undiffuse.report.verdict import Conclusion
from undiffuse.settings import Evaluating

PATHS, MOST_ORIGINS, MOST_VALUES = 100, 200, 2**16
INTERVALS = 50, 80, 95
SHOWN_COLUMNS = 4
UNSEEN = "after all that it was trained or tuned on"
TUNED = "that it did not train on, but that chose its weights and its spread"
TRAINED = "that it may have trained on"


def _mean(values: np.ndarray, axis: Any = None) -> Any:
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of a column without values.
        return np.nanmean(values, axis).tolist()


class Backtest:
    """A `Report` that scores forecasts from origins a horizon apart, by CRPS and coverage."""

    def __init__(self, model: SeriesModel, data: Any, settings: Evaluating) -> None:
        self._model, self._codec, self._settings = model, model.codec, settings
        codec, origin = model.codec, model.config.origin
        self._history, panel = read_history(data, codec, settings)
        self._panel, digest = panel, self._history.items(panel).digest()["the data"]
        self._is_training_data = digest == origin["digest"]
        every = origins_between(panel, panel.starts, panel.ends, codec.horizon, codec.context)
        series, times = panel.series_of(every), panel.times_of(every)
        held_out = every >= cuts(panel, origin["holdout"], codec.horizon)[series]
        choices = {
            UNSEEN: times > last_seen(model.config),
            TUNED: held_out if self._is_training_data else times > codec.period[1],
            TRAINED: every >= np.minimum(cuts(panel, 0.2, 0), panel.ends - codec.horizon)[series],
        }
        self._basis = next((basis for basis, mask in choices.items() if mask.any()), TRAINED)
        chosen = choices[self._basis]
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

    def _score(self, origin: np.ndarray, paths: np.ndarray) -> dict[str, np.ndarray]:
        """Score one origin. Each score is (C, horizon), in the user's units, NaN if missing."""
        codec = self._codec
        windows = self._panel.windows(origin[None], range(-codec.context, codec.horizon))
        context, truth = np.split(windows.values[0], [codec.context], 1)
        naive = crps(seasonal_naive(context, codec.season, codec.horizon), truth)
        scores = {"crps": crps(paths, truth), "naive_crps": naive}
        scores |= {f"{share}": covered(paths, truth, share / 100) for share in INTERVALS}
        return {name: np.where(np.isnan(naive), np.nan, score) for name, score in scores.items()}

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        """The scores of all origins, along a first axis. A few paths are kept for the chart."""
        codec, origins, settings = self._history.codec, self._origins, self._settings
        sampler = PathSampler(self._model, settings.seed, settings.steps, settings.batch_size)
        batches = sampler.forecasts(self._panel, origins, origins, settings.draws or PATHS, False)
        drawn = (codec.rounded_values(paths, whole=True) for batch in batches for paths in batch)
        rows, names = [], [*map(str, codec.names[:SHOWN_COLUMNS])]
        for origin, paths in zip(origins, drawn, strict=True):
            rows.append(self._score(origin, paths))
            if origin in (origins[0], origins[-1]):
                self._fans += [Fan(name, origin, c, paths[:, c]) for c, name in enumerate(names)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    @cached_property
    def _coverage(self) -> Coverage:
        """The 80% intervals' coverage. Forecasts within one horizon count as one case."""
        cases = self._panel.slots_of(self._origins) // self._codec.horizon
        return Coverage.of(self._scores["80"], 0.8, self._basis == UNSEEN, cases)

    def _skill(self) -> Section:
        """Build the section that compares the model with the seasonal naive forecast."""
        codec, scores = self._codec, self._scores
        ours, naive = (scores[name] / codec.each("deviation") for name in ("crps", "naive_crps"))
        coverage = {f"{share}": _mean(scores[f"{share}"]) for share in INTERVALS}
        keys = {"crps": "crps", "naive_crps": "naive_crps", "coverage_80": "80"}
        columns = {
            str(name): {key: _mean(scores[score][:, c]) for key, score in keys.items()}
            for c, name in enumerate(codec.names)
        }
        overall = {"crps": _mean(ours), "naive_crps": _mean(naive)}
        figures = overall | {"coverage": coverage, "coverage_margin": self._coverage.margin}
        figures |= {"columns": columns}
        rows = [[name, *own.values()] for name, own in columns.items()]
        rows.append(["All, in deviations", *overall.values(), coverage["80"]])
        curves = {"model": _mean(ours, (0, 1)), "seasonal naive": _mean(naive, (0, 1))}
        words = (
            f"The model forecasts from {len(self._origins):,} origins, at times {self._basis}. "
            "CRPS is in each column's units, and for a single guess it is the absolute error. The "
            f"seasonal naive forecast repeats the last {codec.season} step(s), with the errors "
            "that this made before."
        )
        steps = range(1, codec.horizon + 1)
        elements: list[Element] = [
            words,
            page.Table(["Column", "CRPS", "Seasonal naive", "80% intervals cover"], rows),
            page.Table(["Interval", "Covers"], [[f"{k}%", v] for k, v in coverage.items()]),
            page.lines("CRPS, in deviations", steps, curves, xlabel="steps ahead", ylim=(0, None)),
        ]
        return Section("backtest", "How good are its forecasts?", figures, elements)

    def __len__(self) -> int:
        return 3

    def __iter__(self) -> Iterator[Section]:
        yield self._skill()
        fans = sorted(self._fans, key=lambda fan: fan.column)
        caption = "The first and the last origin, with what came"
        chart = Figure(lambda: fan_chart(self._codec, self._panel, fans), caption, "chart")
        yield Section("", "Forecasts", {}, [chart])
        yield training_curves(self._model)

    def conclude(self, figures: dict[str, Any], faults: list[str]) -> Conclusion:
        found, coverage = figures["backtest"], self._coverage
        ratio = found["crps"] / (found["naive_crps"] or np.nan)
        skill = f"Its CRPS is {ratio:.2f} of the seasonal naive forecast's."
        if not found["naive_crps"]:
            skill = f"Its CRPS is {found['crps']:.2g}, and the seasonal naive forecast is exact."
        verdict = f"{skill} Its {coverage.sentence('horizon(s) of time')}"
        advice = list(self._history.notices)
        if self._basis == TRAINED:
            advice.append("These times may have been trained on: give later rows.")
        if ratio > 0.98:
            advice.append(
                "It gains nothing on repeating the past: add rows, or columns that are --known."
            )
        if coverage.verdict.endswith("confident"):
            advice.append(
                "The series may have changed since training: train again, on recent rows too."
            )
        elif coverage.verdict != "calibrated" and self._basis != TRAINED:
            advice.append("To test the intervals, give more rows from after the training data.")
        head = {"origins": len(self._origins), "is_training_data": self._is_training_data}
        return Conclusion(
            verdict, advice or ["Nothing needs mending."], head | {"calibration": coverage.verdict}
        )
