"""A forecast's times are those that the series would have had next."""

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USFederalHolidayCalendar
from pandas.tseries.offsets import BDay, CustomBusinessDay

import undiffuse
from undiffuse.files.columns.cells import Cells
from undiffuse.files.tables.sheet import Sheet
from undiffuse.kinds.series.frequency import infer_calendar, season_of
from undiffuse.kinds.series.stamps import Timestamps, format_times
from undiffuse.kinds.series.timeline import lay_out, require_step
from undiffuse.settings import Reading

QUICK = {"time": "t", "iterations": 1, "width": 4, "batch_size": 4, "holdout": 0}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """Cut short the fit of the structural model, which takes most of the time and sets no date."""
    monkeypatch.setattr("undiffuse.kinds.series.structure_fitting.EVALUATIONS", 1)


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


@pytest.mark.slow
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


def on(keep, start="2019-01-01", end="2022-12-31", step="D"):
    times = pd.date_range(start, end, freq=step)
    return times[keep(times)]


def continued(cells, count):
    """The calendar of those cells, and the cells that would follow them."""
    stamps = Timestamps.read(Cells(Sheet(pd.DataFrame({"t": cells}), "t"), 0, Reading()))
    series = np.zeros(len(cells), int)
    calendar = infer_calendar(stamps, series)
    require_step(calendar, stamps, series)
    timeline, slots = lay_out(stamps, series, calendar, count)
    times = timeline.times[slots.max() + 1 :][:count]
    return calendar, format_times(stamps.column, times, calendar.universal, "typed").tolist()


PATTERNS = {
    "Mondays and Thursdays": (on(lambda t: t.day_of_week.isin([0, 3])), [2]),
    "six weeks of three days": (on(lambda t: t.day_of_week % 2 == 1, end="2019-03-01"), [3]),
    "the 1st and the 15th": (on(lambda t: t.day.isin([1, 15])), [2, 24]),
    "the 15th and the last": (on(lambda t: (t.day == 15) | t.is_month_end), [2, 24]),
    "four months of those": (on(lambda t: t.day.isin([1, 15]), end="2019-08-10"), [2, 24]),
    "thirds of months": (on(lambda t: t.day.isin([1, 11, 21])), [3, 36]),
    "third Fridays": (pd.date_range("2018", periods=60, freq="WOM-3FRI"), [12]),
    "last Mondays": (pd.date_range("2018", periods=60, freq="LWOM-MON"), [12]),
    "second business days": (pd.date_range("2018", periods=60, freq="BMS") + BDay(), [12]),
    "16 days from each new year": (on(lambda t: t.day_of_year % 16 == 1), [23]),
    "8 days from each new year": (on(lambda t: t.day_of_year % 8 == 1), [46]),
    "summer days": (on(lambda t: t.month.isin([6, 7, 8, 9]), end="2022-09-27"), [7]),
    "school months": (on(lambda t: ~t.month.isin([7, 8]), step="MS"), [10]),
    "meals": (on(lambda t: t.hour.isin([8, 12, 19]), end="2019-02-01", step="h"), [3, 21]),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_within_a_week_a_month_or_a_year_goes_on(name):
    times, seasons = PATTERNS[name]
    calendar, following = continued(times[:-7].delete(range(9, len(times) - 8, 99)), 7)
    assert following == times[-7:].tolist() and calendar.seasons == seasons


def test_a_model_forecasts_and_samples_its_pattern_and_refuses_another():
    whole = table(PATTERNS["Mondays and Thursdays"][0])
    model = undiffuse.train(whole[:-3], horizon=3, **QUICK)
    assert model.forecast(whole[:-3], draws=1, steps=1).t.tolist() == whole.t[-3:].tolist()
    assert model.sample(3, steps=1).t.isin(whole.t).all()
    with pytest.raises(undiffuse.InputError, match=r"on 2 days of the week.*at other times"):
        model.forecast(whole.assign(t=whole.t + pd.Timedelta(days=1)))


def test_rows_at_any_hour_keep_their_weekdays(rng):
    days = PATTERNS["Mondays and Thursdays"][0]
    times = days + pd.to_timedelta(rng.integers(8 * 3600, 11 * 3600, len(days)), "s")
    assert [time.normalize() for time in continued(times[:-4], 4)[1]] == days[-4:].tolist()


@pytest.mark.parametrize("kept", [0.9, 0.6, 0.15])
def test_rows_that_are_absent_by_chance_make_no_pattern(rng, kept):
    calendar, _ = continued(on(lambda t: rng.random(len(t)) < kept), 1)
    assert str(calendar) == "every day"


@pytest.mark.parametrize(
    ("step", "words"), [("W", "every week"), ("MS", "every month"), (None, "in steps of 1")]
)
def test_rare_rows_keep_the_step_of_their_grid(rng, step, words):
    times = pd.date_range("1990", periods=400, freq=step) if step else pd.Index(range(400))
    assert str(continued(times[rng.random(400) < 0.12], 1)[0]) == words


QUARTERS = pd.period_range("2001Q1", "2010Q2", freq="Q")
WEEKS = pd.date_range("2019-01-07", "2021-01-11", freq="7D")  # 2020 has a week 53.
MONTHS = pd.date_range("2005-05-01", "2008-02-01", freq="MS")
NIGHT = 1_700_000_000 + 600 * np.arange(40)
SPELLINGS = [
    *(QUARTERS.strftime(each) for each in ("%Y Q%q", "%YQ%q", "Q%q-%Y", "%qQ%Y", "Q%q '%y")),
    *(WEEKS.strftime(each) for each in ("%G-W%V", "%G W%V", "%G-W%V-%u", "%d %b, %y")),
    *(WEEKS.strftime(each) for each in ("%G wk %V", "Week %V, %G")),
    QUARTERS.strftime("%Y Qtr%q"),
    *(MONTHS.strftime(each) for each in ("%Y %b", "%B %Y", "%YM%m", "%Y/%m", "%b-%y")),
    MONTHS.strftime("%d%b%Y").str.upper(),
    QUARTERS.strftime("%Y%q").astype(int),
    WEEKS.strftime("%G%V").astype(int),
    on(lambda t: t.day_of_year % 16 == 1, end="2022-01-20").strftime("%Y%j").astype(int),
    (pd.bdate_range("2021-01-04", periods=42) - pd.Timestamp("1899-12-30")).days,
    pd.Index(44256 + np.arange(80) / 8),
    *(pd.Index(NIGHT * 10**digits) for digits in (0, 3, 6, 9)),
]


@pytest.mark.parametrize("cells", SPELLINGS, ids=lambda cells: str(cells[0]))
def test_periods_go_on_in_their_own_spelling(cells):
    calendar, following = continued(cells[:-4], 4)
    assert following == cells[-4:].tolist() and calendar.unit != "number"


@pytest.mark.parametrize(
    "cells",
    [
        [year + quarter / 10 for year in range(2001, 2009) for quarter in (1, 2, 3, 4)],
        [100 * year + period for year in range(2001, 2005) for period in range(1, 14)],
        [100 * year + week for year in range(2017, 2020) for week in range(1, 54)],
        [100 * year + week for year in range(17, 20) for week in range(1, 53)],
        [10 * year + quarter for year in range(10, 20) for quarter in (1, 2, 3, 4)],
    ],
)
def test_other_counts_within_years_are_refused(cells):
    with pytest.raises(undiffuse.InputError, match="count periods within years"):
        continued(cells, 1)


def test_a_week_that_its_year_lacks_is_refused():
    with pytest.raises(undiffuse.InputError, match=r"'2019-W53'.* is not a date"):
        continued([f"2019-W{week:02}" for week in range(1, 54)], 1)


def test_months_that_are_counted_in_milliseconds_may_start_before_1970():
    months = pd.date_range("1965", "2001", freq="MS")
    cells = (months - pd.Timestamp("1970")) // pd.Timedelta("1ms")
    calendar, following = continued(cells[:-3], 3)
    assert str(calendar) == "every month" and following == cells[-3:].tolist()


def test_days_keep_their_ordinal_endings():
    cells = [f"March {day}" for day in ("1st", "2nd", "3rd", *(f"{n}th" for n in range(4, 20)))]
    stamps = Timestamps.read(Cells(Sheet(table([f"{c}, 2021" for c in cells]), "t"), 0, Reading()))
    later = format_times(stamps.column, stamps.wall[-1] + 86400 * np.arange(1, 4), False, "text")
    assert later.tolist() == ["March 20th, 2021", "March 21st, 2021", "March 22nd, 2021"]


def test_a_short_year_that_comes_first_is_not_taken_for_the_day():
    days = pd.date_range("2019", "2022")
    with pytest.raises(undiffuse.InputError, match="may have its year first"):
        continued(days.strftime("%y/%m/%d"), 1)
    assert str(continued(days.strftime("%d/%m/%y"), 1)[0]) == "every day"


def test_saturdays_that_end_make_no_monthly_pattern():
    days = on(lambda t: t.day_of_week < 5 + (t.year < 2010), "2000", "2020")
    assert continued(days, 1)[0].cycle == "week"
