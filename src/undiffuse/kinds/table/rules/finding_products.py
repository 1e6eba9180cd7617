"""Find short formulas, such as products and ratios, by trying them all on a few rows."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np

from undiffuse.kinds.table.rules.equations import try_equation
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.finding_sums import find_sums
from undiffuse.kinds.table.rules.tolerance import passes_trial

# These thresholds are heuristic.
PROBE_ROWS = 32  # The rows in which every triple of columns is tried.
MOST_TRIED = 5  # The most formulas that are then tested in full, for each result and form.
MOST_COMPOUNDED = 24  # The most columns among which formulas with three operands are tried.

Triple = tuple[list[int], str, float]


def _best(passed: np.ndarray, missed: np.ndarray) -> np.ndarray:
    """Choose the `passed` pairs of columns that the fewest rows break, in shape (pairs, 2)."""
    return np.argwhere(passed)[missed[:, passed].sum(0).argsort(kind="stable")[:MOST_TRIED]]


def _likely_triples(evidence: Evidence) -> Iterator[Triple]:
    """Yield the columns [c, a, b], operator and factor of each formula that fits a few rows."""
    places = evidence.ordered
    bounded = [evidence.term(place).evaluate(evidence.sample, loose=True) for place in places]
    data, errors = (np.array(each).T for each in zip(*bounded, strict=True))
    for c, place in enumerate(places):
        zeros = np.flatnonzero(data[:, c] == 0)[: PROBE_ROWS // 2]
        rows = np.append(np.flatnonzero(np.abs(data[:, c]) > 0)[:PROBE_ROWS], zeros)
        x, error = data[rows], errors[rows]
        a, b, a_error, b_error = x[:, :, None], x[:, None], error[:, :, None], error[:, None]
        step = evidence.columns[place].step / evidence.term(place).number
        own = error[:, c, None, None] + 0.999 * step
        with np.errstate(all="ignore"):
            product_error = np.abs(a) * b_error + np.abs(b) * a_error
            results = [("+", 1.0, a + b, a_error + b_error)]
            results += [("*", k, k * a * b, k * product_error) for k in (1.0, 0.01)]
            results += [("/", k, k * a / b, k * product_error / b**2) for k in (1.0, 100.0)]
        for operator, factor, result, allowed in results:
            miss = np.where(np.isinf(result), np.nan, np.abs(result - x[:, c, None, None]))
            missed = miss > allowed + own
            passed = passes_trial(missed, miss <= allowed + own)
            passed[c], passed[:, c] = False, False
            np.fill_diagonal(passed, False)
            if operator == "/":  # Dividing by a flag would only say where a rule holds.
                passed[:, [evidence.distinct[each] <= 2 for each in places]] = False
            for i, j in _best(passed if operator == "/" else np.triu(passed), missed):
                yield [place, places[i], places[j]], operator, factor


def _try_triples(evidence: Evidence, triples: list[Triple], looseness: tuple[bool, ...]) -> None:
    """Try c = a + b, which missing values may have hidden, and c = a b or a / b, also in per cent.

    Among a product and its ratios, the one whose result has the most digits comes first. A count
    that is a rounded ratio comes last.
    """
    turns = []
    for loose, (places, operator, factor) in product(looseness, triples):
        counted = operator == "/" and evidence.columns[places[0]].kind == "integer"
        cells = np.abs(evidence.sample[:, places[0]])
        coarseness = evidence.columns[places[0]].step / np.median([*cells[cells > 0]] or [1.0])
        turns.append(((counted, loose, coarseness), places, operator, factor))
    for (_, loose, _), places, operator, factor in sorted(turns):
        if evidence.relates(set(places)):
            continue
        text = f" {operator} ".join(map(evidence.name, places[1:]))
        right = evidence.term(places[1]).join(operator, evidence.term(places[2]))
        if factor != 1:
            text += " / 100" if factor < 1 else " * 100"
            right = right.join("*", Term.constant(factor))
        try_equation(evidence, places[0], text, right, loosely=loose)


def _adjustments(name: str, term: Term) -> Iterator[tuple[str, str, Term]]:
    """Yield the ways in which a column can adjust an amount, each as (text, operator, term)."""
    yield from ((name, operator, term) for operator in "+-*")
    for sign in "+-":
        yield f"(1 {sign} {name})", "*", Term.constant(1).join(sign, term)
        share = term.join("/", Term.constant(100))
        yield f"(1 {sign} {name} / 100)", "*", Term.constant(1).join(sign, share)


def _try_compounds(evidence: Evidence) -> None:
    """Try a product with a fee or a discount, as in a b (1 - d), and a column with a discount."""
    places = [p for p in evidence.ordered if evidence.columns[p].kind in ("number", "integer")]
    places = places[:MOST_COMPOUNDED]
    for target, third in product(places, repeat=2):
        others = [place for place in places if place not in (target, third)]
        rows = evidence.sample[(np.abs(evidence.sample[:, [target, third]]) > 0).all(1)][:18]
        if target == third or target in evidence.rules.derivers or len(rows) < 6:
            continue
        x = np.column_stack([rows[:, others], np.ones(len(rows))])
        amounts, result = x[:, :, None] * x[:, None], rows[:, target, None, None]
        allowed = 0.999 * evidence.columns[target].step + 1e-6 * np.abs(result)
        for text, operator, adjustment in _adjustments(evidence.name(third), evidence.term(third)):
            by = adjustment.evaluate(rows)[0][:, None, None]
            adjusted = (
                amounts * by if operator == "*" else amounts + (by if operator == "+" else -by)
            )
            miss = np.abs(adjusted - result)
            for pair in _best(
                np.triu(passes_trial(miss > allowed, miss <= allowed), 1), miss > allowed
            ):
                factors = [others[k] for k in pair if k < len(others)]
                if len(factors) == 1 and adjustment.kind == "column":
                    continue  # `_try_triples` tries this form.
                amount = reduce(lambda a, b: a.join("*", b), map(evidence.term, factors))
                words = f"{' * '.join(map(evidence.name, factors))} {operator} {text}"
                try_equation(
                    evidence, target, words, amount.join(operator, adjustment), 1, loosely=False
                )


def find_equations(evidence: Evidence) -> None:
    """Add products, ratios and sums.

    Products come first, because each can derive only one of its columns, and a sum can derive any.
    """
    if len(evidence.ordered) < 2:
        return
    triples = list(_likely_triples(evidence))
    sums = [triple for triple in triples if triple[1] == "+"]
    _try_triples(evidence, [triple for triple in triples if triple[1] != "+"], (False, True))
    _try_triples(evidence, sums, (False,))
    find_sums(evidence)
    _try_triples(evidence, sums, (True,))
    _try_compounds(evidence)
    if evidence.allowed_errors:
        find_sums(evidence, trimming=True)
