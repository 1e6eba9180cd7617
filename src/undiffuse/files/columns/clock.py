"""Times as seconds since 1970: to timestamps and back, their regular steps, and time zones."""

import re
from email.utils import parsedate_tz

import numpy as np
import pandas as pd

DAY, HOUR = 86400, 3600
WEEK, MONDAY = 7 * DAY, 4 * DAY  # The second is the first Monday of 1970.
RANGE = (-6.2e10, 2.5e11)  # The seconds since 1970 that every time zone can show.
STEPS = (DAY, HOUR, 60, 1, 1e-3, 1e-6)  # Resolutions in seconds, from a day to a microsecond.
PARTS = ("year", "month", "day", "weekday", "hour")  # What `part_of` reads from a date.
REGULAR = 8  # With this many values, a common step such as a week is no accident.
ODD_ROWS, ODD_VALUES = 0.01, 0.05  # The shares that may be off a step which the rest keep.
_LAST = np.datetime64("9999-12-31T23:59:59.999999").astype(np.int64)
_OFFSET = re.compile(r"([-+])(\d\d?):?(\d\d)?(?!\d)")


def seconds(stamps: pd.Series) -> np.ndarray:
    """Convert timestamps to seconds since 1970, in UTC if they have a time zone. NaT gives NaN."""
    naive = stamps.dt.tz_convert(None) if stamps.dt.tz else stamps
    return np.where(naive.isna(), np.nan, naive.to_numpy("datetime64[us]").astype(np.int64) / 1e6)


def microseconds(values: np.ndarray) -> np.ndarray:
    """Seconds as whole microseconds. Centuries from 1970, a float holds only milliseconds."""
    values = np.nan_to_num(values)
    coarse = np.round(values * 1e3).astype(np.int64) * 1000
    return np.where(np.abs(values) > 1e10, coarse, np.round(values * 1e6).astype(np.int64))


def stamps(values: np.ndarray) -> pd.Series:
    """Convert seconds since 1970 to timestamps without a time zone. NaN gives NaT."""
    times = microseconds(values).clip(max=_LAST).astype("datetime64[us]")
    times[np.isnan(values)] = np.datetime64("NaT", "us")
    return pd.Series(times)


def resolution(values: np.ndarray) -> float:
    """The largest of `STEPS` that divides every value."""
    whole = microseconds(values)
    return next(step for step in STEPS if not (whole % round(step * 1e6)).any())


def on_step(values: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """A mask of the distinct times that keep the largest step which nearly all of them share.

    It leaves out a stray time among dates, or 01:00 on a day whose clocks skip midnight. `counts`
    are the rows that hold each time.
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
    """The (step, phase) of distinct times: a day and nine hours, if all are at 09:00."""
    whole = microseconds(values)
    step = int(np.gcd.reduce(whole - whole[0]))
    if len(values) < REGULAR or not step:
        step = round(1e6 * resolution(values - values[0] if len(values) > 2 else values))
    return step / 1e6, int(whole[0] % step) / 1e6


def monthly(values: np.ndarray) -> bool:
    """Whether all are at one time of day, and on one day of the month or on its last."""
    days = stamps(values).dt
    same_day = days.day.nunique() == 1 or days.is_month_end.all()
    return bool(same_day and resolution(values - values[0]) == DAY)


def part_of(seconds: np.ndarray, part: str) -> np.ndarray:
    """Each date's year, month, day, weekday or hour, counted from 0, or NaN for none."""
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
    """The seconds by which +01:00 or EST is ahead of UTC. 0 for a name that RFC 2822 lacks."""
    if match := _OFFSET.search(zone):
        sign, hours, minutes = match.groups("0")
        return float(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes))
    fields = parsedate_tz(f"1 Jan 2000 00:00 {zone}")
    return float((fields and fields[9]) or 0)


def local(values: np.ndarray, region: str) -> np.ndarray:
    """What the clocks of a region, such as Europe/Berlin, show at these times in UTC."""
    return seconds(stamps(values).dt.tz_localize("UTC").dt.tz_convert(region).dt.tz_localize(None))


def wall_time(values: np.ndarray, ahead: float, region: str) -> np.ndarray:
    """What a region's clocks show, or without one, clocks that are `ahead` by so many seconds."""
    return local(values, region) if region else values + ahead


def universal(values: np.ndarray, region: str) -> np.ndarray:
    """The inverse of `local`. Of an hour that comes twice, this takes the first."""
    first = np.ones(len(values), bool)
    zoned = stamps(values).dt.tz_localize(region, ambiguous=first, nonexistent="shift_forward")
    return seconds(zoned)


def region_of(zone: object) -> str:
    """The name under which pandas finds a time zone again, or UTC if there is none."""
    name = re.sub(r"^tzfile\('(.*zoneinfo/)?(.*)'\)$", r"\2", str(zone))
    try:
        pd.DatetimeTZDtype(tz=name)
    except (KeyError, ValueError, TypeError):
        return "UTC"
    return name
