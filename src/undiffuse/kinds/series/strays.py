"""Finding the values that must not rule a forecast: markers such as -999, and lone spikes.

A spike is found by Hampel's filter, as a value far from the median of its neighbours. A median
follows a step, so a new level is no spike. The thresholds are hand-set.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import median_filter

from undiffuse.files.markers import USUAL_MARKER, lone_values

NEIGHBOURS = 4  # On each side. A burst of up to so many values counts as spikes.
NEW_LEVEL = 3  # So many odd values at a series' very end are followed as a new level.
RARE, FAR = 0.01, 5.0  # A spike is this many times further out than all but that share of values.
NAMED = 3


def markers(values: np.ndarray) -> np.ndarray:
    """Mask the values that are spelt as gaps usually are, and lie outside all the others."""
    distinct = np.unique(values[~np.isnan(values)])
    apart = lone_values(distinct)
    if len(distinct) > 2 and distinct[0] < 0 <= distinct[1]:
        apart.append(float(distinct[0]))
    return np.isin(values, [value for value in apart if USUAL_MARKER.fullmatch(repr(value))])


def _recurring(places: np.ndarray, seasons: Sequence[int]) -> np.ndarray:
    """Mask the places that have another one a season away, as a yearly peak has."""
    lags = [
        s + slack for s in seasons if s > NEIGHBOURS for slack in ((-1, 0, 1) if s > 50 else (0,))
    ]
    return np.isin(places, places[:, None] + np.array([*lags, *np.negative(lags)], int))


def strays(values: np.ndarray, seasons: Sequence[int]) -> np.ndarray:
    """Mask the markers and spikes in one column of one series, (T,), which has NaN at gaps."""
    found = markers(values)
    places = np.flatnonzero(~np.isnan(values) & ~found)
    if len(places) < 3 * NEIGHBOURS:
        return found
    x, spared = values[places], max(NEIGHBOURS, int(RARE * len(places)))
    usual = median_filter(x, 2 * NEIGHBOURS + 1)
    usual[:NEIGHBOURS], usual[-NEIGHBOURS:] = usual[NEIGHBOURS], usual[-NEIGHBOURS - 1]
    away, changes = abs(x - usual), abs(np.diff(x, prepend=x[0]))
    if (away > 0).sum() <= 3 * spared and not np.median(x):  # Rare events among zeros.
        return found
    # A smooth trend lies on its medians, and a series that grows changes ever more.
    overall = max(np.sort(away)[-spared - 1], np.sort(changes)[-2 * spared - 1])
    nearby = 2 * median_filter(changes, 4 * NEIGHBOURS + 1)
    odd = away > FAR * nearby.clip(overall or abs(np.median(x)))
    ending = int(odd[::-1].cumprod().sum())
    odd[len(x) - ending :] = ending < NEW_LEVEL
    found[places[odd]] = ~_recurring(places[odd], seasons)
    return found


def notices(name: str, values: np.ndarray, places: Sequence[str]) -> Iterator[str]:
    """Name a column's stray `values`, of which `places` locate the first few."""
    if len(values):
        named = ", ".join(f"{x:.15g} on {place}" for x, place in zip(values, places, strict=False))
        more = f", and {len(values) - len(places):,} more" * (len(values) > len(places))
        yield (
            f"Column {name!r} has values far from all around them, which are taken for errors and "
            f"count as gaps: {named}{more}. If a number marks a gap, give it as `missing`."
        )
