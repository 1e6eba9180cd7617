"""Find logarithms, and power laws such as a square, a volume or a body mass index."""

from collections.abc import Iterator
from itertools import combinations, compress, product
from typing import NamedTuple

import numpy as np

from undiffuse.kinds.table.rules.equations import try_equation
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.finding_sums import complete_rows, roundings, without_high_leverage
from undiffuse.kinds.table.rules.parsing import Parser
from undiffuse.kinds.table.rules.tolerance import RATE, passes_trial

# These thresholds are heuristic.
PROBE_ROWS = 32  # The rows in which every pair of columns is tried.
# A function of fewer distinct values is left to `find_functions`, which lists them.
FEWEST_VALUES = 12
# A law is tried if the least eigenvalue of the logarithms' correlations is below this.
CLOSE = 0.01
# For each number of columns in a law, how many of the table's first columns are searched.
SEARCHED = {2: 100, 3: 100, 4: 24, 5: 16}
MOST_LAWS, HIGHEST_POWER = 300, 4
LOGARITHMS = ("log({})", "log(1 + {})", "log10({})", "log10(1 + {})", "log2({})", "exp({})")


class Candidate(NamedTuple):
    """A candidate equation, as the arguments of `try_equation`."""

    target: int
    words: str
    right: Term
    fitted: int = 1


def _try_best_first(evidence: Evidence, candidates: list[Candidate]) -> None:
    """Try the arrangements of a relation: exact ones first, then by the finest result.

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
            try_equation(evidence, target, words, right, fitted, loosely or floats)


def _logarithms(evidence: Evidence, places: list[int]) -> None:
    varied = [place for place in places if evidence.distinct[place] >= FEWEST_VALUES]
    steps, likely = np.array([evidence.columns[place].step for place in varied]), []
    for source, formula in product(varied, LOGARITHMS):
        words, right = Parser.formula(formula, evidence, source)
        rows = evidence.sample[np.abs(right.evaluate(evidence.sample)[0]) > 0][:PROBE_ROWS]
        result, error = right.evaluate(rows, loose=True)
        misses = np.abs(rows[:, varied] - result[:, None])
        allowed = steps + (error + 1e-6 * np.abs(result))[:, None]
        passed = passes_trial(misses > allowed, misses <= allowed)
        likely += [Candidate(t, words, right) for t in compress(varied, passed) if t != source]
    _try_best_first(evidence, likely)


def _monomial(powers: list[float]) -> str:
    """Write a product of powers as text that follows a factor, as in ` * {1} / {0}^2`."""
    words = ""
    for number, power in sorted(enumerate(powers), key=lambda pair: pair[1] < 0):
        text = {0.5: "sqrt(x)", 1: "x"}.get(abs(power), f"x^{abs(power):g}")
        words += (" * " if power > 0 else " / ") + text.replace("x", f"{{{number}}}")
    return words


def _laws(evidence: Evidence, target: int, powers: dict[int, float]) -> Iterator[tuple[str, int]]:
    """Yield a power law with each constant that fits, the shortest first.

    Each formula comes with its number of free constants.
    """
    words, step = _monomial([*powers.values()]), evidence.columns[target].step
    bare = words.removeprefix(" * ") if words.startswith(" *") else f"1{words}"
    amounts, errors = Parser.formula(bare, evidence, *powers)[1].evaluate(evidence.sample, True)
    usable = np.abs(amounts * evidence.sample[:, target]) > 0
    amounts, errors, results = amounts[usable], errors[usable], evidence.sample[usable, target]
    if evidence.allowed_errors and len(results):
        off = np.abs(results - np.median(results / amounts) * amounts) / (step + np.abs(results))
        near = off <= 3 * np.quantile(off, 1 - 2 * RATE) + 1e-9
        amounts, errors, results = amounts[near], errors[near], results[near]
    if not (total := results @ np.sign(amounts)):
        return
    factor = total / np.abs(amounts).sum()  # The large results have lost the least by rounding.
    misses = results - factor * amounts
    error = (5 * misses.std() / len(misses) ** 0.5 + step) / np.abs(amounts).mean()
    error += 1e-7 * abs(factor)
    if (np.abs(misses) > 2 * (step + abs(factor) * errors + error * np.abs(amounts))).any():
        return
    constants = [(1.0, bare, 1)]
    for digits, (number, divisor) in enumerate(
        zip(roundings(factor), roundings(1 / factor), strict=True)
    ):
        constants.append((number, f"{number:.8g}{words}", 2))
        constants += [(1 / divisor, f"{bare} / {divisor:.8g}", 2)] * (digits < 6)
    yield from (way[1:] for way in constants if abs(way[0] - factor) <= error)


def _arrangements(evidence: Evidence, powers: dict[int, float]) -> Iterator[Candidate]:
    """Yield a power law solved for each column, since any of them may be the computed one."""
    for target, own in powers.items():
        places = sorted(set(powers) - {target})
        found = np.array([-powers[place] / own for place in places])
        halves = (2 * found).round() / 2
        simple = np.allclose(found, halves, atol=0.1) and max(abs(halves)) <= HIGHEST_POWER
        varied = len(places) > 1 or evidence.distinct[places[0]] >= FEWEST_VALUES
        if simple and varied and halves.all() and evidence.rules.can_derive(target, places):
            laws = _laws(evidence, target, dict(zip(places, halves.tolist(), strict=True)))
            for formula, fitted in dict(laws).items():
                yield Candidate(target, *Parser.formula(formula, evidence, *places), fitted)


def _power_laws(evidence: Evidence, places: list[int], trimming: bool) -> None:
    """Try power laws in the smallest sets of columns with nearly linearly dependent logarithms."""
    with np.errstate(divide="ignore"):
        logs = np.log(np.abs(evidence.sample))
    data, chosen = complete_rows(np.where(np.isinf(logs), np.nan, logs), places)
    data = without_high_leverage(data, chosen) if trimming else data
    chosen = sorted(place for place in chosen if np.ptp(data[:, place]) > 1e-9)
    if len(chosen) < 2:
        return
    correlations, spreads = np.corrcoef(data[:, chosen].T), data[:, chosen].std(0)
    dependent, laws = set[tuple[int, ...]](), list[tuple[float, dict[int, float]]]()
    for size, most in SEARCHED.items():
        sets = np.array([*combinations(range(min(most, len(chosen))), size)], int).reshape(-1, size)
        values, vectors = np.linalg.eigh(correlations[sets[:, :, None], sets[:, None]])
        near = values[:, 0] < CLOSE
        for own, value, vector in zip(
            sets[near], values[near, 0], vectors[near, :, 0], strict=True
        ):
            if vector.all() and dependent.isdisjoint(combinations(own.tolist(), size - 1)):
                powers = zip(own, vector / spreads[own], strict=True)
                laws.append((value, {chosen[k]: power for k, power in powers}))
        dependent = {*map(tuple, sets[near].tolist())}
    sharpest = sorted(laws, key=lambda law: law[0])[:MOST_LAWS]
    _try_best_first(
        evidence, [way for _, powers in sharpest for way in _arrangements(evidence, powers)]
    )


def find_curves(evidence: Evidence) -> None:
    """Add logarithms and power laws. Run it after `find_equations`, which finds plain products."""
    places = [p for p in evidence.ordered if evidence.columns[p].kind in ("number", "integer")]
    if len(places) > 1:
        _logarithms(evidence, places)
        for trimming in (False, True)[: 1 + bool(evidence.allowed_errors)]:
            _power_laws(evidence, places, trimming)
