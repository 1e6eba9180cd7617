"""Find the values that lie far from the rest of a column, such as 9999-12-31."""

import numpy as np

from undiffuse.files.gaps.suspects import lone_values

MOST_ISOLATED = 3  # The most isolated values at each end of a column's range.
FEW_VALUES = 20  # Among this many distinct values or fewer, it is no evidence that one repeats.


def isolated_values(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the sorted distinct `values` that lie far from the rest, as 9999-12-31 does.

    A value that repeats much more than the others need only be as far away as their range is wide.
    """
    far = np.zeros(len(values), bool)
    for outer in range(MOST_ISOLATED):
        inner = values[outer : len(values) - outer]
        for value in lone_values(inner):
            far |= values <= value if value < inner[len(inner) // 2] else values >= value
    rest = np.flatnonzero(~far)
    if len(rest) > FEW_VALUES:
        span = values[rest[-2]] - values[rest[1]]
        for end, neighbour in (rest[:2], rest[:-3:-1]):
            repeats = counts[end] >= 5 * np.median(counts)
            far[end] = repeats and abs(values[end] - values[neighbour]) > span
    return far
