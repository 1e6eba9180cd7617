"""Find the few values that a wide gap separates from their column, such as an age of 999.

A heavy tail has gaps too. In a Pareto tail, the logarithms of successive distances from the centre
differ by exponential amounts, whose mean is at most the tail's index (Renyi 1953). So a gap counts
only if it is several times that index, as estimated from the next values (Hill 1975).
"""

import math

import numpy as np

from undiffuse.kinds.table.rules.rare_classes import MOST_CLASSES
from undiffuse.kinds.table.rules.tolerance import most_errors

# These thresholds are heuristic.
# The least gap, as a log ratio. The second applies to a column of under `FEW` distinct values.
LEAST_GAP, LEAST_GAP_AMONG_FEW = math.log(2), math.log(10)
VERY_WIDE_GAP = math.log(5)  # Beyond a gap this wide, twice the usual number of rows may be errors.
FEW, TAIL_INDICES, TAIL_ROWS = 6, 5.0, 30
DEVIATIONS = 5.0  # A far value must also lie this many standard deviations out.
SMALL = 0.2  # An amount that is far below the others is at most this share of their first decile.
FEWEST_ROWS = 30


def is_skewed(cells: np.ndarray) -> bool:
    """Return whether numbers, without NaN, are positive amounts that are skewed to the right."""
    positive = cells[cells > 0]
    if len(positive) < 3 or (cells < 0).sum() > most_errors(len(cells)):
        return False
    low, middle, high = np.quantile(positive, [0.05, 0.5, 0.95])
    return bool(high > low and high - middle >= middle - low)


def _beyond_gap(cells: np.ndarray, side: int, step: float, most: int) -> np.ndarray:
    """Mark the cells past the innermost wide gap above the median, or for -1 below it."""
    low, centre, high = np.quantile(cells, [0.1, 0.5, 0.9])
    distances = side * (cells - centre)
    near = np.sort(np.abs(distances))[-most - 1]
    offset = max((high - low) / 4 or near, step)
    if not offset:
        return np.zeros(len(cells), bool)
    count = min(TAIL_ROWS, len(cells) // 5)
    logs = np.log(offset + np.sort(distances.clip(0))[::-1][: most + count + 1])
    least = (
        LEAST_GAP_AMONG_FEW if len(np.unique(cells[np.abs(distances) <= near])) < FEW else LEAST_GAP
    )
    for outside in np.flatnonzero(logs[:most] - logs[1 : most + 1] > least)[::-1] + 1:
        tail = logs[outside : outside + count + 1]
        gap = logs[outside - 1] - logs[outside]
        wide = outside <= most_errors(len(cells)) or gap > VERY_WIDE_GAP
        if wide and gap > TAIL_INDICES * (tail[:-1] - tail[-1]).mean():
            return distances > math.exp(logs[outside] + gap / 2) - offset
    return np.zeros(len(cells), bool)


def _far(cells: np.ndarray, dates: bool) -> np.ndarray:
    """Mark the far values among a column's cells, none of which is missing."""
    values, counts = np.unique(cells, return_counts=True)
    # A column that is mostly one value, such as 0, is judged by the others.
    others = (cells != values[counts.argmax()]) | (2 * counts.max() <= len(cells))
    most = min(2 * most_errors(len(cells)), others.sum() // 4)
    if not most:
        return np.zeros(len(cells), bool)
    step = float(np.diff(values).min())
    far = _beyond_gap(cells, 1, step, most) | _beyond_gap(cells, -1, step, most)
    positive, scaled = (cells > 0) & (not dates), cells
    if far.any() and not dates and is_skewed(cells[others]):
        scaled, others = np.log(cells.clip(1e-300)), others & positive
    low, centre, high = np.quantile(scaled[others], [0.1, 0.5, 0.9])
    far &= np.abs(scaled - centre) > DEVIATIONS * (high - low) / 2.56
    # Amounts in too large a unit lie just above 0. The 1 of a short list, such as months, is not
    # one.
    listed = len(values) <= MOST_CLASSES and not (values % 1).any()
    if positive.sum() >= 4 * most + FEWEST_ROWS and not listed:
        amounts = cells[positive]
        if (small := amounts < SMALL * np.quantile(amounts, 0.1)).any():
            far[positive] |= small & _beyond_gap(np.log(amounts), -1, 0, most)
    return far


def far_cells(cells: np.ndarray, dates: bool) -> np.ndarray:
    """Mark a column's far values."""
    far, present = np.zeros(len(cells), bool), ~np.isnan(cells)
    if present.sum() >= FEWEST_ROWS:
        far[present] = _far(cells[present], dates)
    return far
