"""Forecasts and filled gaps, against series whose laws are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.linear_model import Ridge

import undiffuse
from undiffuse.core import Spectrum
from undiffuse.kinds.series import regression
from undiffuse.kinds.series.kriging import through

PHI, RHO = 0.8, 0.9
LINEAR = {"time": "date", "iterations": 1, "width": 4, "learning_rate": 1e-9}


def daily(dates):
    return 3 * np.sin(2 * np.pi * pd.DatetimeIndex(dates).hour.to_numpy() / 24)


@pytest.fixture(scope="module")
def load():
    """Two AR(1) series with correlated shocks; the first has a daily cycle."""
    rng, dates = np.random.default_rng(0), pd.date_range("2021-01-01", periods=5000, freq="h")
    shocks = rng.multivariate_normal([0, 0], [[1, RHO], [RHO, 1]], len(dates))
    a, b = lfilter([1], [1, -PHI], shocks, 0).T
    return pd.DataFrame({"date": dates, "a": 50 + a + daily(dates), "b": 100 * b})


@pytest.fixture(scope="module")
def model(load):
    return undiffuse.train(load, horizon=6, context=96, **LINEAR)


def test_ridge_has_scikit_learns_weights_and_gives_noise_none(monkeypatch):
    x, noise = torch.randn(400, 5), torch.randn(400, 2, 1)
    y = noise + torch.stack([x @ torch.ones(5, 1), torch.zeros(400, 1)], 1)
    monkeypatch.setattr(regression, "PENALTIES", (0.1, 1e9))
    weights = regression.ridge(x, y, gain=0.01)[..., 0]
    peer = Ridge(0.1 * float(x.square().sum(0).mean()), fit_intercept=False).fit(x, y[:, 0, 0])
    np.testing.assert_allclose(weights, [peer.coef_, np.zeros(5)], atol=1e-4)


def test_kriging_a_mean_gives_the_conditional_mean():
    gaussian = Spectrum.fit(torch.randn(500, 2, 5).cumsum(2).cumsum(1))
    roots = gaussian.unrotate(gaussian.variance.sqrt() * torch.eye(10).view(10, 2, 5)).flatten(1)
    covariance, values, gaps = roots.T @ roots, torch.randn(10), torch.arange(10) % 3 > 0
    exact = covariance[:, ~gaps] @ torch.linalg.solve(covariance[~gaps][:, ~gaps], values[~gaps])
    bent = through(
        torch.zeros(1, 2, 5), values.masked_fill(gaps, np.nan).view(1, 2, 5), gaussian, 50
    )
    torch.testing.assert_close(bent.flatten(), exact, atol=1e-3, rtol=0)


def test_quantiles_are_those_of_the_true_process(model, load):
    steps, misses = np.arange(1, 7), []
    deviation = np.sqrt((1 - PHI ** (2 * steps)) / (1 - PHI**2))
    for end in range(4510, 5000, 41):
        history = load[end - 100 : end]
        forecast = model.forecast(history).query("column == 'a'")
        state = history.a.iloc[-1] - 50 - daily(history.date)[-1]
        mean = 50 + daily(forecast.date) + PHI**steps * state
        scores = (forecast[["0.1", "0.5", "0.9"]].to_numpy() - mean[:, None]) / deviation[:, None]
        misses.append(scores - norm.ppf([0.1, 0.5, 0.9]))
    assert np.sqrt(np.square(misses).mean()) < 0.35  # Some is from the level of a window.


def test_paths_are_joint_over_steps_and_columns(model, load):
    paths = model.forecast(load, draws=1000).pivot(index="draw", columns="date").to_numpy()
    correlation = np.corrcoef(paths.T)
    assert correlation[0, 6] == pytest.approx(RHO, abs=0.04)
    assert correlation[0, 1] == pytest.approx(PHI / np.hypot(1, PHI), abs=0.07)


def test_a_new_level_moves_the_forecast_by_as_much(model, load):
    moved = model.forecast(load.assign(a=load.a + 1e6, b=load.b + 1e6))
    np.testing.assert_allclose(moved["0.9"] - 1e6, model.forecast(load)["0.9"], atol=0.01)


@pytest.mark.slow
def test_no_held_out_value_changes_the_weights(load):
    changed = load[:600].copy()
    changed.loc[540:, "a"] *= -7
    settings = {"time": "date", "horizon": 6, "iterations": 1, "width": 4}
    first, second = (undiffuse.train(each, **settings) for each in (load[:600], changed))
    torch.testing.assert_close(first.denoiser.state_dict(), second.denoiser.state_dict())
    assert first.codec.targets == second.codec.targets


def test_the_command_writes_what_python_returns(model, load, command):
    model.save("model")
    load[-200:].to_csv("load.csv", index=False)
    assert command("forecast model load.csv -o next.csv --quantiles 0.05,0.50")[0] == 0
    written = pd.read_csv("next.csv")
    assert [*written] == ["date", "column", "0.05", "0.50"]
    same = model.forecast(pd.read_csv("load.csv"), quantiles=["0.05", "0.50"])
    pd.testing.assert_frame_equal(written, same)
    assert command("forecast model load.csv -o next.png")[0] == 0
    orange = np.asarray(Image.open("next.png"))[..., :3].astype(int) @ [1, 0, -1] > 20
    assert orange[:, -150:].mean() > 0.05 > 5 * orange[:-50, :300].mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[-10:], "too short.* 10 recent row.* needs 24"),
        (lambda table: table.rename(columns={"b": "c"}), "lacks the column 'b'"),
        (lambda table: table[::24], "a row every day, and the model one every hour"),
    ],
)
def test_another_history_gets_a_message(model, load, change, message):
    with pytest.raises(undiffuse.InputError, match=message):
        model.forecast(change(load))


def test_a_gap_is_filled_from_both_sides_and_from_the_other_column(model, load):
    """Given both neighbours, an AR(1) value has the deviation 1 / sqrt(1 + phi^2)."""
    whole, exact = load[-2000:].reset_index(drop=True), (1 + PHI**2) ** -0.5
    dropped, emptied = whole.index % 20 == 5, whole.index % 20 == 15
    gapped = whole.assign(a=whole.a.mask(emptied))[~dropped]
    with pytest.warns(UserWarning, match="100 time.* had no row"):
        filled, draws = model.fill(gapped), model.fill(gapped, draws=2)
    kept = ~(dropped | emptied)
    pd.testing.assert_frame_equal(filled[kept], whole[kept], check_exact=True)
    assert (filled.a - whole.a)[dropped].std() == pytest.approx(exact, rel=0.2)
    assert (filled.a - whole.a)[emptied].std() == pytest.approx(
        exact * (1 - RHO**2) ** 0.5, rel=0.3
    )
    apart = np.diff(draws.a.to_numpy().reshape(2, -1), axis=0)[0]
    assert apart[dropped].std() == pytest.approx(2**0.5 * exact, rel=0.25)


def test_a_long_gap_ends_where_the_series_goes_on(model, load):
    gapped = load[-300:].reset_index(drop=True)
    gapped.loc[200:, "a"] += 30
    gapped.loc[180:199, ["a", "b"]] = np.nan
    level = (filled := model.fill(gapped)).a - daily(filled.date)
    assert abs(level[180] - 50) < 12 and level[199] > level[180] + 10


def test_windows_have_the_datas_cycle_and_spread(model):
    windows = model.sample(400)
    rest = windows.a - daily(windows.date)
    assert (rest.mean(), rest.std()) == pytest.approx((50, (1 - PHI**2) ** -0.5), abs=0.3)
    assert (windows.groupby("window").date.diff().dropna() == pd.Timedelta("1h")).all()


def test_a_backtest_passes_a_sound_model_and_fails_a_narrowed_one(model, load, tmp_path):
    report = undiffuse.evaluate(model, load, tmp_path / "report.html", draws=30)
    steps = np.arange(1, 7)
    exact = np.sqrt((1 - PHI ** (2 * steps)) / (1 - PHI**2) / np.pi).mean()
    found = report["backtest"]["columns"]["a"]
    assert found["crps"] == pytest.approx(exact, rel=0.15) and found["crps"] < found["naive_crps"]
    assert (report["calibration"], report["origins"]) == ("untested", 83)
    config = replace(model.config, codec=replace(model.codec, inflation=0.5))
    narrowed = undiffuse.evaluate(undiffuse.Model(config, model.denoiser), load, draws=30)
    assert "overconfident" in narrowed["verdict"]


@pytest.mark.slow
def test_only_times_after_the_held_out_end_can_show_calibration(load):
    model = undiffuse.train(load[:4000], horizon=6, context=96, **LINEAR)
    tuned_on, later = (undiffuse.evaluate(model, t, draws=20) for t in (load[1:4000], load))
    assert tuned_on["calibration"] == "untested" and "calibrated" not in tuned_on["verdict"]
    assert (later["calibration"], later["origins"]) == ("calibrated", 1000 // 6)
    assert "between 7" in later["verdict"]


def test_many_series_of_any_size_follow_a_known_column(rng):
    days = pd.date_range("2022-01-01", periods=150)
    sales = pd.merge(pd.DataFrame({"date": days}), pd.DataFrame({"shop": range(6)}), "cross")
    sales["offer"] = rng.choice(["", "sale"], len(sales), p=[0.7, 0.3])
    mean = 3.0**sales.shop * (10 + 5 * (sales.offer == "sale"))
    sales["sold"] = (mean * rng.normal(1, 0.05, len(sales))).mask(sales.date >= days[-5])
    model = undiffuse.train(sales, horizon=5, id="shop", known="offer", **LINEAR)
    forecast = model.forecast(sales).merge(sales.assign(mean=mean), on=["date", "shop"])
    assert len(forecast) == 30
    np.testing.assert_allclose(forecast["0.5"], forecast["mean"], rtol=0.1)
    paths = model.forecast(sales, draws=200).groupby(["draw", "shop"]).sold.first().unstack()
    assert abs(paths.corr().to_numpy() - np.eye(6)).max() < 0.3
    with pytest.raises(undiffuse.InputError, match="future of its `known` columns, 'offer'"):
        model.forecast(sales.dropna())


@pytest.mark.slow
def test_the_network_learns_a_spread_that_depends_on_the_hour(rng):
    """The linear model has one spread for all origins."""
    dates = pd.date_range("2021-01-01", periods=3000, freq="h")
    table = pd.DataFrame({"date": dates, "y": rng.normal(0, np.where(dates.hour < 12, 1, 4))})
    model = undiffuse.train(table, time="date", horizon=2, context=48, iterations=250, width=16)
    morning, evening = (model.forecast(table[:end], draws=400).y.std() for end in (-20, -8))
    assert (morning, evening) == pytest.approx((1, 4), rel=0.3)


@pytest.mark.slow
def test_the_network_beats_every_linear_forecast_of_a_chaotic_series(rng):
    """The logistic map has no autocorrelation, so a linear forecast misses by its deviation."""
    values = [rng.uniform(0.1, 0.9)]
    for _ in range(1519):
        values.append(4 * values[-1] * (1 - values[-1]))
    table = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=1520), "y": values})
    settings = {"time": "date", "horizon": 1, "context": 16, "iterations": 300, "width": 32}
    model = undiffuse.train(table[:1500], **settings)

    def error():
        medians = [model.forecast(table[:end])["0.5"].item() for end in range(1500, 1520)]
        return np.sqrt(np.square(medians - table.y[1500:]).mean())

    assert error() < 0.3 * 8**-0.5
    model.denoiser.network.register_forward_hook(lambda network, inputs, output: 0 * output)
    assert error() == pytest.approx(8**-0.5, rel=0.25)  # Only the linear first guess is left.
