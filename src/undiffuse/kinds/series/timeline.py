"""The slots that a table's series share, and the slot of each row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns import clock
from undiffuse.files.columns.clock import DAY, WEEK
from undiffuse.kinds.series.calendar import Calendar
from undiffuse.kinds.series.frequency import all_ticks, intervals, usual_step
from undiffuse.kinds.series.stamps import Timestamps

MOST_JITTER = 0.3  # How far a time may lie from its slot, in steps.
RESAMPLE = "Resample it to one frequency first"


@dataclass(frozen=True)
class Timeline:
    """The consecutive slots that all series of a table share.

    Attributes:
        times: Each slot's time, in UTC if the calendar is `universal`, and otherwise local.
        features: Each slot's calendar features: (slots, F).
    """

    times: np.ndarray
    features: np.ndarray

    @staticmethod
    def of(calendar: Calendar, times: np.ndarray, wall: np.ndarray) -> "Timeline":
        """Build the timeline of `times`, with features from their local times, `wall`."""
        features = np.empty((len(times), calendar.feature_count), np.float32)
        for start in range(0, len(times), 2**16):
            groups = calendar.features(wall[start : start + 2**16]).values()
            for place, feature in enumerate(each for group in groups for each in group):
                features[start : start + 2**16, place] = feature
        return Timeline(times, features)


def ticks_for(calendar: Calendar, slots: int) -> int:
    """Return a count of ticks that holds `slots` slots, despite weekends and holidays."""
    closed = max(3 * WEEK, calendar.length) / calendar.seconds
    closed *= bool(calendar.open or calendar.holidays)
    return int(1.2 * slots / calendar.open_share + closed) + 1


def require_step(calendar: Calendar, stamps: Timestamps, series: np.ndarray) -> None:
    """Raise an InputError if the times have another frequency than a model's calendar."""
    apart = intervals(stamps.universal, series)
    if len(apart) < 3:
        return
    origin, step = stamps.cells.sheet.origin, calendar.seconds
    if calendar.open:
        times = calendar.times(np.arange(ticks_for(calendar, 50)), calendar.anchor(stamps.wall))
        step = usual_step(np.diff(times[calendar.expects(times)]), True)
    found = usual_step(apart, stamps.dated)
    if found < 0.7 * step or apart.min() > 1.4 * step:
        own = Calendar("second" if stamps.dated else "number", found)
        raise InputError(f"{origin} has a row {own}, and the model one {calendar}. {RESAMPLE}.")
    if (share := calendar.expects(stamps.wall).mean()) <= 0.5:
        raise InputError(
            f"The model has a row {calendar}, and {1 - share:.0%} of those of {origin} come at "
            "other times: train a model on these."
        )


def at_change_of_clocks(wall: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Mask the times in Sunday nights of spring and autumn, when daylight saving may change."""
    if calendar.unit != "second" or calendar.step > 3600:
        return np.zeros(len(wall), bool)
    shown = pd.DatetimeIndex(clock.stamps(wall + 3600))
    return (shown.day_of_week == 6) & (shown.hour <= 4) & shown.month.isin([3, 4, 9, 10, 11])


def _refuse_duplicates(
    stamps: Timestamps, calendar: Calendar, pairs: np.ndarray, ids: bool
) -> None:
    """Raise an InputError for `pairs` of rows, (2, N), in one slot, unless clocks went back."""
    wall = stamps.wall[pairs[0]]
    nights = pd.Series(wall).groupby((wall + 3600) // DAY)
    one_hour = (nights.transform("max") - nights.transform("min")).to_numpy() < 3600
    once = ~np.isin(pairs[0], pairs[1])
    wrong = ~(at_change_of_clocks(wall, calendar) & one_hour & once)
    if wrong.any():
        cells, (first, second) = stamps.cells, pairs[:, wrong.argmax()]
        remedy = "" if ids else " If the rows are of several series, name their column with `id`."
        raise InputError(
            f"The time {cells.text(cells.codes[second])!r} on {cells.sheet.place(second)} "
            f"duplicates that on {cells.sheet.place(first)}, for a series {calendar}; "
            f"{wrong.sum():,} row(s) in all do so. Keep one of each, or their mean.{remedy}"
        )


def lay_out(
    stamps: Timestamps, series: np.ndarray, calendar: Calendar, beyond: int
) -> tuple[Timeline, np.ndarray]:
    """Return the timeline from the first row to `beyond` past the last, and each row's slot.

    A row on a holiday or outside the opening hours makes a slot of its own.
    """
    times, cells = stamps.universal if calendar.universal else stamps.wall, stamps.cells
    exact = calendar.ticks(times, anchor := calendar.anchor(times))
    ticks = exact.round().astype(np.int64)
    if (off := abs(exact - ticks) > MOST_JITTER).any():
        row = int(off.argmax())
        raise InputError(
            f"{cells.sheet.origin} is not a regular series: most rows come {calendar}, but "
            f"{off.sum():,} lie between, such as {cells.text(cells.codes[row])!r} on "
            f"{cells.sheet.place(row)}. {RESAMPLE}."
        )
    order = np.lexsort([ticks, series])
    same = (np.diff(ticks[order]) == 0) & (np.diff(series[order]) == 0)
    if same.any():
        pairs = np.stack([order[:-1][same], order[1:][same]])
        _refuse_duplicates(stamps, calendar, pairs, bool(series.any()))
    last = ticks.max() + ticks_for(calendar, beyond)
    every = all_ticks(ticks.min(), last, calendar, cells.sheet.origin)
    times = calendar.times(every, anchor)
    wall = stamps.on_wall(times) if calendar.universal else times
    kept = calendar.expects(wall)
    kept[ticks - every[0]] = True
    return Timeline.of(calendar, times[kept], wall[kept]), kept.cumsum()[ticks - every[0]] - 1
