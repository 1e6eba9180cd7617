"""Samples keep a table's weekdays, hours and due days, beside its rules and under conditions."""

import numpy as np
import pandas as pd
import pytest

import undiffuse

DAYS = pd.bdate_range("2021-01-01", "2023-12-31")
QUICK = {"iterations": 1, "width": 8}


def test_a_date_that_follows_another_is_counted_in_business_days(rng):
    first = rng.integers(0, len(DAYS) - 3, 600)
    table = pd.DataFrame({"ordered": DAYS[first], "shipped": DAYS[first + rng.integers(1, 3, 600)]})
    model = undiffuse.train(table, **QUICK)
    monday = model.sample(50, given={"shipped": "2022-03-07"})
    assert set(monday.ordered.dt.day_name()) == {"Thursday", "Friday"}
    for rows in model.sample(300), model.fill(table[:50].assign(shipped=pd.NaT)):
        ordered, shipped = (DAYS.get_indexer(rows[name]) for name in table)
        assert ordered.min() >= 0 and set(shipped - ordered) <= {1, 2}
    weekend = table[:1].assign(ordered=pd.Timestamp("2022-03-05"), shipped=DAYS[307])
    scores = model.likelihood(pd.concat([weekend, table[:20]])).log_density
    assert scores[0] < scores[1:].min()


def test_office_hours_hold_beside_an_age(rng):
    seen = DAYS[rng.integers(0, len(DAYS), 500)] + pd.to_timedelta(
        rng.integers(540, 1020, 500), "m"
    )
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 18_000, 500), "D")

    def aged(rows):
        seen, born = (rows[name].dt.strftime("%Y%m%d").astype(int) for name in ("seen", "born"))
        return rows.assign(age=(seen - born) // 10_000)

    rows = undiffuse.train(aged(pd.DataFrame({"seen": seen, "born": born})), **QUICK).sample(400)
    assert set(rows.seen.dt.hour) == set(range(9, 17)) and rows.seen.dt.day_of_week.max() == 4
    assert rows.age.tolist() == aged(rows).age.tolist()


def test_as_much_is_handed_in_on_its_due_day_as_in_the_data_and_nothing_later(rng):
    due = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 300, 600), "D")
    handed = due + pd.to_timedelta(1439 - rng.exponential(2000, 600).round(), "min")
    rows = undiffuse.train(pd.DataFrame({"handed": handed, "due": due}), **QUICK).sample(600)
    early = (rows.due - rows.handed.dt.normalize()).dt.days
    assert early.min() == 0 and (early == 0).mean() == pytest.approx(1 - np.exp(-0.72), abs=0.07)
