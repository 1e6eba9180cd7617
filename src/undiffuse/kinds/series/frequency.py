"""Inferring a `Calendar` from the times of a table's rows. Its thresholds are hand-set."""

from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from undiffuse.errors import InputError
from undiffuse.kinds.series.calendar import WEEK, YEAR, Calendar, day_keys, months_of, week_slots
from undiffuse.kinds.series.stamps import Stamps
from undiffuse.kinds.table import clock
from undiffuse.kinds.table.clock import DAY

ROUND_STEPS = np.array(
    [size * count for size in (1, 60) for count in (1, 2, 5, 10, 15, 20, 30)]
    + [3600 * count for count in (1, 2, 3, 4, 6, 8, 12, 24, 168)]
)
MOST_TICKS = 2**24


def intervals(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The positive ones between the neighbours in each series."""
    order = np.lexsort([times, series])
    apart = np.diff(times[order])[np.diff(series[order]) == 0]
    return apart[apart > 0]


def usual_step(apart: np.ndarray, dated: bool) -> float:
    """The shortest interval that is common, whatever the gaps and the jitter."""
    short = np.quantile(apart, 0.25, method="lower")
    near = apart[abs(apart / short - 1) < 0.4]
    error = abs(ROUND_STEPS / near.mean() - 1)
    if dated and error.min() < 0.02 and np.ptp(near):
        return float(ROUND_STEPS[error.argmin()])
    return round(float(np.median(near)), 6) if dated else float(f"{near.mean():.9g}")


def monthly_rule(wall: np.ndarray, series: np.ndarray) -> Calendar | None:
    """By the rule that explains the most dates, if they keep to one part of the month."""
    days, apart = clock.stamps(wall).dt.day, intervals(months_of(wall), series)
    usual = int(days.mode()[0])
    if not len(apart) or (abs(days - usual) <= 4).mean() < 0.9:
        return None
    step, anchor = float(np.quantile(apart, 0.25, method="lower")), wall.max()
    rules = [(31, ""), (usual, ""), (31, "backward"), (usual, "forward"), (usual, "backward")]
    options = [Calendar("month", step, day=day, roll=roll) for day, roll in rules]

    def explained(option: Calendar) -> int:
        ticks = option.ticks(wall, anchor).round().astype(np.int64)
        return int((option.times(ticks, anchor) // DAY == wall // DAY).sum())

    return max(options, key=explained)


def all_ticks(first: float, last: float, calendar: Calendar, origin: str) -> np.ndarray:
    if last - first > MOST_TICKS:
        raise InputError(
            f"The times of {origin} span {last - first:,.0f} steps, {calendar}, and the limit is "
            f"{MOST_TICKS:,}: is one of them mistyped?"
        )
    return np.arange(round(first), round(last) + 1)


def _opening_hours(wall: np.ndarray, present: np.ndarray, step: float) -> list[int]:
    """The slots of the week that are mostly there, if too many others are not for it to be chance.

    Under two weeks of data give every day the same hours.
    """
    size = max(step, 60)
    if WEEK % size or DAY % size or np.ptp(wall) < 2 * DAY:
        return []
    period = int((WEEK if np.ptp(wall) >= 11 * DAY else DAY) // size)
    slots = week_slots(wall, step) % period
    chances = np.bincount(slots, minlength=period)
    share = np.bincount(slots, present, period) / chances.clip(1)
    is_open = share > (least := 0.3 * np.quantile(share[share > 0], 0.75))
    by_chance = bdtr(np.floor(least * chances), chances, share[is_open].mean()).mean()
    if 1 - is_open.mean() < max(0.04, 3 * by_chance):
        return []
    return np.flatnonzero(np.tile(is_open, int(WEEK // size) // period)).tolist()


def _holidays(wall: np.ndarray, present: np.ndarray) -> list[int]:
    """Days of the year that are missing in every year, more often than chance would have it."""
    days, codes = np.unique(wall // DAY, return_inverse=True)
    absent = np.bincount(codes, present) == 0
    keys, codes, counts = np.unique(day_keys(days * DAY), return_inverse=True, return_counts=True)
    always = np.bincount(codes.ravel(), np.tile(absent, 3)) == counts
    least = 2  # Years.
    while (absent.mean() ** counts[counts >= least]).sum() > 0.2:
        least += 1
    return keys[always & (counts >= least)].tolist()


def _misfit(calendar: Calendar, times: np.ndarray) -> float:
    ticks = calendar.ticks(times, calendar.anchor(times))
    return round(float(abs(ticks - ticks.round()).mean()), 4)


def infer_calendar(stamps: Stamps, series: np.ndarray) -> Calendar:
    """`series` numbers each row's series."""
    wall, origin = stamps.wall, stamps.cells.sheet.origin
    if not len(apart := intervals(stamps.universal, series)):
        raise InputError(f"No series of {origin} has two different times: check `time` and `id`.")
    step = usual_step(apart, stamps.dated)
    if not stamps.dated:
        return Calendar("number", step)
    yearly = bool(np.ptp(wall) + step >= 2 * YEAR and step < 0.9 * YEAR)
    if step > 27 * DAY and (monthly := monthly_rule(wall, series)):
        return replace(monthly, yearly=yearly)
    calendar = Calendar("second", step, yearly=yearly)
    ticks = calendar.ticks(wall, anchor := calendar.anchor(wall))
    every = all_ticks(ticks.min(), ticks.max(), calendar, origin)
    times, present = calendar.times(every, anchor), np.isin(every, ticks.round())
    calendar = replace(calendar, open=_opening_hours(times, present, step))
    if step <= DAY and np.ptp(wall) > YEAR:
        expected = calendar.expects(times)
        calendar = replace(calendar, holidays=_holidays(times[expected], present[expected]))
    universal, local = _misfit(calendar, stamps.universal), _misfit(calendar, wall)
    even = universal < local or (universal == local and step < DAY)
    return replace(calendar, universal=even and not calendar.open)


def season_of(values: np.ndarray, longest: int) -> int:
    """The period of series, (N, C), that no calendar explains; or 1.

    It is the first peak of their autocorrelation that stands out nearly as far as any.
    """
    from scipy.signal import detrend, find_peaks

    values = values[:, ~np.isnan(values).all(0)]
    x = detrend(np.where(np.isnan(values), np.nanmean(values, 0), values), 0)
    power = abs(np.fft.rfft(x / x.std(0).clip(1e-30), 2 * len(x), 0)) ** 2
    correlation = np.fft.irfft(power.mean(1))[: min(longest + 2, len(x) // 3)] / len(x)
    if len(correlation) < 4:
        return 1
    trend = np.polyval(np.polyfit(lags := np.arange(len(correlation)), correlation, 2), lags)
    peaks, about = find_peaks(correlation - trend, prominence=0)
    heights = about["prominences"]
    if not len(peaks) or heights.max() < max(0.1, 6 / len(x) ** 0.5):
        return 1
    return int(peaks[heights > 0.8 * heights.max()][0])
