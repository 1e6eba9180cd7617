"""Rows that are absent from counts, markers and spikes do not mislead a forecast."""

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse.kinds.series.strays import strays

LINEAR = {"time": "day", "horizon": 7, "iterations": 1, "width": 4, "learning_rate": 1e-9}
DAYS = pd.date_range("2021-01-01", periods=500)


def test_counts_without_zeros_ask_what_an_absent_row_is_and_the_model_remembers(rng, tmp_path):
    counts = pd.DataFrame({"day": DAYS, "sold": rng.poisson(0.9, 500)}).query("sold > 0")
    with pytest.raises(undiffuse.InputError, match=r'`absent="zero"` or `absent="gap"`'):
        undiffuse.train(counts, **LINEAR)
    for absent, mean in ("zero", 0.9), ("gap", 0.9 / (1 - np.exp(-0.9))):
        undiffuse.train(counts, tmp_path / absent, absent=absent, **LINEAR)
        paths = undiffuse.load(tmp_path / absent).forecast(counts, draws=100)
        assert paths.sold.mean() == pytest.approx(mean, abs=0.2)


def test_a_series_whose_last_rows_are_zeros_is_forecast_from_the_tables_end(rng):
    shops = pd.merge(pd.DataFrame({"day": DAYS[:100]}), pd.DataFrame({"shop": ["a", "b"]}), "cross")
    shops["sold"] = rng.poisson(2, 200)
    shops.loc[190:, "sold"] = [3, 0] * 5
    model = undiffuse.train(grouped := shops.query("sold > 0"), id="shop", absent="zero", **LINEAR)
    assert model.forecast(grouped).groupby("shop").day.min().tolist() == [DAYS[100]] * 2
    with pytest.warns(UserWarning, match="had no row"):
        filled = model.fill(grouped).sort_values(["day", "shop"])
    assert filled.sold.tolist()[-150:] == shops.sold.tolist()[-150:]


@pytest.fixture(scope="module")
def weather():
    table = pd.DataFrame({"day": DAYS, "warmth": np.random.default_rng(0).normal(10, 1, 500)})
    table.warmth += np.sin(np.arange(500) / 5)
    return table, undiffuse.train(table, **LINEAR)


@pytest.mark.parametrize(
    ("rows", "value"), [([499], -999), (range(493, 500), -999), ([499], 5000), ([490, 491], 300)]
)
def test_an_error_near_the_end_is_named_and_does_not_rule_the_forecast(weather, rows, value):
    table, model = weather
    faulty = table.assign(warmth=table.warmth.mask(table.index.isin(rows), value))
    with pytest.warns(UserWarning, match=f"{value} on row {rows[-1]}"):
        forecast, filled = model.forecast(faulty), model.fill(faulty)
    pd.testing.assert_frame_equal(filled, faulty)
    assert forecast.day[0] == DAYS[-1] + pd.Timedelta(days=1)
    assert forecast["0.1"].min() > 7 and forecast["0.9"].max() < 13


def test_a_new_level_a_yearly_peak_and_rain_are_no_errors(rng):
    for length in range(3, 12):
        assert not strays(rng.normal(size=200) + 500 * (np.arange(200) >= 200 - length), []).any()
    assert not strays(rng.normal(size=36) + 100 * (np.arange(36) % 12 == 11), [12]).any()
    assert not strays(rng.gamma(0.7, 8, 2000) * (rng.random(2000) < 0.3), [7]).any()
    assert not strays(np.isin(np.arange(200), [20, 90, 198]) * 40.0, [7]).any()
    assert not strays(1.1 ** np.arange(100), []).any()


def test_a_spike_is_found_on_a_steep_trend(rng):
    values = 5 * np.arange(400) + rng.normal(size=400) + 300 * (np.arange(400) == 397)
    assert np.flatnonzero(strays(values, [7])).tolist() == [397]
