"""Intervals of short series, judged on later values of the same law."""

import warnings

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse.ensembles import covered

QUICK = {"time": "date", "id": "id", "iterations": 20, "width": 8}


def simulated(step, season, count, length, noise=1.0):
    """Series with a drifting level and season, and noise, in logarithms: (length, count)."""
    rng, shape = np.random.default_rng(season), (length, count)
    level = rng.normal(0.002, 0.01, shape).cumsum(0) + rng.normal(size=count)
    drift = rng.normal(0, 0.005, (length // season, season, count)).cumsum(0).reshape(shape)
    wave = 0.2 * np.sin(2 * np.pi * np.arange(length) / season)[:, None]
    values = 100 * np.exp(level + wave + drift + noise * rng.normal(0, 0.02, shape))
    dates = pd.date_range("1900", periods=length, freq=step)
    wide = pd.DataFrame(values, dates.rename("date"), pd.RangeIndex(count, name="id"))
    return wide.stack().rename("y").reset_index()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "season", "count", "known", "length", "horizon"),
    [("7D", 52, 1, 312, 1560, 8), ("QS", 4, 6, 60, 200, 4), ("MS", 12, 1, 120, 720, 6)],
    ids=["weekly", "a quarterly panel", "monthly, with a season that grows"],
)
def test_forecasts_and_fills_cover_later_values(step, season, count, known, length, horizon):
    table = simulated(step, season, count, length)
    with warnings.catch_warnings(action="error"):  # So short a run is not untrained.
        model = undiffuse.train(table[: known * count], horizon=horizon, **QUICK)
    found = undiffuse.evaluate(model, table, draws=30)["backtest"]
    assert found["coverage"]["80"] == pytest.approx(0.8, abs=0.07)
    assert found["crps"] < 0.9 * found["naive_crps"]
    steps = table.index // count
    hidden = (steps > known) & np.isin(steps % 13, [2, 6, 7])
    draws = model.fill(table.assign(y=table.y.mask(hidden)), draws=9).y.to_numpy().reshape(9, -1)
    assert covered(draws, table.y.to_numpy(), 0.8)[hidden].mean() == pytest.approx(0.8, abs=0.08)


@pytest.mark.slow
def test_a_long_run_does_not_learn_a_short_series_by_heart():
    table, settings = simulated("QS", 4, 1, 400), QUICK | {"width": 32, "horizon": 4}
    brief, long = (undiffuse.train(table[:100], **settings | {"iterations": n}) for n in (1, 200))
    before, after = (undiffuse.evaluate(m, table, draws=30)["backtest"] for m in (brief, long))
    assert long.info()["training"]["kept_iteration"] < 20
    assert after["crps"] < 1.05 * before["crps"]


@pytest.mark.slow
def test_a_short_series_keeps_a_network_that_finds_more_than_chance(rng):
    """No linear model can forecast the logistic map."""
    x = [0.3]
    for _ in range(599):
        x.append(3.9 * x[-1] * (1 - x[-1]))
    table = pd.DataFrame({"t": range(600), "y": x + rng.normal(0, 0.01, 600)})
    model = undiffuse.train(table[:400], time="t", horizon=2, context=8, iterations=300, width=32)
    assert undiffuse.evaluate(model, table, draws=20)["backtest"]["crps"] < 0.2  # Linear: 0.45.


@pytest.mark.slow
def test_the_inflation_meets_errors_that_only_the_unseen_end_has():
    """The last twentieth has shocks that no recent error announces: only a factor can hold them."""
    rng, settings = np.random.default_rng(0), {"time": "t", "horizon": 4, "iterations": 1}
    noise = rng.normal(size=12_000)
    wandering = np.append(noise[:11_400], noise[11_400:].cumsum())
    plain, changed = (
        undiffuse.train(pd.DataFrame({"t": range(12_000), "y": y}), width=4, **settings).codec
        for y in (noise, wandering)
    )
    assert plain.inflation == pytest.approx(1, abs=0.1) and changed.inflation > 1.15


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_series_of_another_size_is_forecast_as_well(rng, factor):
    days = pd.date_range("2020", periods=700)
    y = 50 + 5 * np.sin(2 * np.pi * days.day_of_week / 7) + rng.normal(0, 2, len(days))
    table = pd.DataFrame({"date": days, "id": "large", "y": y})
    model = undiffuse.train(table[:200], horizon=7, **QUICK)
    found = undiffuse.evaluate(model, table.assign(id="new", y=factor * y), draws=30)["backtest"]
    exact = factor * 2 / np.sqrt(np.pi)
    assert found["columns"]["y"]["crps"] == pytest.approx(exact, rel=0.15)
    assert found["coverage"]["80"] == pytest.approx(0.8, abs=0.08)


@pytest.mark.slow
def test_the_verdict_on_a_constant_has_no_ratio():
    table = pd.DataFrame({"date": range(80), "id": 0, "y": 5})
    verdict = undiffuse.evaluate(undiffuse.train(table, **QUICK), table, draws=9)["verdict"]
    assert verdict.startswith("Its CRPS is 0, and the seasonal naive forecast is exact.")


@pytest.mark.slow
@pytest.mark.parametrize("walks", [False, True])
def test_a_column_that_was_constant_in_training_gets_true_intervals_once_it_moves(rng, walks):
    table = pd.DataFrame({"date": range(80), "id": 0, "live": rng.normal(size=80), "stuck": 5.5})
    model = undiffuse.train(table, horizon=4, context=32, **QUICK)
    assert model.forecast(table, draws=9).stuck.to_numpy() == pytest.approx(5.5, abs=1e-3)
    noise = rng.normal(size=(100, 84))
    moving = 50 + (noise.cumsum(1) if walks else noise)
    later = pd.concat([table.assign(id=n, stuck=row[:80]) for n, row in enumerate(moving)])
    paths = model.forecast(later, draws=19).sort_values(["id", "date"], kind="stable")
    members = paths.stuck.to_numpy().reshape(100, 4, 19).transpose(2, 0, 1)
    assert covered(members, moving[:, 80:], 0.8).mean() == pytest.approx(0.8, abs=0.08)
