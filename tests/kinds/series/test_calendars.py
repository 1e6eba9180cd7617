"""A forecast's times are those that the series would have had next."""

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar
from pandas.tseries.offsets import CustomBusinessDay

import undiffuse
from undiffuse.kinds.series.frequency import season_of

QUICK = {"time": "t", "iterations": 1, "width": 4, "batch_size": 4, "holdout": 0}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def hours(start, end, zone=None):
    return pd.date_range(start, end, freq="h", tz=zone)


def opening(times):
    return times[(times.day_of_week < 6) & (times.hour >= 9) & (times.hour < 17)]


BERLIN = hours("2021-03-01", "2021-03-28 05:00", "Europe/Berlin")
HOLIDAYS = CustomBusinessDay(calendar=USFederalHolidayCalendar())
TIMES = {
    "every 15 minutes": pd.date_range("2021-01-01 00:05", periods=300, freq="15min"),
    "every day, on 5 days of the week, but for yearly holidays": pd.date_range(
        "2012-01-01", "2018-11-28", freq=HOLIDAYS
    ),
    "every month, on its last day": pd.date_range("2015-01-31", "2020-05-31", freq="ME"),
    "every month, on its last business day": pd.date_range("2015-01-01", "2020-08-31", freq="BME"),
    "every 3 months": pd.date_range("2000-01-01", periods=60, freq="QS"),
    "every week": pd.date_range("2020-01-05", periods=80, freq="W"),
    "every 4 weeks": pd.date_range("2015-01-05", periods=80, freq="28D"),
    "every hour": BERLIN,
    "every day": pd.date_range("2021-01-01", "2021-03-31", tz="Europe/Berlin"),
    "every hour, on 6 days of the week, for 8 hours a day": opening(
        hours("2021-03-01", "2021-03-29 12:00", "Europe/Berlin")
    ),
    "in steps of 5": pd.Index(range(1700, 2020, 5)),
}


def table(times):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(size=len(times))})


@pytest.mark.parametrize("frequency", TIMES)
def test_the_next_times_follow_the_calendar(frequency):
    whole = table(TIMES[frequency])
    model = undiffuse.train(whole[:-6], horizon=6, **QUICK)
    assert model.info()["frequency"] == frequency
    forecast = model.forecast(whole[:-6], draws=1, steps=1)
    pd.testing.assert_series_equal(forecast.t, whole.t[-6:].reset_index(drop=True))
    assert model.sample(3, steps=1).t.isin(whole.t).all()


@pytest.mark.parametrize("pattern", ["%d.%m.%Y %H:%M", "%Y-%m-%dT%H:%M:%S%z"])
def test_text_that_crosses_both_changes_of_clocks_is_continued_as_it_is_spelt(pattern):
    whole = table(hours("2021-03-20", "2021-11-02", "Europe/Berlin").strftime(pattern))
    model = undiffuse.train(whole[:-3], horizon=3, context=4, **QUICK)
    assert model.forecast(whole[:-3], draws=1, steps=1).t.tolist() == whole.t[-3:].tolist()
    pd.testing.assert_frame_equal(model.fill(whole, steps=1), whole)


def test_jitter_and_missing_rows_change_no_frequency(rng):
    times = hours("2021-01-01", "2021-01-25")
    rough = table(times + pd.to_timedelta(rng.integers(-20, 20, len(times)), "s"))
    rough = rough[(rng.random(len(rough)) > 0.3) | (rough.index == len(rough) - 1)]
    model = undiffuse.train(rough, horizon=2, **QUICK)
    assert model.info()["frequency"] == "every hour"
    assert model.forecast(rough, draws=1).t.tolist() == [*hours("2021-01-25", "2021-01-26")[1:3]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.insert(50, t[7]), "row 50 of the DataFrame duplicates that on row 7"),
        (lambda t: t.append(t), "name their column with `id`"),
        (lambda t: t.insert(9, t[8] + pd.Timedelta("31min")), "not a regular series.*row 9"),
        (lambda t: t.insert(0, pd.Timestamp("1921-01-01")), "mistyped"),
        (lambda t: t.insert(3, pd.NaT), "no time on row 3"),
        (lambda t: t[:9], "too short"),
    ],
)
def test_times_that_are_no_series_get_a_message(change, message):
    with pytest.raises(undiffuse.InputError, match=message):
        undiffuse.train(table(change(hours("2021-01-01", "2021-01-05"))), horizon=4, **QUICK)


def test_a_period_is_found_under_a_drift_and_not_in_noise(rng):
    drift = 0.1 * rng.normal(size=(2000, 1)).cumsum(0) + rng.normal(size=(2000, 1))
    assert season_of(drift + 2 * np.sin(np.arange(2000) * 2 * np.pi / 17)[:, None], 512) == 17
    assert season_of(rng.normal(size=(2000, 2)), 512) == 1


def test_a_table_that_is_a_series_brings_a_hint_and_a_shuffled_one_does_not(command):
    series = table(pd.date_range("2021-01-01", periods=60))
    series.to_csv("series.csv", index=False)
    series.sample(frac=1, random_state=0).to_csv("rows.csv", index=False)
    assert "give --time t and --horizon" in command("train series.csv -o a --iterations 1")[2]
    assert "--time" not in command("train rows.csv -o b --iterations 1")[2]
    assert "with --time in training" in command("forecast b rows.csv -o next.csv")[2]


def test_a_history_keeps_its_own_days_and_its_fractions():
    counts = table(pd.date_range("2010-01-01", periods=60, freq="MS")).assign(y=[0, 3, 1] * 20)
    ends = table(pd.date_range("2010-01-31", periods=42, freq="ME")).assign(y=[0.2, 0.4] * 21)
    forecast = undiffuse.train(counts, horizon=2, **QUICK).forecast(ends[:-2], draws=1)
    assert forecast.t.tolist() == ends.t[-2:].tolist() and (forecast.y % 1).all()


def test_weekly_series_keep_their_own_weekdays():
    weeks = [table(pd.date_range("2020-01-01", periods=40, freq=day)) for day in ("W-MON", "W-TUE")]
    both = pd.concat(weeks, keys=["a", "b"], names=["shop", None]).reset_index("shop")
    forecast = undiffuse.train(both, horizon=1, id="shop", **QUICK).forecast(both, draws=1)
    assert forecast.t.tolist() == [each.t.iloc[-1] + pd.Timedelta(days=7) for each in weeks]
