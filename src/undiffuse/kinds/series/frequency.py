"""Inferring a `Calendar` from the times of a table's rows. Its thresholds are hand-set."""

from dataclasses import replace

import numpy as np
from scipy.special import entr

from undiffuse.errors import InputError
from undiffuse.files.columns import clock
from undiffuse.files.columns.clock import DAY, WEEK
from undiffuse.kinds.series.calendar import Calendar, day_keys, months_of
from undiffuse.kinds.series.cycles import CYCLES, MONTH, YEAR, places
from undiffuse.kinds.series.stamps import Timestamps

ROUND_STEPS = np.array(
    [size * count for size in (1, 60) for count in (1, 2, 5, 10, 15, 20, 30)]
    + [3600 * count for count in (1, 2, 3, 4, 6, 8, 12, 24, 168)]
)
MOST_TICKS = 2**24
OFF_STEP = 0.1  # With this share of the times off a step, a finer one is tried.
FEWEST_ADJACENT = 0.02  # The share of intervals that must be a finer step, if it has no pattern.
EVIDENCE = 2.0  # The nats that a pattern must save, beyond the cost of describing it.
FEWEST_CLOSED = 0.04  # The share of ticks that a pattern must close. Fewer may be holidays.
FEWEST_CLOSED_MONTHLY = 0.4  # With fewer, a monthly pattern would only restate the weekends.


def intervals(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    """List the positive intervals between neighbouring times of each series."""
    order = np.lexsort([times, series])
    apart = np.diff(times[order])[np.diff(series[order]) == 0]
    return apart[apart > 0]


def _short_interval(apart: np.ndarray) -> float:
    """Pick the lower quartile of intervals, or the least if most rows are absent from its grid."""
    least, quartile = np.quantile(apart, [0, 0.25], method="lower")
    on_grid = not (apart % least).any() and (apart == least).mean() > FEWEST_ADJACENT
    return float(least if on_grid and (apart % quartile > 0).mean() > OFF_STEP else quartile)


def usual_step(apart: np.ndarray, dated: bool) -> float:
    """Find the shortest interval that is common, whatever the gaps and the jitter."""
    short = _short_interval(apart)
    near = apart[abs(apart / short - 1) < 0.4]
    error = abs(ROUND_STEPS / near.mean() - 1)
    if dated and error.min() < 0.02 and np.ptp(near):
        return float(ROUND_STEPS[error.argmin()])
    return round(float(np.median(near)), 6) if dated else float(f"{near.mean():.12g}")


def _share_explained(calendar: Calendar, wall: np.ndarray) -> float:
    """Return the share of the times that fall on a day which the calendar expects."""
    ticks = calendar.ticks(wall, anchor := calendar.anchor(wall)).round().astype(np.int64)
    return float(
        ((calendar.times(ticks, anchor) // DAY == wall // DAY) & calendar.expects(wall)).mean()
    )


def monthly_rule(wall: np.ndarray, series: np.ndarray) -> Calendar | None:
    """Find the monthly calendar that explains the most dates, if they keep to about one day."""
    days, apart = clock.stamps(wall).dt.day, intervals(months_of(wall), series)
    usual = int(days.mode()[0])
    if not len(apart) or (abs(days - usual) <= 4).mean() < 0.9:
        return None
    step = _short_interval(apart)
    rules = [(31, ""), (usual, ""), (31, "backward"), (usual, "forward"), (usual, "backward")]
    options = [Calendar("month", step, day=day, roll=roll) for day, roll in rules]
    return max(options, key=lambda option: _share_explained(option, wall))


def all_ticks(first: float, last: float, calendar: Calendar, origin: str) -> np.ndarray:
    """Return every tick from `first` to `last`, or raise an InputError if they are too many."""
    if last - first > MOST_TICKS:
        raise InputError(
            f"The times of {origin} span {last - first:,.0f} steps, {calendar}, and the limit is "
            f"{MOST_TICKS:,}: is one of them mistyped?"
        )
    return np.arange(round(first), round(last) + 1)


def _code_length(flags: np.ndarray) -> float:
    """Return the code length of independent Bernoulli flags, in nats."""
    share = flags.sum() / max(1, len(flags))
    return len(flags) * float(entr(share) + entr(1 - share))


def _ticks(calendar: Calendar, wall: np.ndarray, origin: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the times of all ticks from the first row to the last, and which have a row."""
    ticks = calendar.ticks(wall, anchor := calendar.anchor(wall))
    every = all_ticks(ticks.min(), ticks.max(), calendar, origin)
    return calendar.times(every, anchor), np.isin(every, ticks.round())


def _with_pattern(
    calendar: Calendar, wall: np.ndarray, origin: str, zeros: bool, cycles: float = 1.9
) -> Calendar:
    """Add the repeating pattern that describes most briefly which ticks have rows, if one pays.

    A place of a cycle is open if it mostly has rows; or, where absent rows are `zeros`, if it ever
    has one. The choice among cycles is by minimum description length (Rissanen 1978).
    The rows must span at least `cycles` repetitions of the pattern.
    """
    step, monthly = calendar.seconds, calendar.unit == "month"
    if not monthly and DAY % max(step, 60):
        return calendar
    times, present = _ticks(calendar, wall, origin)
    best, shortest = calendar, _code_length(present) - EVIDENCE
    for rank, (name, cycle) in enumerate(CYCLES.items()):
        suits = name == "months" if monthly else step == DAY or cycle.length <= WEEK
        repeats = np.ptp(wall) >= (11 * DAY if name == "week" else cycles * cycle.length)
        if not (suits and repeats) or present.all():
            continue
        own, codes = np.unique(places(name, times, step), return_inverse=True)
        share = np.bincount(codes, present) / np.bincount(codes)
        is_open = share > (0 if zeros else 0.3 * np.quantile(share[share > 0], 0.75))
        expected = is_open[codes]
        runs = np.count_nonzero(np.diff(is_open)) * np.log(len(own))
        nats = (
            _code_length(present[expected])
            + _code_length(present[~expected])
            + min(_code_length(is_open), runs)
        )
        nats += rank * (not monthly)  # The plainer cycles are the likelier.
        fewest = FEWEST_CLOSED_MONTHLY if cycle.length == MONTH else FEWEST_CLOSED
        if nats < shortest and 1 - expected.mean() >= fewest:
            best, shortest = replace(calendar, cycle=name, open=own[is_open].tolist()), nats
    return best


def _finer_steps(stamps: Timestamps, series: np.ndarray, step: float) -> list[float]:
    """List the finer steps to try, if many times are off the usual one, as Mondays and Thursdays.

    They are the times' resolution, and whole days for rows that come at any hour.
    """
    first = np.unique(series, return_index=True)[1][series]
    wall, universal = (clock.microseconds(x - x[first]) for x in (stamps.wall, stamps.universal))
    if step < 60 or min((x % round(step * 1e6) > 0).mean() for x in (wall, universal)) < OFF_STEP:
        return []
    resolution = float(np.gcd(np.gcd.reduce(wall), DAY * 10**6) / 1e6)
    shortest = max(60, np.ptp(stamps.wall) / MOST_TICKS)
    return [each for each in sorted({resolution, DAY}) if shortest <= each < step]


def _choose_step(
    stamps: Timestamps, series: np.ndarray, apart: np.ndarray, zeros: bool
) -> Calendar:
    """Choose the step, and the pattern on it."""
    wall, origin, step = stamps.wall, stamps.cells.sheet.origin, usual_step(apart, True)
    monthly = monthly_rule(wall, series) if step > 27 * DAY else None
    if monthly:
        monthly = _with_pattern(monthly, wall, origin, zeros)
        if _share_explained(monthly, wall) > 0.9:
            return monthly
    for finer in _finer_steps(stamps, series, step):
        fine = _with_pattern(Calendar("second", float(finer)), wall, origin, zeros, cycles=1.2)
        times, present = _ticks(fine, wall, origin)
        uneven = len(fine.open) > 1 or fine.length > WEEK
        if (
            uneven
            and _share_explained(fine, wall) > 0.9
            and present[fine.expects(times)].mean() > 0.55
        ):
            return fine
        if (apart == finer).mean() > FEWEST_ADJACENT:  # Most rows are absent, and by no pattern.
            return fine
    return monthly or _with_pattern(Calendar("second", step), wall, origin, zeros)


def _holidays(wall: np.ndarray, present: np.ndarray) -> list[int]:
    """Find the days of the year that are missing every year, more often than by chance."""
    days, codes = np.unique(wall // DAY, return_inverse=True)
    absent = np.bincount(codes, present) == 0
    keys, codes, counts = np.unique(day_keys(days * DAY), return_inverse=True, return_counts=True)
    always = np.bincount(codes.ravel(), np.tile(absent, 3)) == counts
    least = 2  # The fewest years in which a holiday must be missing.
    while (absent.mean() ** counts[counts >= least]).sum() > 0.2:
        least += 1
    return keys[always & (counts >= least)].tolist()


def _misfit(calendar: Calendar, times: np.ndarray) -> float:
    """Return the mean distance of the times from the calendar's ticks, in steps."""
    ticks = calendar.ticks(times, calendar.anchor(times))
    return round(float(abs(ticks - ticks.round()).mean()), 4)


def infer_calendar(stamps: Timestamps, series: np.ndarray, zeros: bool = False) -> Calendar:
    """Infer the frequency from each row's time and series. With `zeros`, absent rows mean 0."""
    wall, origin = stamps.wall, stamps.cells.sheet.origin
    if not len(apart := intervals(stamps.universal, series)):
        raise InputError(f"No series of {origin} has two different times: check `time` and `id`.")
    if not stamps.dated:
        return Calendar("number", usual_step(apart, False))
    calendar = _choose_step(stamps, series, apart, zeros)
    step = calendar.seconds
    span = np.ptp(wall) + step / calendar.open_share
    calendar = replace(calendar, yearly=bool(span >= 2 * YEAR - DAY and step < 0.9 * YEAR))
    if calendar.unit == "month":
        return replace(calendar, trading=calendar.yearly and calendar.step in (1, 3))
    if step <= DAY and np.ptp(wall) > YEAR and not (zeros or calendar.sparse):
        times, present = _ticks(calendar, wall, origin)
        expected = calendar.expects(times)
        calendar = replace(calendar, holidays=_holidays(times[expected], present[expected]))
    universal, local = _misfit(calendar, stamps.universal), _misfit(calendar, wall)
    even = universal < local or (universal == local and step < DAY)
    return replace(calendar, universal=even and not calendar.open)


def season_of(values: np.ndarray, longest: int) -> int:
    """Find the seasonal period of series, (N, C), from their values alone, or return 1.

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
