"""The cycles within which a series' times may repeat, and the place of each day in them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from undiffuse.files.columns import clock
from undiffuse.files.columns.clock import DAY, WEEK

YEAR = 365.2425 * DAY
MONTH = YEAR / 12


class Cycle(NamedTuple):
    """A way to number days, such that the numbers repeat.

    Attributes:
        length: The seconds after which the numbers repeat.
        words: What a message calls the places, with {} for the ending of a plural.
        place: The function from days to their numbers.
    """

    length: float
    words: str
    place: Callable[[pd.DatetimeIndex], np.ndarray | pd.Index]


def _business_days(days: pd.DatetimeIndex, edge: int) -> np.ndarray:
    """Count business days from a month's start, or with an `edge` of 1 from the next month's."""
    dates = days.to_numpy().astype("M8[D]")
    first = dates.astype("M8[M]") + np.timedelta64(edge, "M")
    counts = np.busday_count(first.astype("M8[D]"), dates)
    return np.where(days.day_of_week < 5, counts, 99)


def _weekday_and_count(days: pd.DatetimeIndex, count: pd.Index) -> pd.Index:
    return 10 * days.day_of_week + count


# A folder stores these names, so each keeps its meaning. Of two that fit alike, the first wins.
CYCLES = {
    "day": Cycle(DAY, "", lambda days: 0 * days.day),
    "week": Cycle(WEEK, "day{} of the week", lambda days: days.day_of_week),
    "month": Cycle(MONTH, "day{} of the month", lambda days: days.day),
    "month with its end": Cycle(
        MONTH, "day{} of the month", lambda days: np.where(days.is_month_end, 31, days.day)
    ),
    "weekday of the month": Cycle(
        MONTH, "weekday{} of the month", lambda days: _weekday_and_count(days, (days.day - 1) // 7)
    ),
    "weekday from the month's end": Cycle(
        MONTH,
        "weekday{} of the month",
        lambda days: _weekday_and_count(days, (days.days_in_month - days.day) // 7),
    ),
    "business day": Cycle(MONTH, "business day{} of the month", lambda d: _business_days(d, 0)),
    "business day from the month's end": Cycle(
        MONTH, "business day{} of the month", lambda days: _business_days(days, 1)
    ),
    "months": Cycle(YEAR, "month{} of the year", lambda days: days.month),
    "date": Cycle(YEAR, "day{} of the year", lambda days: 100 * days.month + days.day),
    "year": Cycle(YEAR, "day{} of the year", lambda days: days.day_of_year),
}


def slots_in_a_day(step: float) -> int:
    """Count the places that a day has in a cycle. Steps under a minute share theirs."""
    return max(1, int(DAY // max(step, 60)))


def places(cycle: str, wall: np.ndarray, step: float) -> np.ndarray:
    """Number each time within a cycle, by its day and by its step of that day."""
    days, codes = np.unique(wall // DAY, return_inverse=True)
    numbers = np.asarray(CYCLES[cycle].place(pd.DatetimeIndex(clock.stamps(days * DAY))), np.int64)
    count = slots_in_a_day(step)
    return numbers[codes] * count + (wall % DAY // (DAY / count)).astype(np.int64)
