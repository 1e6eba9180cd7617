"""Find by regression the columns that are sums of others, with any simple factors."""

import numpy as np

from undiffuse.kinds.table.rules.equations import TIGHT, try_equation
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.tolerance import RATE

TRIMMINGS = 4


def roundings(number: float) -> list[float]:
    """Round a number to 1, 2, ... 8 significant digits."""
    return [float(f"{number:.{digits}g}") for digits in range(1, 9)]


def _simplest(number: float, error: float) -> tuple[str, float] | None:
    """Return the factor or divisor with the fewest digits within `error` of a positive number."""
    for factor, divisor in zip(roundings(number)[:6], roundings(1 / number), strict=False):
        if abs(factor - number) <= error:
            return "*", factor
        if abs(1 / divisor - number) <= error:
            return "/", divisor
    return None


def _regression(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the slopes, 5 standard errors of each, and the residual std, for centred data."""
    scale = x.std(0)
    inverse = np.linalg.pinv(x / scale)
    slopes = inverse @ y / scale
    left = np.sqrt(np.square(y - x @ slopes).sum() / (len(y) - x.shape[1] - 1))
    return slopes, (5 * left * np.linalg.norm(inverse, axis=1) + 1e-9 * y.std()) / scale, left


def _try_sum(
    evidence: Evidence, target: int, sources: list[int], data: np.ndarray, within: float
) -> bool:
    """Try to explain `target` as a weighted sum of `sources`, and return whether that holds.

    `data` holds complete rows, in the units of expressions. The residual's standard deviation may
    be at most `within` times the target's.
    """
    centred = data - data.mean(0)
    slopes, errors, left = _regression(centred[:, sources], centred[:, target])
    sources = sorted(np.array(sources)[np.abs(slopes) > errors].tolist())
    if left > within * data[:, target].std() or not sources:
        return False
    slopes = _regression(centred[:, sources], centred[:, target])[0]
    added = [place for place, slope in zip(sources, slopes, strict=True) if slope > 0]
    places = [target, *sources]
    if len(added) == 1 < len(sources) and np.allclose(np.abs(slopes), 1, atol=0.01):
        # A difference reads better as a sum.
        places.sort(key=lambda place: place not in added)
    # Any of the columns may be the one that was computed and rounded, as a tax is.
    waiting = len(evidence.postponed)
    held = any(
        _try_arrangement(evidence, result, sorted(set(places) - {result}), data, loosely)
        for loosely, result in [*((False, place) for place in places), (True, places[0])]
    )
    return held or len(evidence.postponed) > waiting


def _try_arrangement(
    evidence: Evidence, target: int, sources: list[int], data: np.ndarray, loosely: bool
) -> bool:
    """Try one arrangement of a sum, with its factors and its constant rounded to few digits."""
    centred = data - data.mean(0)
    slopes, errors, _ = _regression(centred[:, sources], centred[:, target])
    formula, text, rest, fitted = None, "", data[:, target].copy(), 1
    for place, slope, error in sorted(zip(sources, slopes, errors, strict=True), key=_added_first):
        if not (simple := _simplest(abs(slope), error)):
            return False
        (operator, number), term, words = simple, evidence.term(place), evidence.name(place)
        if number != 1:
            term, fitted = term.join(operator, Term.constant(number)), fitted + 1
            words = f"{number:g} * {words}" if operator == "*" else f"{words} / {number:g}"
        sign = "+" if slope > 0 else "-"
        formula, text = (formula or Term.constant(0)).join(sign, term), f"{text} {sign} {words}"
        rest -= np.sign(slope) * data[:, place] * (number if operator == "*" else 1 / number)
    assert formula
    result = evidence.term(target)
    errors = result.join("-", formula).evaluate(evidence.sample, loose=True)[1]
    if np.ptp(rest) > 2 * (np.nanmax(errors) + evidence.columns[target].step / result.number):
        return False  # No constant would do.
    # With both rounding and free factors, too much could be made to fit.
    loosely &= len(sources) == 1 or fitted == 1
    text = text.removeprefix(" +").strip()
    for constant in dict.fromkeys([0.0, *roundings(np.median(rest))]):
        ending = f" {'+' if constant > 0 else '-'} {abs(constant):.8g}" if constant else ""
        words = f"{constant:.8g} {text}" if constant > 0 and text[0] == "-" else text + ending
        right = formula.join("+", Term.constant(constant))
        if try_equation(evidence, target, words, right, fitted, loosely):
            return True
    return False


def _added_first(term: tuple[int, float, float]) -> bool:
    return term[1] < 0


def complete_rows(sample: np.ndarray, places: list[int]) -> tuple[np.ndarray, list[int]]:
    """Choose as many of the columns as leave enough complete rows. Return the rows and columns."""
    complete, chosen = np.ones(len(sample), bool), list[int]()
    for place in sorted(places, key=lambda place: np.isnan(sample[:, place]).sum()):
        narrowed = complete & ~np.isnan(sample[:, place])
        if narrowed.sum() >= len(chosen) + 8:
            complete, chosen = narrowed, [*chosen, place]
    return np.nan_to_num(sample[complete][:1000]), chosen


def without_high_leverage(data: np.ndarray, places: list[int]) -> np.ndarray:
    """Drop the rows with the highest leverage, which include any that alone break a sum.

    Gross errors hide slight ones, so this takes several rounds.
    """
    for _ in range(TRIMMINGS if places else 0):
        centred = data[:, places] - data[:, places].mean(0)
        axes, sizes, _ = np.linalg.svd(centred / centred.std(0).clip(1e-300), full_matrices=False)
        leverage = np.square(axes[:, sizes > 1e-9 * sizes[0]]).sum(1)
        if (count := len(data) - 1 - int(RATE * len(data) / 2)) >= len(places) + 8:
            data = data[np.sort(leverage.argsort()[:count])]
    return data


def find_sums(evidence: Evidence, trimming: bool = False) -> None:
    """Add sums, by regressing each column on the independent columns that vary less."""
    data, chosen = complete_rows(evidence.sample, evidence.ordered)
    data = without_high_leverage(data, chosen) if trimming else data
    for place in chosen:
        data[:, place] /= evidence.term(place).number
    # `finer` also holds columns that follow from others only up to rounding, for exact sums.
    basis, finer = list[int](), list[int]()
    for place in sorted(chosen, key=lambda place: data[:, place].std()):
        if not np.ptp(data[:, place]) or (finer and _try_sum(evidence, place, finer, data, 1e-7)):
            continue
        finer.append(place)
        if not (basis and _try_sum(evidence, place, basis, data, TIGHT)):
            basis.append(place)
