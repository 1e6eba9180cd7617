"""Finding logarithms, and products of powers such as a square, a volume or a body mass index."""

from collections.abc import Iterator
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from undiffuse.kinds.table.rules.equations import claim
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.finding_sums import complete_rows, regression, roundings
from undiffuse.kinds.table.rules.parsing import Parser

# All are hand-set.
PROBED = 32  # The rows in which every pair of columns is tried.
FEWEST_VALUES = 12  # A function of fewer is left to `find_functions`, which lists it.
CLOSE = 0.1  # The most that a power law may leave of its logarithm's deviation.
MOST_FACTORS, HIGHEST_POWER = 4, 4
LOGARITHMS = ("log({})", "log(1 + {})", "log10({})", "log10(1 + {})", "log2({})", "exp({})")


class Candidate(NamedTuple):
    """The arguments of `claim`."""

    target: int
    words: str
    right: Term
    fitted: int = 1


def _claim_best(evidence: Evidence, candidates: list[Candidate]) -> None:
    """Of the ways round a relation, an exact one is best, and then that with the finest result.

    A column of floats counts as exact within their precision.
    """
    steps = {c.target: evidence.columns[c.target].step for c in candidates}
    coarseness = {
        place: step / np.nanstd(evidence.values[:, place]) for place, step in steps.items()
    }
    ranked = sorted(candidates, key=lambda candidate: coarseness[candidate.target])
    for loosely, (target, words, right, fitted) in product((False, True), ranked):
        if evidence.rules.can_derive(target, (leaf.place for leaf in right.leaves)):
            floats = bool(evidence.term(target).precision)
            claim(evidence, target, words, right, fitted, loosely or floats)


def _logarithms(evidence: Evidence, places: list[int]) -> None:
    varied = [place for place in places if evidence.distinct[place] >= FEWEST_VALUES]
    steps, likely = np.array([evidence.columns[place].step for place in varied]), []
    for source, formula in product(varied, LOGARITHMS):
        words, right = Parser.formula(formula, evidence, source)
        rows = evidence.sample[evidence.sample[:, source] > 0][:PROBED]
        result, error = right.bounded(rows, loose=True)
        misses = np.abs(rows[:, varied] - result[:, None])
        allowed = steps + (error + 1e-6 * np.abs(result))[:, None]
        passed = ~(misses > allowed).any(0) & ((misses <= allowed).sum(0) >= 3)
        likely += [Candidate(t, words, right) for t in compress(varied, passed) if t != source]
    _claim_best(evidence, likely)


def _monomial(powers: list[float]) -> str:
    """As a formula that goes on from a factor: ` * {1} / {0}^2`."""
    words = ""
    for number, power in sorted(enumerate(powers), key=lambda pair: pair[1] < 0):
        spelt = {0.5: "sqrt(x)", 1: "x"}.get(abs(power), f"x^{abs(power):g}")
        words += (" * " if power > 0 else " / ") + spelt.replace("x", f"{{{number}}}")
    return words


def _laws(evidence: Evidence, target: int, powers: dict[int, float]) -> Iterator[tuple[str, int]]:
    """With a factor or a divisor of ever more digits. Each comes with its count of free numbers."""
    words = _monomial([*powers.values()])
    bare = words.removeprefix(" * ") if words.startswith(" *") else f"1{words}"
    amounts = Parser.formula(bare, evidence, *powers)[1].bounded(evidence.sample)[0]
    results = evidence.sample[:, target]
    usable = np.abs(amounts * results) > 0
    yield bare, 1
    # The large results have lost the least by rounding.
    if total := (results * np.sign(amounts))[usable].sum():
        factor = total / np.abs(amounts[usable]).sum()
        for number, divisor in zip(roundings(factor), roundings(1 / factor), strict=True):
            yield f"{number:.8g}{words}", 2
            yield f"{bare} / {divisor:.8g}", 2


def _ways_round(evidence: Evidence, powers: dict[int, float]) -> Iterator[Candidate]:
    """The product of those powers is constant. Any column may be the one that was computed."""
    for target, own in powers.items():
        places = sorted(set(powers) - {target})
        found = np.array([-powers[place] / own for place in places])
        halves = (2 * found).round() / 2
        if (
            np.allclose(found, halves, atol=0.05)
            and 0 < min(abs(halves)) <= max(abs(halves)) <= HIGHEST_POWER
        ):
            laws = _laws(evidence, target, dict(zip(places, halves.tolist(), strict=True)))
            for formula, fitted in dict(laws).items():
                yield Candidate(target, *Parser.formula(formula, evidence, *places), fitted)


def _power_laws(evidence: Evidence, places: list[int]) -> None:
    """Regress each column's logarithm on those of the independent columns before it."""
    with np.errstate(divide="ignore"):
        logs = np.log(np.abs(evidence.sample))
    data, chosen = complete_rows(np.where(np.isinf(logs), np.nan, logs), places)
    data, basis = data - data.mean(0), list[int]()
    spreads = {place: data[:, place].std() for place in chosen if np.ptp(data[:, place]) > 1e-9}
    for place in sorted(spreads, key=lambda p: (p in evidence.rules.derivers, spreads[p])):
        slopes, _, left = regression(data[:, basis], data[:, place]) if basis else ([], [], np.inf)
        if left > CLOSE * spreads[place]:
            basis.append(place)
            continue
        powers = {each: -float(s) for each, s in zip(basis, slopes, strict=True) if abs(s) > 0.2}
        varied = max((evidence.distinct[each] for each in powers), default=0) >= FEWEST_VALUES
        if 0 < len(powers) <= MOST_FACTORS and (varied or len(powers) > 1):
            _claim_best(evidence, list(_ways_round(evidence, powers | {place: 1.0})))


def find_curves(evidence: Evidence) -> None:
    """Among numbers. It comes after `find_equations`, which has the plain products and ratios."""
    places = [p for p in evidence.ordered if evidence.columns[p].kind in ("number", "integer")]
    if len(places) > 1:
        _logarithms(evidence, places)
        _power_laws(evidence, places)
