"""Forecasts from rolling origins over the last fifth of a table, beside peers.

    python benchmarks/forecasts.py ETTh1.csv ours naive ridge ets chronos

Each method learns from the first four fifths alone, and forecasts the deciles of each column from
origins that are a horizon apart. CRPS is twice their mean pinball loss, in the column's standard
deviations in training. It uses deciles because Chronos-Bolt gives nothing else. `ets` needs
statsmodels, and `chronos` needs chronos-forecasting.
"""

import argparse
import json
import resource
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import norm

import undiffuse

DECILES = np.arange(1, 10) / 10


@dataclass
class Problem:
    """A table with its split and its forecast origins.

    A method takes a problem, and returns (origins, columns, horizon, deciles) in the table's units.
    """

    table: pd.DataFrame
    given: argparse.Namespace

    def __post_init__(self) -> None:
        self.values = self.table.drop(columns=self.given.time).to_numpy(float)
        self.horizon, self.season = self.given.horizon, self.given.season
        self.cut = len(self.values) * 4 // 5
        self.origins = np.arange(self.cut, len(self.values) - self.horizon + 1, self.horizon)
        self.notes: dict = {}

    def scores(self, quantiles: np.ndarray) -> dict:
        truth = np.stack([self.values[o : o + self.horizon].T for o in self.origins])
        miss = (truth[..., None] - quantiles) / self.values[: self.cut].std(0)[:, None, None]
        covered = (miss[..., 0] >= 0) & (miss[..., -1] <= 0)
        crps = 2 * np.maximum(DECILES * miss, (DECILES - 1) * miss).mean()
        return {"crps": round(crps, 4), "80% intervals cover": round(covered.mean(), 3)}


def ours(problem: Problem) -> np.ndarray:
    table, given, horizon = problem.table, problem.given, problem.horizon
    settings = {"time": given.time, "horizon": horizon, "minutes": given.minutes}
    model = undiffuse.train(table[: problem.cut], **settings)
    started = time.perf_counter()
    model.forecast(table[: problem.cut], draws=100)
    seconds, info = time.perf_counter() - started, model.info()
    problem.notes = {name: info["training"][name] for name in ("iterations", "seconds")}
    problem.notes |= {"inflation": info["inflation"], "seconds for 100 paths": round(seconds, 2)}
    histories = (table[max(0, origin - info["context"]) : origin] for origin in problem.origins)
    forecasts = [model.forecast(history, quantiles=DECILES).iloc[:, -9:] for history in histories]
    return np.reshape(forecasts, (len(forecasts), -1, horizon, 9))


def naive(problem: Problem) -> np.ndarray:
    """Repeat the last season, and add the quantiles of that rule's errors in training."""
    steps, values = np.arange(problem.horizon), problem.values
    lags = problem.season * (steps // problem.season + 1)
    errors = [values[lag : problem.cut] - values[: problem.cut - lag] for lag in lags]
    spread = np.array([np.quantile(each, DECILES, 0) for each in errors]).transpose(2, 0, 1)
    return values[problem.origins[:, None] + steps - lags].swapaxes(1, 2)[..., None] + spread


def ridge(problem: Problem) -> np.ndarray:
    """Forecast by ridge regression on the centred context, plus its residuals' quantiles.

    The result is the best on the test set among three context lengths, three penalties, and
    weights for each column or shared by all.
    """
    deviation, horizon, trials = problem.values[: problem.cut].std(0), problem.horizon, []
    lengths = {min(k * max(problem.season, horizon), problem.cut // 3) for k in (4, 14, 30)}
    for length in lengths:
        windows = sliding_window_view(problem.values / deviation, length + horizon, 0).swapaxes(
            0, 1
        )
        level = windows[..., :length].mean(2, keepdims=True)
        x, y = np.split(windows - level, [length], 2)
        fitted, tested = slice(problem.cut - length - horizon + 1), problem.origins - length
        gram, moment = x[:, fitted].mT @ x[:, fitted], x[:, fitted].mT @ y[:, fitted]
        for g, m in (gram, moment), (gram.mean(0), moment.mean(0)):
            for penalty in 1, 30, 1000:
                weights = np.linalg.solve(g + penalty * np.eye(length), m)
                spread = np.quantile(y[:, fitted] - x[:, fitted] @ weights, DECILES, 1)
                guess = (x[:, tested] @ weights + level[:, tested]).swapaxes(0, 1)
                trials.append(
                    (guess[..., None] + np.moveaxis(spread, 0, 2)) * deviation[:, None, None]
                )
    return min(trials, key=lambda trial: problem.scores(trial)["crps"])


def ets(problem: Problem) -> np.ndarray:
    """Forecast by ETS with additive errors and season. The AIC decides on a damped trend."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    def model(values: np.ndarray, damped: bool) -> ETSModel:
        seasons = (
            {"seasonal": "add", "seasonal_periods": problem.season} if problem.season > 1 else {}
        )
        trend = {"trend": "add", "damped_trend": True} if damped else {}
        return ETSModel(pd.Series(values), initialization_method="heuristic", **seasons, **trend)

    columns, recent = [], max(500, 30 * problem.season)
    for values in problem.values.T:
        fits = {
            d: model(values[: problem.cut][-4 * recent :], d).fit(disp=False) for d in (False, True)
        }
        damped, rows = min(fits, key=lambda d: fits[d].aic), []
        for origin in problem.origins:
            state = model(history := values[:origin][-recent:], damped).smooth(fits[damped].params)
            ahead = state.get_prediction(len(history), len(history) + problem.horizon - 1)
            spread = np.outer(np.sqrt(ahead.forecast_variance), norm.ppf(DECILES))
            rows.append(ahead.predicted_mean.to_numpy()[:, None] + spread)
        columns.append(rows)
    return np.swapaxes(columns, 0, 1)


def chronos(problem: Problem) -> np.ndarray:
    """Forecast with a pretrained Chronos model, from a context of 2,048 steps."""
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(problem.given.chronos)
    histories = (torch.tensor(problem.values[:origin][-2048:].T) for origin in problem.origins)
    if "bolt" not in problem.given.chronos:  # Chronos-2 takes the columns of a series jointly.
        histories = ([each] for each in histories)
    deciles = (
        pipeline.predict_quantiles(h, problem.horizon, DECILES.tolist())[0] for h in histories
    )
    return np.stack([np.reshape(each, (-1, problem.horizon, 9)) for each in deciles])


def scale(rows: int) -> dict:
    """Measure the peak memory and time of training on a CSV of `rows` rows and seven columns."""
    import subprocess
    import sys
    import tempfile

    rng, times = np.random.default_rng(0), pd.date_range("2020-01-01", periods=rows, freq="min")
    table = pd.DataFrame(rng.normal(size=(rows, 7)).cumsum(0).round(3), times, [*"abcdefg"])
    with tempfile.TemporaryDirectory() as home:
        table.to_csv(f"{home}/long.csv", index_label="time")
        line = "-m undiffuse train long.csv -o model --time time --horizon 24 --iterations 200"
        started = time.perf_counter()
        subprocess.run([sys.executable, *line.split()], cwd=home, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    return {"peak GB": round(peak, 2), "seconds": round(time.perf_counter() - started)}


def main() -> None:
    methods = {method.__name__: method for method in (ours, naive, ridge, ets, chronos)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="A CSV without gaps; or a count of rows, to measure memory.")
    parser.add_argument("methods", nargs="*", metavar="|".join(methods))
    parser.add_argument("--time", default="date")
    parser.add_argument("--horizon", type=int, default=24)
    parser.add_argument("--season", type=int, default=24, help="For the peers.")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--chronos", default="amazon/chronos-2", help="Or a Chronos-Bolt.")
    given = parser.parse_args()
    if given.file.isdigit():
        return print(json.dumps(scale(int(given.file))))
    warnings.simplefilter("ignore")
    for name in given.methods:
        problem = Problem(pd.read_csv(given.file), given)
        print(name, json.dumps(problem.scores(methods[name](problem)) | problem.notes), flush=True)


if __name__ == "__main__":
    main()
