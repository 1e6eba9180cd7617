"""The pattern of weekdays and hours in a column of dates, and distances that are counted on it."""

import numpy as np
import pandas as pd
import pytest

from undiffuse.files.columns import clock
from undiffuse.files.columns.week import Week

DAYS = pd.date_range("2021-01-04", periods=700)


def spread(dates, step, region=""):
    """Fit the dates' week, and place new dates evenly on its clock."""
    values, counts = np.unique(clock.seconds(pd.Series(dates)), return_counts=True)
    week = Week.fit(values, counts, step, 0.0, region)
    new = week.dates(np.linspace(*week.elapsed(values[[0, -1]]), 20_000))
    return clock.stamps(clock.wall_time(new, 0.0, region)).dt


def test_dates_without_a_pattern_get_none(rng):
    values = np.unique(rng.integers(10**9, 2 * 10**9, 3000)).astype(float)
    assert Week.fit(values, np.ones(len(values)), 1.0, 0.0, "") == Week()


def test_weekdays_keep_their_shares(rng):
    shares = np.array([3, 3, 3, 3, 3, 1, 0]) / 16
    dates = pd.DatetimeIndex(rng.choice(DAYS, 4000, p=shares[DAYS.day_of_week] / 100))
    found = np.bincount(spread(dates, clock.DAY).day_of_week, minlength=7) / 20_000
    assert found == pytest.approx(shares, abs=0.01) and found[6] == 0


def test_opening_hours_hold_on_local_clocks_with_a_break_and_a_short_saturday(rng):
    def is_open(times):
        hour = times.hour + times.minute / 60
        morning, afternoon = (hour >= 8.5) & (hour < 12), (hour >= 13) & (hour < 17)
        return (morning & (times.day_of_week < 6)) | (afternoon & (times.day_of_week < 5))

    minutes = pd.date_range("2021-01-04", "2021-12-31", freq="min")
    dates = pd.DatetimeIndex(rng.choice(minutes[is_open(minutes)], 1500))
    new = spread(dates.tz_localize("Europe/Berlin"), 60, "Europe/Berlin")
    assert is_open(new).all()
    assert (new.day_of_week == 5).mean() == pytest.approx(3.5 / 41, abs=0.02)


def test_no_rate_tells_of_a_few_dates():
    weekdays = DAYS[DAYS.day_of_week < 5]
    assert spread(weekdays.append(DAYS[[5, 12, 19, 26]]), clock.DAY).day_of_week.max() == 4


def test_a_time_on_its_due_day_keeps_an_order_by_days(fitted, rng):
    due = DAYS[rng.integers(0, 700, 300)]
    handed = due + pd.to_timedelta(1439 - rng.integers(0, 5000, 300), "min")
    (rule,) = fitted(pd.DataFrame({"handed": handed, "due": due})).codec.rules
    assert rule.text == "days(handed, due) >= 0" and rule.spaced
    rows = np.array([[clock.DAY - 60, 0], [clock.DAY, 0]], float)
    assert rule.broken(rows).tolist() == [False, True]
