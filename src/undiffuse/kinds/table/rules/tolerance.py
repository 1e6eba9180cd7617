"""Decide how many of a table's rows may be errors before they count as part of the data."""

import numpy as np
from scipy.special import bdtrc

# These thresholds are heuristic.
RATE = 0.03  # The greatest share of erroneous rows, among those that could be wrong.
IMPLAUSIBLE = 1e-4  # Errors that `RATE` explains with a smaller chance than this are a pattern.


def most_errors(rows: int) -> int:
    """Return the most rows that one sort of error may affect.

    That is 3% of 300 rows, 1.7% of 3,000 and 1% of 30,000.
    """
    return int(rows**0.75 / 8)


def passes_trial(missed: np.ndarray, met: np.ndarray) -> np.ndarray:
    """Mark the formulas that deserve a full test, after a trial on the rows along axis 0."""
    return (met.sum(0) >= 3) & (8 * missed.sum(0) <= met.sum(0))


def majority(keys: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Give each row its key's commonest answer, unless the others are too many to be errors.

    Both arguments are (N,). A row that lacks either keeps its answer.
    """
    result, present = answers.copy(), ~(np.isnan(keys) | np.isnan(answers))
    if not present.any():
        return result
    key, sizes = np.unique(keys[present], return_inverse=True, return_counts=True)[1:]
    distinct, answer = np.unique(answers[present], return_inverse=True)
    pairs, counts = np.unique(key * len(distinct) + answer, return_counts=True)
    ranked = np.lexsort([counts, pairs // len(distinct)])
    best = ranked[np.diff(pairs[ranked] // len(distinct), append=-1) != 0]
    plausible = bdtrc(sizes - counts[best] - 1, sizes, RATE) > IMPLAUSIBLE
    result[present] = distinct[np.where(plausible[key], pairs[best][key] % len(distinct), answer)]
    return result


def run_interruptions(keys: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Mark the rows that alone interrupt a run of one answer, in the order of the keys."""
    rows = np.flatnonzero(~(np.isnan(keys) | np.isnan(answers)))
    rows, marked = rows[keys[rows].argsort(kind="stable")], np.zeros(len(keys), bool)
    before, own, after = answers[rows[:-2]], answers[rows[1:-1]], answers[rows[2:]]
    marked[rows[1:-1]] = (before == after) & (own != before)
    return marked
