"""Build the phrases that name a table's rows and columns in messages."""

from collections.abc import Callable, Sequence

import numpy as np

NAMED_ROWS = 5
Places = Callable[[Sequence[int]], str]  # A function that names rows in a message.


def name_rows(marked: np.ndarray, places: Places, most: int = NAMED_ROWS) -> str:
    """Return a phrase that names the first few marked rows, and counts the others."""
    rows = np.flatnonzero(marked).tolist()
    more = f", and {len(rows) - most:,} more" * (len(rows) > most)
    return places(rows[:most]) + more


def join_names(names: Sequence[str], most: int = 6) -> str:
    """Join names for a message, as in "a, b and c"."""
    shown = [*names[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
