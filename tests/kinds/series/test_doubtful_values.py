"""Rows that are absent from counts, markers and spikes do not mislead a forecast."""

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse.kinds.series.codec_fitting import fit_codec
from undiffuse.kinds.series.outliers import find_outliers
from undiffuse.settings import Training

LINEAR = {"time": "day", "horizon": 7, "iterations": 1, "width": 4, "learning_rate": 1e-9}
DAYS = pd.date_range("2021-01-01", periods=500)


@pytest.mark.slow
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


def flagged(values, seasons=(), known=None):
    """The places of the errors, and those of the peaks."""
    return [np.flatnonzero(mask).tolist() for mask in find_outliers(values, seasons, known)]


def test_a_new_level_a_yearly_peak_and_rain_are_no_errors(rng):
    noise, none = rng.normal(size=1000), [[], []]
    for length in range(3, 12):
        assert flagged(noise[:200] + 500 * (np.arange(200) >= 200 - length)) == none
    assert flagged(noise[:36] + 100 * (np.arange(36) % 12 == 11), [12]) == none
    assert flagged(noise + 100 * np.isin(np.arange(1000), [110, 467]), [7, 365]) == none  # Easter.
    assert flagged(rng.gamma(0.7, 8, 2000) * (rng.random(2000) < 0.3), [7]) == none
    assert flagged(np.isin(np.arange(200), [20, 90, 198]) * 40.0, [7]) == none
    assert flagged(1.1 ** np.arange(100)) == none
    assert (
        flagged(np.array([59.6, 66.6, 69.5, 70.4, 70.9, 70.8, 71, 71.3, 71.2, 70.3, 72, 73]))
        == none
    )


def test_a_heavy_tail_is_kept_and_an_error_beyond_it_is_found(rng):
    losses = rng.permutation(np.linspace(1, 0, 3000, endpoint=False) ** -0.9)
    assert flagged(losses) == [[], []]
    assert flagged(np.append(losses, 1e5)) == [[3000], []]


def test_a_spike_is_found_on_a_steep_trend_and_a_season_after_a_peak(rng):
    steps, noise = np.arange(400), rng.normal(size=400)
    assert flagged(5 * steps + noise + 300 * (steps == 397), [7]) == [[397], []]
    assert flagged(noise + 300 * (steps == 399), known=steps[:, None] / 400) == [[399], []]
    assert flagged(noise + 40 * (steps % 100 == 97) + 1e4 * (steps == 397), [100]) == [[397], []]


@pytest.fixture
def offers(rng):
    offer = np.isin(np.arange(500), [110, 170, 290, 420]).astype(int)
    return pd.DataFrame({"day": DAYS, "sold": rng.normal(100 + 80 * offer), "offer": offer})


@pytest.mark.slow
def test_peaks_that_a_known_column_announces_are_forecast(offers):
    model = undiffuse.train(offers, known="offer", **LINEAR)
    history = offers[:425].assign(sold=offers.sold[:418])
    assert model.forecast(history)["0.5"].tolist() == pytest.approx(offers.sold[418:425], rel=0.15)


def test_peaks_that_recur_are_learned_and_no_forecast_continues_from_them(offers):
    _, history, panel = fit_codec(offers[["day", "sold"]], Training(time="day"))
    at, after = panel.windows(np.array([420, 421]), range(-1, 1)).values[:, 0]
    assert at[1] == offers.sold[420] and np.isnan(after[0]) and "rare peaks" in history.notices[0]


@pytest.mark.parametrize(("mean", "spread"), [(9000, 800), (60, 14)])
def test_whole_numbers_far_from_zero_are_not_refused_for_their_gaps(rng, mean, spread):
    table = pd.DataFrame({"day": DAYS, "n": rng.normal(mean, spread, 500).round().astype(int)})
    _, history, panel = fit_codec(table[table.index % 11 != 5], Training(time="day"))
    assert np.isnan(panel.values[5, 0]) and '`absent="zero"`' in history.notices[0]


def test_packs_of_six_without_zeros_are_asked_about(rng):
    packs = pd.DataFrame({"day": DAYS, "sold": 6 * rng.poisson(2.5, 500)}).query("sold > 0")
    with pytest.raises(undiffuse.InputError, match="GROUP BY"):
        fit_codec(packs, Training(time="day"))
