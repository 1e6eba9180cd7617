"""Tell a rare class of rows, such as frauds or lorries, from scattered errors.

Errors fall on rows of every sort. If the rows that look wrong are a large part of one category, or
of one value of a flag or a short list, then they are what that class is like. Leaving them out
would erase the class from the samples.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from undiffuse.files.columns.column import NAMED, Column
from undiffuse.kinds.table.rules.tolerance import IMPLAUSIBLE

# These thresholds are heuristic.
FEWEST_MARKED = 3
# A numeric column stands for classes if it has at most this many distinct values.
MOST_CLASSES = 24
LARGE_SHARE = (
    0.1  # This share of a class is enough if it is beyond chance. More than half always is.
)

Class = tuple[int, float]  # A column's index, and a value in that column.


def rare_classes_among(
    marked: np.ndarray, columns: Sequence[Column], values: np.ndarray
) -> Iterator[Class]:
    """Find the classes that have too many of their rows `marked` for those to be errors."""
    if marked.sum() < FEWEST_MARKED:
        return
    for place, (column, own) in enumerate(zip(columns, values[marked].T, strict=True)):
        distinct, counts = np.unique(own[~np.isnan(own)], return_counts=True)
        for value, count in zip(distinct, counts, strict=True):
            if count < FEWEST_MARKED or count <= LARGE_SHARE * (
                size := (values[:, place] == value).sum()
            ):
                continue
            if column.kind not in NAMED and len(pd.unique(values[:, place])) > MOST_CLASSES:
                break
            if 2 * count > size or bdtrc(count - 1, size, marked.mean()) < IMPLAUSIBLE:
                yield place, float(value)


def class_members(classes: Iterable[Class], values: np.ndarray) -> np.ndarray:
    """Mark the rows that are in any of the classes."""
    found = np.zeros(len(values), bool)
    for place, value in classes:
        found |= values[:, place] == value
    return found
