"""Find the numbers that count the time between two dates, such as an age or a length of stay."""

from itertools import permutations

import numpy as np

from undiffuse.kinds.table.rules.equations import try_equation
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.parsing import Parser
from undiffuse.kinds.table.rules.tolerance import passes_trial

# The most date columns that are searched, and the rows on which each formula is tried.
MOST_DATES, PROBE_ROWS = 12, 32
UNITS = (" * 24", " * 1440", " / 7", " / 30", " / 365", " / 365.25", " / 365.2425")
AMOUNTS = ("{1} - {0}", *(f"({{1}} - {{0}}){unit}" for unit in UNITS))
FORMULAS = (
    "days({0}, {1})",
    "days({0}, {1}) + 1",
    "years({0}, {1})",
    "months({0}, {1})",
    "year({1}) - year({0})",
    "12 * (year({1}) - year({0})) + month({1}) - month({0})",
    *(f"{way}({amount})" for way in ("floor", "ceil") for amount in AMOUNTS),
    *AMOUNTS,
)


def find_spans(evidence: Evidence) -> None:
    """Add equations for time spans. An exact difference of dates is left to `find_sums`."""
    kinds = {place: evidence.columns[place].kind for place in evidence.ordered}
    dates = [place for place, kind in kinds.items() if kind == "date"][:MOST_DATES]
    counts = np.array([place for place, kind in kinds.items() if kind in ("integer", "number")])
    steps = np.array([evidence.columns[place].step for place in counts])
    for start, end in permutations(dates, 2) if len(counts) else ():
        rows = evidence.sample[~np.isnan(evidence.sample[:, [start, end]]).any(1)][:PROBE_ROWS]
        plain = evidence.term(end).join("-", evidence.term(start)).evaluate(rows)[0]
        offsets = rows[:, counts] - plain[:, None]
        rounded = (np.abs(offsets[:, None] - offsets) > 1e-6).any((0, 1))
        for formula in FORMULAS:
            words, right = Parser.formula(formula, evidence, start, end)
            misses = np.abs(rows[:, counts] - right.evaluate(rows)[0][:, None])
            allowed = steps / 2 + 1e-4
            for target in counts[
                rounded & passes_trial(misses > allowed, ~(misses > allowed))
            ].tolist():
                try_equation(evidence, target, words, right, 1, loosely=False)
