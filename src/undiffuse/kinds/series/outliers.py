"""Finding the outliers that must not rule a forecast: fill values such as -999, and spikes.

A spike is found by Hampel's filter, as a value far from the median of its neighbours. A median
follows a step, so a new level is no spike. Nor are the largest values of a heavy tail, or peaks
that a season or a known column explains. The thresholds are hand-set.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from undiffuse.files.gaps.suspects import USUAL_MARKER, lone_values

NEIGHBOURS = 4  # The filter's half-width, which is also the longest burst of spikes.
NEW_LEVEL = 3  # This many outlying values at a series' end are followed as a new level.
RARE, FAR = 0.01, 5.0  # A spike lies FAR times further out than all but a share RARE of values.
SHORT = 24  # A series of this length says less of what is usual, so a spike must be twice as far.
ALIKE = 3.0  # Peaks whose heights are within this factor are of one sort.
RECURRING = 3  # This many separate bursts are real peaks, and not errors.
IMPLAUSIBLE = 20.0  # A value this many times beyond a spike's limit is an error even so.
NAMED = 3  # The most outliers that a notice lists.


class Outliers(NamedTuple):
    """Two masks of values that no forecast continues from.

    Attributes:
        errors: Fill values and lone spikes, which count as missing.
        peaks: Spikes that come again and again, which are learned as things that can happen.
    """

    errors: np.ndarray
    peaks: np.ndarray


def markers(values: np.ndarray) -> np.ndarray:
    """Mask the values that look like fill values, such as -999, and lie outside all the others."""
    distinct = np.unique(values[~np.isnan(values)])
    apart = lone_values(distinct)
    if len(distinct) > 2 and distinct[0] < 0 <= distinct[1]:
        apart.append(float(distinct[0]))
    return np.isin(values, [value for value in apart if USUAL_MARKER.fullmatch(repr(value))])


def _heights(x: np.ndarray) -> np.ndarray:
    """Return each value's difference from the median of its neighbours."""
    usual = scipy.ndimage.median_filter(x, 2 * NEIGHBOURS + 1)
    usual[:NEIGHBOURS], usual[-NEIGHBOURS:] = usual[NEIGHBOURS], usual[-NEIGHBOURS - 1]
    return x - usual


def _excess(x: np.ndarray, away: np.ndarray) -> np.ndarray:
    """Return each spike's distance `away` over a spike's limit, and 0 for other values."""
    moving = np.count_nonzero(away)
    if moving <= 3 * NEIGHBOURS and not np.median(x):  # Rare events among zeros.
        return np.zeros(len(x))
    spared, changes = max(NEIGHBOURS, int(RARE * moving)), abs(np.diff(x, prepend=x[0]))
    largest = np.sort(away)[::-1][: spared + 1]
    # A smooth trend lies on its medians, and a series that grows changes ever more.
    overall = max(largest[-1], np.sort(changes)[-2 * spared - 1])
    nearby = 2 * scipy.ndimage.median_filter(changes, 4 * NEIGHBOURS + 1)
    excess = away / (FAR * (1 + SHORT / len(x)) * nearby.clip(overall or abs(np.median(x))))
    # A heavy tail thins out by degrees, so only the values above a break in it are spikes.
    above = largest[:-1][largest[:-1] > ALIKE * largest[1:]]
    odd = (excess > 1) & (away >= above.min(initial=np.inf))
    ending = int(odd[::-1].cumprod().sum())
    odd[len(x) - ending :] = ending < NEW_LEVEL
    return np.where(odd, excess, 0)


def _seasonal(heights: np.ndarray, spikes: np.ndarray, seasons: Sequence[int]) -> np.ndarray:
    """Mask the `spikes`, given as indices, that have a similar peak one season away."""
    found = np.zeros(len(spikes), bool)
    for season in (each for each in seasons if NEIGHBOURS < each < 1.1 * len(heights)):
        slack = season // 12 if season > 50 else 0  # Easter moves by up to a month.
        for sign in 1, -1:
            padded = np.pad(sign * heights, season)
            highest = scipy.ndimage.maximum_filter1d(padded, 2 * slack + 1)
            other = np.maximum(highest[spikes], highest[spikes + 2 * season])
            own = sign * heights[spikes]
            found |= (own > 0) & (ALIKE * other > own)
    return found


def _explained_by_known(raised: np.ndarray, spikes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Mask the `spikes` at which a column of `known`, (T, K), has a value that comes with peaks.

    That is so if the value is unusual, and most places with one as extreme are `raised`.
    """
    found = np.zeros(len(spikes), bool)
    for column in *known.T, *-known.T:
        order = column.argsort()
        count = np.searchsorted(column[order], column[spikes], "right")
        unusual = column[spikes] < column.mean() - 2 * column.std()
        found |= unusual & (2 * raised[order].cumsum()[count - 1] > count)
    return found


def find_outliers(
    values: np.ndarray, seasons: Sequence[int], known: np.ndarray | None = None
) -> Outliers:
    """Find the outliers in one column of one series, (T,), given known inputs, (T, K)."""
    found = Outliers(markers(values), np.zeros(len(values), bool))
    present = ~np.isnan(values) & ~found.errors
    if present.sum() < 3 * NEIGHBOURS:
        return found
    heights, excess = np.zeros((2, len(values)))
    heights[present] = _heights(values[present])
    excess[present] = _excess(values[present], abs(heights[present]))
    if not len(spikes := np.flatnonzero(excess)):
        return found
    explained = _seasonal(heights, spikes, seasons)
    if known is not None:
        raised = ALIKE * abs(heights) > abs(heights[spikes]).min()
        among = np.searchsorted(np.flatnonzero(present), spikes)
        explained |= _explained_by_known(raised[present], among, np.nan_to_num(known[present]))
    spikes = spikes[~explained]
    likely = spikes[excess[spikes] < IMPLAUSIBLE]
    found.peaks[likely] = 1 + (np.diff(likely) > NEIGHBOURS).sum() >= RECURRING
    found.errors[spikes] = ~found.peaks[spikes]
    return found


def notices(name: str, values: np.ndarray, places: Sequence[str], real: bool) -> Iterator[str]:
    """Yield a notice of a column's errors, or of its `real` peaks.

    `places` say where in the table the first few of these `values` are.
    """
    if not len(values):
        return
    named = ", ".join(f"{x:.15g} on {place}" for x, place in zip(values, places, strict=False))
    named += f", and {len(values) - len(places):,} more" * (len(values) > len(places))
    yield (
        f"Column {name!r} has rare peaks, which are learned, but which no forecast continues "
        f"from: {named}. If a column announces them, give it as `known`."
        if real
        else f"Column {name!r} has values far from all around them, which are taken for errors "
        f"and count as gaps: {named}. If a number marks a gap, give it as `missing`, and if a "
        "column announces such peaks, give it as `known`."
    )
