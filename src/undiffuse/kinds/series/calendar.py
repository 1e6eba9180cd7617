"""The frequency of a series, and the calendar features of each of its steps.

A tick is a whole number of steps from an anchor. A slot is a tick at which values are expected:
one that is in the pattern which repeats each day, week, month or year, and on no holiday.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from undiffuse.files.columns import clock
from undiffuse.files.columns.clock import DAY, MONDAY, WEEK
from undiffuse.kinds.series.cycles import CYCLES, MONTH, YEAR, places, slots_in_a_day

HARMONICS, WEEKEND_HARMONICS, YEAR_HARMONICS = 8, 3, 4
EASTER_IN_MARCH = 0.37  # The usual share of the eight days up to Easter Monday.
_SPRING = np.arange(1, 4).astype("m8[M]")  # From January to February, March and April.
UNITS = {"week": WEEK, "day": DAY, "hour": 3600, "minute": 60, "second": 1}


def months_of(times: np.ndarray) -> np.ndarray:
    """Convert seconds since 1970 to whole months since January 1970."""
    return (times // DAY).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)


def day_keys(wall: np.ndarray) -> np.ndarray:
    """Return three keys for each day, by which a holiday may recur each year: (3, N).

    The first is the date, such as 1225. The second is the month, weekday and count, such as 11134
    for the fourth Thursday of November. The third has a count of 9 on a month's last such weekday,
    and is 0 on other days.
    """
    days = pd.DatetimeIndex(clock.stamps(wall))
    weekly = 10_000 + 100 * days.month + 10 * days.day_of_week
    last = np.where(days.day + 7 > days.days_in_month, weekly + 9, 0)
    return np.stack([100 * days.month + days.day, weekly + (days.day + 6) // 7, last])


def _fourier_terms(phase: np.ndarray, count: int) -> list[np.ndarray]:
    angles = [(2 * np.pi * (k * phase % 1)).astype(np.float32) for k in range(1, count + 1)]
    return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]


def _trading_day_features(wall: np.ndarray, months: int) -> dict[str, list[np.ndarray]]:
    """Return the trading-day, leap-day and Easter regressors of X-13ARIMA-SEATS."""
    first = (months_of(wall) // months * months).astype("M8[M]")
    after = first + np.timedelta64(months, "M")
    start, stop = first.astype("M8[D]"), after.astype("M8[D]")
    days, year = (stop - start).astype(int), first.astype("M8[Y]")
    extra = [np.busday_count(start, stop, np.arange(7) == day) - days / 7 for day in range(7)]
    february, march, april = ((first <= year + k) & (year + k < after) for k in _SPRING)
    years = pd.DatetimeIndex(year.astype("M8[s]"))
    easter = np.array([each + pd.offsets.Easter() for each in years], "M8[D]")
    early = (((year + _SPRING[2]) - easter).astype(int) + 6).clip(0, 8) / 8 - EASTER_IN_MARCH
    return {
        "working days": [np.sum(extra[:5], 0)],
        "weekdays": extra,
        "leap day": [february * (years.is_leap_year - 0.25)],
        "Easter": [early * march - early * april],
    }


@dataclass(frozen=True)
class Calendar:
    """The frequency of a series: its step, and the pattern of the times that have values.

    Attributes:
        unit: The unit of `step`: "second", "month", or "number" for a column that only counts.
        universal: Whether steps are even in UTC, and not in local time.
        day: For monthly steps, the day of the month. 31 means the last.
        roll: For monthly steps, how a weekend date moves: "forward", "backward" or "".
        open: The `places` in the cycle that have values. It is empty if all do.
        holidays: The `day_keys` of the days that have no values.
        yearly: Whether the data is long enough to learn the time of year from.
        cycle: The key in `CYCLES` of the cycle within which the pattern repeats.
        trading: Whether months and quarters get trading-day, leap-day and Easter features.
    """

    unit: str
    step: float
    universal: bool = False
    day: int = 0
    roll: str = ""
    open: list[int] = field(default_factory=list)
    holidays: list[int] = field(default_factory=list)
    yearly: bool = False
    cycle: str = "week"
    trading: bool = False

    @property
    def seconds(self) -> float:
        """The mean length of a step, in seconds."""
        return self.step * (MONTH if self.unit == "month" else 1)

    @property
    def length(self) -> float:
        """The seconds after which the pattern repeats, or 0 without one."""
        return CYCLES[self.cycle].length if self.open else 0.0

    def anchor(self, times: np.ndarray) -> float:
        """Return a time near the last of `times` that lies on their grid of steps."""
        last = times.max()
        if self.unit == "month":
            return float(last)
        turns = np.exp(2j * np.pi * (times[-1000:] - last) / self.step)
        middle = np.angle(turns.mean())
        offset = (middle + np.median(np.angle(turns / np.exp(1j * middle)))) * self.step / 2 / np.pi
        anchor = last + round(offset, 6)
        whole = np.round(anchor / self.step) * self.step
        jitters = np.ptp(turns.imag) > 1e-6  # Then it is most likely around round times.
        return float(whole if jitters and abs(whole - anchor) < 0.02 * self.step else anchor)

    def ticks(self, times: np.ndarray, anchor: float) -> np.ndarray:
        """Count the steps from the anchor to each time. One off the step gets a fraction."""
        if self.unit == "month":
            return (months_of(times) - months_of(np.array(anchor))) / self.step
        return (times - anchor) / self.step

    def times(self, ticks: np.ndarray, anchor: float) -> np.ndarray:
        """Return the time of each tick, which undoes `ticks`."""
        if self.unit != "month":
            times = anchor + ticks * self.step
            return times.round(9) if self.step % 1 else times
        months = (months_of(np.array(anchor)) + ticks * int(self.step)).astype("M8[M]")
        day, after = np.timedelta64(1, "D"), months + np.timedelta64(1, "M")
        days = np.minimum(months.astype("M8[D]") + self.day * day, after.astype("M8[D]")) - day
        if self.roll:
            days = np.busday_offset(days, 0, self.roll)  # type: ignore[call-overload]
        return days.astype(np.int64) * DAY + anchor % DAY

    def expects(self, wall: np.ndarray) -> np.ndarray:
        """Return a mask of the local times that are in the pattern and on no holiday."""
        expected = np.ones(len(wall), bool)
        if self.open:
            expected = np.isin(places(self.cycle, wall, self.seconds), self.open)
        if self.holidays:
            days, codes = np.unique(wall // DAY, return_inverse=True)
            expected &= ~np.isin(day_keys(days * DAY), self.holidays)[:, codes].any(0)
        return expected

    @property
    def _open_days(self) -> int:
        """The number of days, or months, in a cycle that have slots."""
        return len({place // slots_in_a_day(self.seconds) for place in self.open})

    @property
    def open_share(self) -> float:
        """The share of the ticks that are in the pattern."""
        if not self.open:
            return 1.0
        if self.cycle == "months" and self.unit != "month":
            return self._open_days / 12
        return min(1.0, len(self.open) * max(self.seconds, 60) / self.length)

    @property
    def sparse(self) -> bool:
        """Whether the pattern has so few days of a month or a year that weekdays do not matter."""
        return self.length > WEEK and self.open_share < 0.25

    @property
    def seasons(self) -> list[int]:
        """The seasonal periods in slots: a day and a week, or else a month and a year."""
        if self.unit == "number":
            return []
        year = self.open_share * YEAR / self.seconds
        if self.sparse or self.seconds >= WEEK:
            counts = [year / 12, year] if self.length == MONTH else [year]
        else:
            day = (
                len(self.open) / self._open_days * max(1, 60 / self.step)
                if self.open
                else DAY / self.step
            )
            counts = [day, (self.open_share if self.length <= WEEK else 1) * WEEK / self.step]
        return [round(count) for count in counts if count >= 1.5]

    def features(self, wall: np.ndarray) -> dict[str, list[np.ndarray]]:
        """Return the calendar features of each local time, in named groups."""
        groups: dict[str, list[np.ndarray]] = {}
        if self.unit == "second" and self.step < WEEK and not self.sparse:
            weekday = (wall - MONDAY) % WEEK // DAY
            groups["day of the week"] = [weekday == day for day in range(7)]
            if self.step < DAY:
                waves = _fourier_terms(wall / DAY, min(HARMONICS, max(1, int(DAY / self.step / 2))))
                weekend = [wave * (weekday > 4) for wave in waves[: 2 * WEEKEND_HARMONICS]]
                groups["time of day"] = waves + weekend
            elif self.step == DAY:
                starts = [
                    months_of(wall + k * DAY) - months_of(wall + (k - 1) * DAY) for k in (0, 1)
                ]
                groups["turn of the month"] = starts
        if self.yearly and self.unit == "month":
            groups["month"] = [months_of(wall) % 12 == month for month in range(12)]
        elif self.yearly:
            groups["time of year"] = _fourier_terms(wall / YEAR, YEAR_HARMONICS)
        return groups | (_trading_day_features(wall, int(self.step)) if self.trading else {})

    @cached_property
    def feature_groups(self) -> dict[str, int]:
        """The number of features in each group."""
        return {name: len(group) for name, group in self.features(np.zeros(1)).items()}

    @property
    def feature_count(self) -> int:
        return sum(self.feature_groups.values())

    def __str__(self) -> str:
        count, unit = self.step, self.unit
        if unit == "number":
            return f"in steps of {count:g}"
        if unit == "second":
            unit = next((name for name, size in UNITS.items() if count % size == 0), unit)
            count /= UNITS[unit]
        words = f"every {unit}" if count == 1 else f"every {count:g} {unit}s"
        if self.day == 31:
            words += f", on its last {'business ' * bool(self.roll)}day"
        if self.length > WEEK or (self.length == WEEK and self._open_days < 7):
            days = CYCLES[self.cycle].words.format("s" * (self._open_days > 1))
            words += f", on {self._open_days} {days}"
        if 0 < len(self.open) < self._open_days * (slots := slots_in_a_day(self.seconds)):
            words += f", for {24 * len(self.open) / self._open_days / slots:.3g} hours a day"
        return words + ", but for yearly holidays" * bool(self.holidays)
