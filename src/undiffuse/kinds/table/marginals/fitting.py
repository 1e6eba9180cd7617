"""Choose and fit a column's marginal distribution, from a tally of its values."""

import numpy as np

from undiffuse.files.columns import clock
from undiffuse.files.columns.column import ORDERED
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.isolated import isolated_values
from undiffuse.files.columns.week import Week
from undiffuse.kinds.table.marginals.distributions import Discrete, Ordered, Peaks
from undiffuse.kinds.table.marginals.histogram import TAIL, histogram, monthly_histogram
from undiffuse.kinds.table.privacy.tally import Tally

FEW_VALUES = 20  # An ordered column with at most this many values, seen often, is discrete.
CROWDED = 0.25  # A column has peaks if one value holds more than this share of its rows.
SPIKES = 512  # About the most point masses in a distribution function.
SNAPPED = 0.05  # The greatest share of a list's rows that may move to a nearby, shared value.
# A list of at least `SEVERAL_SHARED` values has a tail if its rare values lie `LONG_TAIL` of its
# range beyond it.
SEVERAL_SHARED, LONG_TAIL = 5, 0.1


def is_complete(tally: Tally) -> bool:
    """Return whether the values seen so far are taken to be all that exist."""
    return tally.new_value_chance < 0.02 and len(tally) <= SPIKES


def is_list(tally: Tally, most: int) -> bool:
    """Return whether a column of numbers or dates is learned as a list of at most `most` values."""
    few = len(tally) <= max(2, min(FEW_VALUES, tally.people.sum() / 10))
    short = few or (is_complete(tally) and len(tally) <= most)
    return (short and tally.rare_share <= SNAPPED and not _has_tail(tally)) or _is_flag(tally)


def _has_tail(tally: Tally) -> bool:
    """Return whether enough people have rare values in a tail that a list would cut off."""
    shared = tally.values[tally.shared]
    if len(shared) < SEVERAL_SHARED:
        return False
    past = np.abs(tally.values - tally.values.clip(shared[0], shared[-1]))
    enough = tally.people[past > 0].sum() >= max(TAIL, tally.fewest)
    return bool(enough and np.median(past[past > 0]) > LONG_TAIL * np.ptp(shared))


def _is_flag(tally: Tally) -> bool:
    """Return whether the values are only 0 and 1, which reveal nothing about anyone."""
    return bool(np.isin(tally.values, (0, 1)).all())


def without_rare_outliers(tally: Tally) -> Tally:
    """Drop the far-off values of a few people, which even a rounded range would give away."""
    return tally.without(isolated_values(tally.values, tally.people) & ~tally.shared)


def can_be_smoothed(tally: Tally) -> bool:
    """Return whether enough people have these values for a density to be fitted to them."""
    return len(tally) > 1 and tally.people_in() >= tally.fewest


def _spikes(tally: Tally) -> np.ndarray:
    """Mark the values that become point masses."""
    least = 1 if is_complete(tally) else max(5, tally.people.sum() / 5000)
    if len(tally) > SPIKES:
        least = max(least, np.sort(tally.people)[-SPIKES])
    return tally.shared & (tally.people >= least) & tally.spikes()


def fit_ordered(tally: Tally) -> Ordered:
    """Fit F as point masses at the frequent values, and a histogram of the others."""
    column, form = tally.column, tally.column.form
    monthly = isinstance(form, DateForm) and clock.monthly(tally.values + form.offset)
    is_spike, edges, below = _spikes(tally), np.zeros(0), np.zeros(0)
    rest = tally.without(is_spike)
    if monthly and (tally.rare_share > SNAPPED or tally.shared.sum() < 2):
        spikes, rows = monthly_histogram(tally)
    elif (monthly or not can_be_smoothed(rest)) and tally.shared.sum() > 1:
        spikes, rows = tally.merged_into_shared()
    elif can_be_smoothed(rest):
        spikes, rows = tally.values[is_spike], tally.rows[is_spike]
        edges, below = histogram(rest)
    else:
        spikes, rows, (edges, below) = np.zeros(0), np.zeros(0), histogram(tally)
    points = np.concatenate([spikes, spikes, edges])
    stacked = np.append(0, rows.cumsum())
    heights = np.concatenate([stacked[:-1], stacked[1:], stacked[spikes.searchsorted(edges)]])
    week = form.week if isinstance(form, DateForm) else Week()
    if len(edges):
        heights = heights + np.interp(week.elapsed(points), week.elapsed(edges), below)
    order = np.lexsort([heights, points])
    shares = np.maximum.accumulate(heights[order]) / heights.max()
    values = points[order].tolist()
    return Ordered(values, shares.tolist(), column.step, monthly, column.phase, week)


def fit_discrete(tally: Tally) -> Discrete:
    """List a column's categories, or its shared numbers with each rare one moved to the nearest."""
    whole = tally.column.kind not in ORDERED or _is_flag(tally)
    if not (len(tally) if whole else tally.shared.any()):
        return Discrete([0.0], [1.0])
    values, rows = (tally.values, tally.rows) if whole else tally.merged_into_shared()
    return Discrete(values.tolist(), (rows / rows.sum()).tolist())


def with_peaks(tally: Tally, ranked: np.ndarray, most: int) -> tuple[Ordered, Peaks]:
    """Fit a column with up to `most` peaks: its far-off values, then those indexed by `ranked`."""
    far = np.flatnonzero(isolated_values(tally.values, tally.people) & tally.shared)
    ranked = ranked[tally.shared[ranked] & ~np.isin(ranked, far)]
    peaks = np.append(far, ranked)[: min(most, len(tally) - 2)]
    while not can_be_smoothed(rest := tally.without(peaks)):
        peaks = peaks[:-1]
    peaks = np.sort(peaks)
    values, shares = tally.values[peaks].tolist(), tally.rows[peaks] / tally.rows.sum()
    return fit_ordered(rest), Peaks(values, shares.tolist(), tally.values[far].tolist())
