"""Find the categories that are typos of another category."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from undiffuse.files.columns.cells import Cells
from undiffuse.kinds.table.rules.tolerance import RATE, most_errors

# Only words of five letters or more can have typos. One change in a code or a short word is more
# often another real value.
WORD, LONGEST = re.compile(r"[^\W\d_]{5,}"), 64
CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")  # A capital that starts a word, as in GradeF.
REPEATED = 5  # A text in this many rows may be a real category, and needs more evidence against it.


def _normalised(category: object) -> str:
    return " ".join(CAPITAL.sub(" ", str(category)).casefold().split())


def _deletions(text: str, margin: int = 0) -> set[str]:
    """Drop each letter in turn, except for `margin` letters at either end of each word."""
    words = WORD.finditer(text[:LONGEST])
    places = (i for word in words for i in range(word.start() + margin, word.end() - margin))
    return {text[:i] + text[i + 1 :] for i in places}


def _variants(category: object) -> set[str]:
    """Return the text in lower case, both whole and without each letter of its words in turn.

    Two texts share a variant if a letter was added, lost, changed, or swapped with the next.
    """
    text = _normalised(category)
    return {text, *_deletions(text)}


def _is_garbled(category: object, rival: object) -> bool:
    """Return whether two texts that share a variant differ in a way that seldom makes another word.

    A changed letter often does, as in Iceland and Ireland, and so does one more at a word's end or
    start, as in typical and atypical.
    """
    short, long = sorted([_normalised(category), _normalised(rival)], key=len)
    return sorted(short) == sorted(long) or short in _deletions(long, 1)


def mistyped(cells: Cells) -> np.ndarray:
    """Mark the rows whose text is rare in its column, and resembles a far commoner one."""
    if cells.native:
        return np.zeros(len(cells.codes), bool)
    same, texts = pd.factorize(cells.texts)
    counts, commonest = np.bincount(same, cells.counts * ~cells.markers), dict[str, int]()
    for place in filter(lambda place: RATE * counts[place] >= 1, counts.argsort()):
        commonest |= dict.fromkeys(_variants(texts[place]), place)

    def is_typo(place: int) -> bool:
        rivals = {commonest[text] for text in _variants(texts[place]) & commonest.keys()}
        return any(
            counts[place] < REPEATED or _is_garbled(texts[place], texts[rival])
            for rival in rivals
            if counts[place] <= RATE * counts[rival]
        )

    rare = np.flatnonzero((counts > 0) & (counts <= most_errors(len(cells.codes))))
    return cells.spread(np.isin(same, [*filter(is_typo, rare.tolist())])) == 1


def resembling(cells: Cells, unknown: np.ndarray, categories: Iterable[object]) -> np.ndarray:
    """Mark the `unknown` rows whose cell resembles one of the categories."""
    codes = np.unique(cells.codes[unknown & (cells.codes >= 0)])
    known = set[str]().union(*map(_variants, categories if len(codes) else ()))
    near = [code for code in codes if not known.isdisjoint(_variants(cells.texts[code]))]
    return np.isin(cells.codes, near)
