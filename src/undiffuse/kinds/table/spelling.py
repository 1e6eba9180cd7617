"""Finding the categories that are another one, mistyped."""

import re
from collections.abc import Iterable

import numpy as np

from undiffuse.kinds.table.cells import Cells
from undiffuse.kinds.table.columns import Column
from undiffuse.kinds.table.slips import RATE

WORD, LONGEST = re.compile(r"[^\W\d_]{4,}"), 64  # A code's digits and short words mean too much.


def _variants(category: object) -> set[str]:
    """The text in lower case, whole and without each letter of its words in turn.

    Two texts share a variant if a letter was added, lost, changed, or swapped with the next.
    """
    text = " ".join(str(category).casefold().split())
    places = (i for word in WORD.finditer(text[:LONGEST]) for i in range(*word.span()))
    return {text, *(text[:i] + text[i + 1 :] for i in places)}


def misspelt_categories(column: Column, values: np.ndarray, most: int) -> np.ndarray:
    """Mark the cells whose category has `most` rows at most, and resembles a far commoner one."""
    counts = np.bincount(values[values >= 0].astype(int), minlength=len(column.categories))
    variants, commonest = [*map(_variants, column.categories)], dict[str, int]()
    for place in counts.argsort():
        commonest |= dict.fromkeys(variants[place], counts[place])
    rivals = np.array([max(commonest[text] for text in own) for own in variants])
    return np.isin(values, np.flatnonzero(counts <= np.minimum(most, RATE * rivals)))


def resembling(cells: Cells, unknown: np.ndarray, categories: Iterable[object]) -> np.ndarray:
    """Mark those of the `unknown` rows whose cell resembles one of the categories."""
    codes = np.unique(cells.codes[unknown & (cells.codes >= 0)])
    known = set[str]().union(*map(_variants, categories if len(codes) else ()))
    near = [code for code in codes if not known.isdisjoint(_variants(cells.texts[code]))]
    return np.isin(cells.codes, near)
