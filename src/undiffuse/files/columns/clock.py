"""Work with times as seconds since 1970: convert them, find their step, and shift time zones."""

import re
from email.utils import parsedate_tz

import numpy as np
import pandas as pd

DAY, HOUR = 86400, 3600
WEEK, MONDAY = 7 * DAY, 4 * DAY  # `MONDAY` is the first Monday of 1970.
RANGE = (-6.2e10, 2.5e11)  # The seconds since 1970 that every time zone can show.
STEPS = (DAY, HOUR, 60, 1, 1e-3, 1e-6)  # Resolutions in seconds, from a day to a microsecond.
PARTS = ("year", "month", "day", "weekday", "hour")  # What `part_of` reads from a date.
REGULAR = 8  # A step that this many values share, such as a week, is no accident.
# The shares of rows and of distinct values that may be off the step of the rest.
ODD_ROWS, ODD_VALUES = 0.01, 0.05
_LAST = np.datetime64("9999-12-31T23:59:59.999999").astype(np.int64)
_OFFSET = re.compile(r"([-+])(\d\d?):?(\d\d)?(?!\d)")


def seconds(stamps: pd.Series) -> np.ndarray:
    """Convert timestamps to seconds since 1970, in UTC if they have a time zone. NaT gives NaN."""
    naive = stamps.dt.tz_convert(None) if stamps.dt.tz else stamps
    return np.where(naive.isna(), np.nan, naive.to_numpy("datetime64[us]").astype(np.int64) / 1e6)


def microseconds(values: np.ndarray) -> np.ndarray:
    """Convert seconds to whole microseconds.

    Centuries away from 1970 a float holds only milliseconds, so such times are rounded to those.
    """
    values = np.nan_to_num(values)
    coarse = np.round(values * 1e3).astype(np.int64) * 1000
    return np.where(np.abs(values) > 1e10, coarse, np.round(values * 1e6).astype(np.int64))


def stamps(values: np.ndarray) -> pd.Series:
    """Convert seconds since 1970 to timestamps without a time zone. NaN gives NaT."""
    times = microseconds(values).clip(max=_LAST).astype("datetime64[us]")
    times[np.isnan(values)] = np.datetime64("NaT", "us")
    return pd.Series(times)


def resolution(values: np.ndarray) -> float:
    """Return the largest of `STEPS` that divides every value."""
    whole = microseconds(values)
    return next(step for step in STEPS if not (whole % round(step * 1e6)).any())


def on_step(values: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """Mark the distinct times that lie on the largest step that nearly all of them share.

    The mask leaves out a stray time of day among dates, or 01:00 on a day whose clocks skip
    midnight. `counts` is the number of rows that hold each time.
    """
    whole = microseconds(values)
    counts = np.ones(len(whole)) if counts is None else counts
    if len(whole) * ODD_VALUES >= 1:
        # Most runs of neighbours hold no odd time, so their commonest divisor is the rest's step.
        gaps = np.diff(np.sort(whole))
        runs = gaps[: len(gaps) // REGULAR * REGULAR].reshape(-1, REGULAR)
        divisors, votes = np.unique(np.gcd.reduce(runs, axis=1), return_counts=True)
        steps = {max(1, int(divisors[votes.argmax()])), *(round(1e6 * step) for step in STEPS)}
        for step in sorted(steps, reverse=True):
            phases = whole % step
            odd = phases != np.median(phases)
            if odd.mean() <= ODD_VALUES and counts[odd].sum() <= ODD_ROWS * counts.sum():
                return ~odd
    return np.ones(len(whole), bool)


def grid(values: np.ndarray) -> tuple[float, float]:
    """Return the (step, phase) of distinct times, such as a day and nine hours for 09:00 daily."""
    whole = microseconds(values)
    step = int(np.gcd.reduce(whole - whole[0]))
    if len(values) < REGULAR or not step:
        step = round(1e6 * resolution(values - values[0] if len(values) > 2 else values))
    return step / 1e6, int(whole[0] % step) / 1e6


def monthly(values: np.ndarray) -> bool:
    """Return whether all times share a time of day, and a day of the month or the month's end."""
    days = stamps(values).dt
    same_day = days.day.nunique() == 1 or days.is_month_end.all()
    return bool(same_day and resolution(values - values[0]) == DAY)


def part_of(seconds: np.ndarray, part: str) -> np.ndarray:
    """Return each date's year, month, day, weekday or hour, counted from 0. NaN stays NaN."""
    days = np.floor(np.nan_to_num(seconds) / DAY).astype(np.int64)
    months = days.astype("M8[D]").astype("M8[M]")
    parts = {
        "year": months.astype(np.int64) // 12,
        "month": months.astype(np.int64) % 12,
        "day": days - months.astype("M8[D]").astype(np.int64),
        "weekday": (days + 3) % 7,
        "hour": np.nan_to_num(seconds) % DAY // HOUR,
    }
    return np.where(np.isnan(seconds), np.nan, parts[part])


def offset(zone: str) -> float:
    """Return the seconds by which a zone such as +01:00 or EST is ahead of UTC.

    A name that RFC
    2822 lacks gives 0.
    """
    if match := _OFFSET.search(zone):
        sign, hours, minutes = match.groups("0")
        return float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes))
    fields = parsedate_tz(f"1 Jan 2000 00:00 {zone}")
    return float((fields and fields[9]) or 0)


def local(values: np.ndarray, region: str) -> np.ndarray:
    """Convert times in UTC to the local time of a region, such as Europe/Berlin."""
    return seconds(stamps(values).dt.tz_localize("UTC").dt.tz_convert(region).dt.tz_localize(None))


def wall_time(values: np.ndarray, ahead: float, region: str) -> np.ndarray:
    """Convert times to the local time of `region`, or without a region add `ahead` seconds."""
    return local(values, region) if region else values + ahead


def universal(values: np.ndarray, region: str) -> np.ndarray:
    """Convert a region's local times to UTC. An hour that occurs twice is taken as the first."""
    first = np.ones(len(values), bool)
    zoned = stamps(values).dt.tz_localize(region, ambiguous=first, nonexistent="shift_forward")
    return seconds(zoned)


def region_of(zone: object) -> str:
    """Return the name under which pandas finds a time zone again, or UTC if there is none."""
    name = re.sub(r"^tzfile\('(.*zoneinfo/)?(.*)'\)$", r"\2", str(zone))
    try:
        pd.DatetimeTZDtype(tz=name)
    except (KeyError, ValueError, TypeError):
        return "UTC"
    return name
