"""Finding the numbers that count the time between two dates, as an age or a stay does."""

from itertools import permutations

import numpy as np

from undiffuse.kinds.table.rules.equations import claim
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.parsing import Parser

MOST_DATES, PROBED = 12, 32  # The columns that are searched, and the rows that try each formula.
UNITS = (" * 24", " * 1440", " / 7", " / 30", " / 365", " / 365.25", " / 365.2425")
FORMULAS = (
    "days({0}, {1})",
    "days({0}, {1}) + 1",
    "years({0}, {1})",
    "months({0}, {1})",
    "year({1}) - year({0})",
    "12 * (year({1}) - year({0})) + month({1}) - month({0})",
    "floor({1} - {0})",
    "ceil({1} - {0})",
    *(f"{way}(({{1}} - {{0}}){unit})" for way in ("floor", "ceil") for unit in UNITS),
)


def find_spans(evidence: Evidence) -> None:
    """Where the plain difference of the dates is exact, `find_sums` says it more simply."""
    kinds = {place: evidence.columns[place].kind for place in evidence.ordered}
    dates = [place for place, kind in kinds.items() if kind == "date"][:MOST_DATES]
    counts = np.array([place for place, kind in kinds.items() if kind in ("integer", "number")])
    for start, end in permutations(dates, 2) if len(counts) else ():
        rows = evidence.sample[~np.isnan(evidence.sample[:, [start, end]]).any(1)][:PROBED]
        plain = evidence.term(end).join("-", evidence.term(start)).bounded(rows)[0]
        for formula in FORMULAS:
            words, right = Parser.formula(formula, evidence, start, end)
            result = right.bounded(rows)[0]
            if len(rows) < 3 or not np.ptp(result - plain) or result.mean() < 0:
                continue
            misses = np.abs(rows[:, counts] - result[:, None])
            for target in counts[~(misses > 0).any(0) & (misses == 0).any(0)].tolist():
                claim(evidence, target, words, right, 1, loosely=False)
