"""The structural model, the power transform and the calendar's effects, against exact answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import undiffuse
from undiffuse.kinds.series.box_cox import BoxCox, fit_box_cox
from undiffuse.kinds.series.structure import COMPONENTS, LEVELS, UNSEASONAL, Structure

LINEAR = {"time": "date", "iterations": 1, "width": 4, "learning_rate": 1e-9}
MONTHS = pd.date_range("2000", periods=240, freq="MS")


def monthly(values):
    return pd.DataFrame({"date": MONTHS[: len(values)], "y": values})


@pytest.fixture(scope="module")
def codec():
    codec = undiffuse.train(monthly(np.random.default_rng(0).normal(size=60)), **LINEAR).codec
    return replace(codec, horizon=3, context=30, season=4)


@pytest.mark.parametrize("later", [False, True])
def test_the_guess_is_the_conditional_mean_despite_gaps_and_short_sides(codec, rng, later):
    """The process is noise, a random walk and a fixed season, about a level that is unknown."""
    weights = torch.zeros(1, COMPONENTS)
    weights[0, [LEVELS.index(0), len(LEVELS), UNSEASONAL + 3]] = torch.tensor([0.5, 0.1, 2])
    t = np.arange(len(codec.steps))
    d = t[:, None] - t
    season = np.cos(np.pi * d / 2) + np.cos(np.pi * d)
    covariance = 1e6 + 0.5 * (d == 0) + 0.2 * np.minimum(t[:, None], t) + season
    known = ~np.isin(t, [20, 27, 29, 30, 31, 32, 33, 36]) & (t < 44 if later else abs(t - 19) < 11)
    y = rng.normal(size=len(t)) + 3 * (t % 4 == 0)
    exact = covariance[30:33, known] @ np.linalg.solve(covariance[known][:, known], y[known])
    x, mask = torch.tensor(y * known).float()[None, None], torch.tensor(known)[None, None]
    structure = Structure(codec, weights)
    guess = structure.guess(*structure.fill_gaps(x[..., :30], x[..., 33:], mask), mask)
    np.testing.assert_allclose(guess.flatten(), exact, atol=0.02)


def test_a_local_level_is_forecast_as_by_its_kalman_filter(rng):
    """With equal variances of level and noise, the filter's gain is the golden ratio less 1."""
    table = monthly(rng.normal(size=240).cumsum() + rng.normal(size=240))
    model = undiffuse.train(table[:200], horizon=1, **LINEAR)
    exact = table.y.ewm(alpha=(5**0.5 - 1) / 2).mean()[199:239:2]
    found = [model.forecast(table[:end])["0.5"].item() for end in range(200, 240, 2)]
    assert np.sqrt(np.square(found - exact).mean()) < 0.3  # The error itself is 1.6.


def test_intervals_follow_the_size_of_the_recent_errors(rng):
    noise = rng.normal(size=240)
    model = undiffuse.train(monthly(noise), horizon=1, **LINEAR)
    restless = noise * np.where(np.arange(240) < 210, 1, 3)
    bands = model.forecast(monthly(restless))
    assert (bands["0.9"] - bands["0.1"]).item() == pytest.approx(3 * 2.56, rel=0.3)


@pytest.mark.parametrize("exponent", [0, 0.5])
def test_a_power_has_an_inverse_for_every_number_and_a_slope_of_one(exponent):
    power, values = BoxCox(exponent, 1, 5, 20), np.array([-9, 0, 1, 3, 20, 1e6])
    np.testing.assert_allclose(power.inverse(power(values)), values, atol=1e-9)
    np.testing.assert_allclose(power(np.array([5, 5.001])), [5, 5.001], atol=1e-6)


def test_only_noise_that_grows_with_the_level_is_transformed(rng):
    level, noise = np.geomspace(10, 1000, 300)[None], rng.normal(size=300)
    assert fit_box_cox(level * (1 + noise / 10), 1).exponent <= 0.2
    assert fit_box_cox(np.linspace(20, 1000, 300)[None] + 3 * noise, 1) is None
    assert fit_box_cox(level * noise, 1) is None


def test_months_follow_their_working_days_and_easter(rng):
    days = pd.Series(pd.bdate_range(MONTHS[0], "2019-12-31")).dt.to_period("M").value_counts()
    sundays = [day + pd.offsets.Easter() for day in MONTHS[::12]]
    week = pd.Series([day + pd.Timedelta(days=k) for day in sundays for k in range(-6, 2)])
    easter = week.dt.to_period("M").value_counts().reindex(days.index, fill_value=0)
    mean = (days + easter / 2).sort_index().to_numpy()
    table = monthly(mean + rng.normal(0, 0.1, 240))
    model = undiffuse.train(table[:192], horizon=12, **LINEAR)
    np.testing.assert_allclose(model.forecast(table[:192])["0.5"], mean[192:204], atol=0.25)


def test_windows_of_a_short_series_have_its_season(rng):
    season = 5 * np.sin(np.pi * MONTHS.month[:120] / 6)
    model = undiffuse.train(monthly(season + rng.normal(size=120)), horizon=6, **LINEAR)
    windows = model.sample(200)
    assert (windows.y - 5 * np.sin(np.pi * windows.date.dt.month / 6)).std() < 1.5
