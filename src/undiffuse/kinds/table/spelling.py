"""Finding the categories that are another one, mistyped."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from undiffuse.kinds.table.cells import Cells
from undiffuse.kinds.table.slips import RATE, most_slips

WORD, LONGEST = re.compile(r"[^\W\d_]{5,}"), 64  # A code's digits and short words mean too much.
CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")  # It starts a word, as in GradeF.


def _variants(category: object) -> set[str]:
    """The text in lower case, whole and without each letter of its words in turn.

    Two texts share a variant if a letter was added, lost, changed, or swapped with the next.
    """
    text = " ".join(CAPITAL.sub(" ", str(category)).casefold().split())
    places = (i for word in WORD.finditer(text[:LONGEST]) for i in range(*word.span()))
    return {text, *(text[:i] + text[i + 1 :] for i in places)}


def mistyped(cells: Cells) -> np.ndarray:
    """Mark the rows whose text is rare in its column, and resembles a far commoner one."""
    if cells.native:
        return np.zeros(len(cells.codes), bool)
    same, texts = pd.factorize(cells.texts)
    counts, commonest = np.bincount(same, cells.counts * ~cells.markers), dict[str, float]()
    for place in filter(lambda place: RATE * counts[place] >= 1, counts.argsort()):
        commonest |= dict.fromkeys(_variants(texts[place]), counts[place])
    rare = np.flatnonzero((counts > 0) & (counts <= most_slips(len(cells.codes))))
    rivals = [max(commonest.get(text, 0) for text in _variants(texts[place])) for place in rare]
    return cells.spread(np.isin(same, rare[counts[rare] <= RATE * np.array(rivals)])) == 1


def resembling(cells: Cells, unknown: np.ndarray, categories: Iterable[object]) -> np.ndarray:
    """Mark those of the `unknown` rows whose cell resembles one of the categories."""
    codes = np.unique(cells.codes[unknown & (cells.codes >= 0)])
    known = set[str]().union(*map(_variants, categories if len(codes) else ()))
    near = [code for code in codes if not known.isdisjoint(_variants(cells.texts[code]))]
    return np.isin(cells.codes, near)
