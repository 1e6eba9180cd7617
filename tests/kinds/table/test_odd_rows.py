"""Rows and values that differ from the rest: summaries, markers, and times off the step."""

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse import InputError

RNG = np.random.default_rng(0)
SHOPS = pd.DataFrame(
    {
        "name": RNG.choice(["a", "b", "c"], 300),
        "count": RNG.integers(1, 100, 300),
        "price": RNG.uniform(1, 100, 300).round(2),
    }
)
DAYS = pd.date_range("2021-01-01", periods=900)


@pytest.mark.parametrize(
    ("columns", "noticed"),
    [
        ({"x": [1, 2, 1, 3, 2, 1, 1, 2, 3, 16], "g": list("ababababab")}, False),
        ({"g": ["Good", "Poor"] * 10 + ["Average"], "s": [4, 2] * 10 + [3]}, True),
        ({"g": ["Fall", "Winter"] * 5 + ["Summer"], "s": [4, 2] * 5 + [30]}, True),
        ({"g": [*"ab" * 10, "c"], "s": [4, 2] * 10 + [3], "t": [1, 5] * 10 + [3]}, False),
        ({"g": [*"ab" * 10, "Max"], "s": [4, 5] * 10 + [5], "t": [5, 1] * 10 + [5]}, False),
        ({"g": [*"ab" * 20, "c"], "s": [*range(40), 39], "t": [*range(0, 120, 3), 117]}, False),
    ],
)
def test_a_last_row_that_matches_by_chance_is_data(fitted, columns, noticed):
    table = fitted(pd.DataFrame(columns))
    assert len(table.values) == len(columns["g"])
    assert any("is a total of" in notice for notice in table.notices) == noticed


@pytest.mark.parametrize("label", ["Total", "Total (all)", None])
def test_one_sum_is_enough_if_the_row_is_called_total_or_nothing(fitted, label):
    with pytest.raises(InputError, match="looks like a total"):
        fitted(pd.DataFrame({"x": [1, 2, 1, 3, 7], "g": [*"abab", label]}))


@pytest.mark.parametrize(
    ("label", "statistic"),
    [
        ("Overall average", "mean"),
        ("Promedio", "mean"),
        ("", "mean"),
        ("Std dev", "std"),
        ("Max", "max"),
        ("Min", "min"),
    ],
)
def test_a_last_row_of_one_statistic_is_refused(fitted, tmp_path, label, statistic):
    count, price = SHOPS[["count", "price"]].agg(statistic).round(2)
    (tmp_path / "t.csv").write_text(SHOPS.to_csv(index=False) + f"{label},{count},{price}\n")
    with pytest.raises(InputError, match=r"line 302 .* looks like a total"):
        fitted(tmp_path / "t.csv")


def test_a_marker_among_ratings_is_noticed(from_csv):
    assert "`missing=-999`" in from_csv([1, 2, 3, 4] * 20 + [-999]).notices[0]
    assert not from_csv([499, 799, 999] * 20).notices


def test_two_markers_are_noticed_and_nothing_is_drawn_beside_them(from_csv):
    table = from_csv([*(15 + SHOPS.price / 20).round(2), -999, -998], keep_outliers=True)
    assert "`missing=-999`" in table.notices[0] and "`missing=-998`" in table.notices[1]
    assert table.codec.peaks[0].far == [-999, -998]


@pytest.mark.parametrize("zone", ["America/Santiago", "America/Havana", "Asia/Beirut"])
def test_midnights_stay_where_clocks_skip_midnight(fitted, zone):
    days = DAYS.tz_localize(zone, nonexistent="shift_forward", ambiguous=np.ones(900, bool))
    table = fitted(pd.DataFrame({"t": days}))
    assert table.drawn().t.isin(days).all() and table.again().t.tolist() == days.tolist()


@pytest.mark.parametrize("step", ["1D", "7D", "15min"])
@pytest.mark.parametrize("row", [0, 5])
def test_one_odd_time_leaves_the_step(fitted, step, row):
    regular = pd.date_range("2021-01-01", periods=600, freq=step)
    times = pd.Series(regular)
    times[row] += pd.Timedelta("00:07:01")
    assert fitted(pd.DataFrame({"t": times})).drawn().t.isin(regular).all()


def test_an_odd_time_that_many_rows_hold_comes_back(fitted):
    odd = pd.Timestamp("2021-03-01 13:07")
    drawn = fitted(pd.DataFrame({"t": [*DAYS, *[odd] * 100]})).drawn().t
    assert (drawn == odd).mean() == pytest.approx(0.1, abs=0.03)


def test_fill_keeps_a_known_time_that_is_off_the_step():
    table = pd.DataFrame({"t": DAYS[:300], "price": SHOPS.price})
    table.loc[5, "t"] += pd.Timedelta("13:07:01")
    model = undiffuse.train(table, iterations=1, width=8, holdout=0)
    table.loc[5, "price"] = np.nan
    assert model.fill(table[:8], steps=2).t.tolist() == table.t[:8].tolist()
