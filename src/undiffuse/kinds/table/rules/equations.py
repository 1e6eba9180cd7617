"""Test a candidate equation, and turn it into a rule that can be enforced."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from undiffuse.kinds.table.privacy.tally import Tally
from undiffuse.kinds.table.rules.arithmetic import Equation
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.tolerance import RATE

# The most that rounding may blur a found rule, in standard deviations of its result. Heuristic.
TIGHT = 0.02
MOST_SPIKES, FEWEST_IN_SPIKE = 128, 10  # These match the limits for a column's frequent values.
# A result that is rounded down or up needs this many distinct values. A flag would fit too much.
FEWEST_ROUNDED = 5


def equation_forms(evidence: Evidence, text: str, left: Term, right: Term) -> Iterator[Equation]:
    """Yield the ways to enforce `left = right`, the best first.

    The best is exact and derives the most varied column, so that the small parts of a sum are
    learned, with their frequent values. The last ways derive nothing and only check.
    """
    leaves, columns = left.leaves + right.leaves, evidence.columns
    places = [leaf.place for leaf in leaves]
    steps = {leaf.place: columns[leaf.place].step / leaf.number for leaf in leaves}
    spread = {t.place: np.nanstd(evidence.sample[:, t.place]) / t.number for t in leaves}
    ranked = sorted(leaves, key=lambda leaf: -spread[leaf.place] * (1.25 if leaf is left else 1))
    for loose in (False, True):
        for leaf in ranked:
            place, sources = leaf.place, [*dict.fromkeys(p for p in places if p != leaf.place)]
            formula = left.solve_for(place, right) or right.solve_for(place, left)
            alone = leaf is left or leaf is right
            exact = steps[place] <= min(steps.values()) and all(
                left.solve_for(p, right) or right.solve_for(p, left) for p in sources
            )
            usable = formula and places.count(place) == 1 and (alone or exact)
            if usable and formula and evidence.rules.can_derive(place, sources):
                yield Equation(
                    text=text,
                    places=[place, *sources],
                    derives=True,
                    left=leaf,
                    right=formula,
                    step=steps[place],
                    loose=loose,
                )
    for loose in (False, True):
        step = steps[left.place] if left.kind == "column" else 0.0
        yield Equation(text=text, places=[*steps], left=left, right=right, step=step, loose=loose)


def _spikes(evidence: Evidence, rule: Equation) -> list[list[float]]:
    """Return the source's commonest values, each with the result that most of its rows have."""
    rows = evidence.values[:, rule.places[::-1]][evidence.trained]
    rows = rows[evidence.people[evidence.trained].one_row_per_person(*rows.T)]
    pairs, counts = np.unique(rows[~np.isnan(rows).any(1)], axis=0, return_counts=True)
    ranked = np.argsort(-counts, kind="stable")[:MOST_SPIKES]
    pairs = pairs[ranked[counts[ranked] >= max(FEWEST_IN_SPIKE, evidence.people.fewest)]]
    return pairs[np.unique(pairs[:, 0], return_index=True)[1]].T.tolist() if len(pairs) else []


def with_special_cases(evidence: Evidence, rule: Equation) -> Equation:
    """Add to an equation what the data does at a division by zero, a spike or an empty part."""
    values = evidence.values
    if rule.loose and rule.derives and len(rule.places) == 2:
        rule = replace(rule, spikes=_spikes(evidence, rule))
    results = np.where(rule.undefined(values), rule.left.evaluate(values)[0], np.nan)
    found = Tally(results, evidence.people, evidence.columns[rule.places[0]])
    usual = len(found) < 2 and (found.shared | (found.values == 0)).all()
    rule = replace(rule, by_zero=found.values.tolist() if usual else [0.0, 1.0])
    wider = replace(rule, blank_is_zero=True)
    more = np.isnan(rule.tolerance(values)) & ~np.isnan(wider.tolerance(values))
    kept = more.sum() >= 10 and wider.broken(values[more]).mean() <= RATE
    return wider if kept and evidence.holds(wider) else rule


def _rounding_variants(
    evidence: Evidence, target: int, words: str, right: Term
) -> Iterator[Equation]:
    """Yield the exact forms of an equation, then those rounded down or up, then the loose ones."""
    left, name, step = evidence.term(target), evidence.name(target), evidence.columns[target].step
    plain = list(equation_forms(evidence, f"{name} = {words}", left, right))
    yield from (rule for rule in plain if not rule.loose)
    if left.number == 1 and 1e-4 <= step <= 1 and evidence.distinct[target] >= FEWEST_ROUNDED:
        scale = Term.constant(round(1 / step, 6))
        for way in ("floor", "ceil"):
            cut = Term(way, [right.join("*", scale)]).join("/", scale)
            text = f"{way}({scale.number:g} * ({words})) / {scale.number:g}"
            text = f"{name} = {way}({words})" if step == 1 else f"{name} = {text}"
            yield next(equation_forms(evidence, text, left, cut))
    yield from (rule for rule in plain if rule.loose)


def try_equation(
    evidence: Evidence,
    target: int,
    words: str,
    right: Term,
    fitted: int = 0,
    loosely: bool = True,
    breaches: int = 0,
) -> bool:
    """Test whether column `target` equals the expression `right`, whose text is `words`.

    The first form that holds is added to the rules, if it is tight and beyond chance. If a few more
    rows than `breaches` break every form, the test is postponed, since a longer formula may yet
    explain those rows.

    Returns:
        Whether the equation holds in some form.
    """
    equations = (rule for rule in evidence.rules.rules if isinstance(rule, Equation))
    if breaches and any(rule.places[0] == target for rule in equations):
        return False
    counts = []
    for rule in _rounding_variants(evidence, target, words, right):
        if (rule.loose and not loosely) or rule.broken(evidence.sample[:64]).sum() > 8:
            continue
        if (count := evidence.breaches(rule)) > breaches:
            counts.append(count)
            continue
        sample = evidence.sample[~np.isnan(evidence.sample[:, rule.places]).any(1)]
        sample = sample[~rule.undefined(sample)]
        tolerance = rule.tolerance(sample)
        if len(sample) < 3 or not evidence.holds(rule):
            continue
        # Free factors, or room for rounding, could make a coarse result fit by accident.
        results = rule.left.evaluate(sample)[0]
        blur = np.median(tolerance) / (results.std() or 1e-300)
        if blur > (TIGHT if rule.loose else 2.5 * TIGHT if fitted > 1 else np.inf):
            continue
        # Many things round to a flag, and anything small enough rounds to a constant.
        exact = np.allclose(results, rule.right.evaluate(sample)[0])
        if len(np.unique(results)) < (2 if exact else 3):
            continue
        # An equation that derives no column is enforced by redrawing, which seldom satisfies it.
        rule = with_special_cases(evidence, rule)
        keepable = (rule.derives or evidence.break_rate(rule) < 0.9) and len(rule.by_zero) < 2
        new = keepable and not evidence.relates(set(rule.places))
        if new and evidence.beyond_chance(
            rule, len(evidence.ordered) ** max(3, len(rule.places)), fitted
        ):
            evidence.add(rule)
        return True
    if counts and not breaches and min(counts) <= evidence.allowed_errors:
        again = partial(try_equation, evidence, target, words, right, fitted, loosely, min(counts))
        evidence.postponed.append((min(counts), again))
    return False


def try_postponed(evidence: Evidence) -> None:
    """Add the equations that a few rows break, starting with the least broken."""
    for _, again in sorted(evidence.postponed, key=lambda each: each[0]):
        again()
    evidence.postponed.clear()
