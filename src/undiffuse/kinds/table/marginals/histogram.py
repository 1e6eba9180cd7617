"""Build histograms that reveal no one's value: each bin has several people and round edges."""

import math

import numpy as np
import pandas as pd

from undiffuse.files.columns import clock
from undiffuse.files.columns.dates import DateForm
from undiffuse.kinds.table.privacy.tally import EDGE, Tally

KNOTS = 256  # The most evenly spaced quantiles in a histogram.
TAIL, TAIL_GROWTH = 7, 2.5  # The people in the outermost bin, and the factor from bin to bin.


def histogram(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of bins that each hold enough people, and the rows below each edge.

    Edges lie near even quantiles, and ever closer in the tails. More than sqrt(N) / 2 would follow
    the sampling noise. No edge is anyone's rare value.
    """
    total, below = tally.people.sum(), np.append(0, tally.rows.cumsum())
    count, least = int(np.clip(total**0.5 / 2, 4, KNOTS)), max(TAIL, tally.fewest) / total
    tail = least * TAIL_GROWTH ** np.arange(math.log(0.7 / count / least, TAIL_GROWTH))
    wanted = np.concatenate([np.linspace(0, 1, count + 1), tail, 1 - tail])
    chosen = np.unique(np.searchsorted(below[1:], wanted * below[-1]).clip(max=len(tally) - 1))
    places, edges, starts = tally.values[chosen], list[float](), [0]
    rooms = np.minimum(np.diff(places)[:-1], np.diff(places)[1:])
    for place, room in zip(places[1:-1], rooms, strict=True):
        edge = tally.between(place, room / 32)
        stop = int(np.searchsorted(tally.values, edge))
        if stop > starts[-1] and tally.people_in(starts[-1], stop) >= tally.fewest:
            edges, starts = [*edges, edge], [*starts, stop]
    while edges and tally.people_in(starts[-1]) < tally.fewest:
        edges, starts = edges[:-1], starts[:-1]
    middle = float(np.median(tally.values))
    inner = (edges[0], edges[-1]) if edges else (middle, middle)
    low, high = tally.end(-1, inner[0]), tally.end(1, inner[1])
    # A tail whose values all lie beside its inner edge is left to the next bin.
    kept = [i for i, edge in enumerate(edges) if low < edge < high]
    if low >= high:  # The values are too few to leave a range inside them.
        centre = tally.roundest(tally.values[0], tally.values[-1])
        reach = EDGE * (tally.column.step or 1e-3 * np.ptp(tally.values))
        low, high = centre - reach, centre + reach
    points = np.array([low, *(edges[i] for i in kept), high])
    return points, below[[0, *(starts[i + 1] for i in kept), len(tally)]].astype(float)


def monthly_histogram(tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    """Return every month in the range of monthly dates, and the rows that a histogram gives it."""
    offset = tally.column.form.offset if isinstance(tally.column.form, DateForm) else 0
    days = clock.stamps(tally.values + offset)
    every = np.gcd.reduce(np.diff(12 * days.dt.year + days.dt.month))
    jump = pd.offsets.MonthEnd(every) if days.dt.is_month_end.all() else pd.DateOffset(months=every)
    since = pd.date_range(days.iloc[0], days.iloc[-1], freq=jump) - days.iloc[0]
    points, below = histogram(tally)
    months = tally.values[0] + since.total_seconds().to_numpy()
    inside = (points[0] <= months) & (months <= points[-1])
    months = months[inside] if inside.sum() > 1 else months
    parted = np.interp((months[1:] + months[:-1]) / 2, points, below)
    return months, np.diff([0, *parted, below[-1]])
