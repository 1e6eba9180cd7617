"""Find inequalities between numbers or dates, and choose which to learn as a distance."""

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np
from msgspec.structs import replace
from scipy.special import ndtr

from undiffuse.files.columns import clock
from undiffuse.files.columns.isolated import isolated_values
from undiffuse.kinds.table.marginals.fitting import CROWDED
from undiffuse.kinds.table.rules.arithmetic import Order
from undiffuse.kinds.table.rules.evidence import Evidence
from undiffuse.kinds.table.rules.ruleset import RuleSet

# These thresholds are heuristic.
CLOSE = 0.4  # A distance is learned if its spread is below this share of its two ends' spread.
FEW_ROWS = 40
SHARP = 20  # A real boundary has this many times more rows just inside it than outside it.


def _is_bounded(evidence: Evidence, rule: Order, distance: np.ndarray) -> bool:
    """Return whether any negative distances are errors rather than the tail of the others."""
    outside = -distance[distance < 0]
    if not 0 < len(outside) <= evidence.allowed_errors:
        return not len(outside)
    inside = (distance > 0) & (distance <= np.median(outside))
    return bool(inside.sum() >= SHARP * len(outside)) and evidence.tolerates(rule)


def _orders(evidence: Evidence) -> Iterator[Order]:
    """Find the orders that hold between two numbers, two dates or two durations."""
    sample, columns = evidence.sample, evidence.columns
    for high, low in permutations(evidence.ordered, 2):
        sorts = {columns[place].kind.replace("integer", "number") for place in (high, low)}
        if len(sorts) > 1 or (sample[:, high] < sample[:, low]).sum() > evidence.allowed_errors:
            continue
        distance, step = evidence.values[:, high] - evidence.values[:, low], columns[high].step
        strict = not (distance == 0).any() and (np.abs(distance) <= 2.5 * step).sum() >= 10
        rule = Order(
            text=f"{evidence.name(high)} {'>' if strict else '>='} {evidence.name(low)}",
            places=[high, low],
            high=evidence.term(high),
            low=evidence.term(low),
            strict=bool(strict),
        )
        if (distance > 0).any() and _is_bounded(evidence, rule, distance):
            yield rule


def _orders_by_day(evidence: Evidence) -> Iterator[Order]:
    """Find the times that are never after a date's day, although some are after its midnight."""
    dates = [place for place in evidence.ordered if evidence.columns[place].kind == "date"]
    for high, low in permutations(dates, 2):
        if evidence.columns[high].step < clock.DAY or evidence.columns[low].step >= clock.DAY:
            continue
        rule = Order(
            text=f"days({evidence.name(low)}, {evidence.name(high)}) >= 0",
            places=[high, low],
            high=evidence.local(high),
            low=evidence.local(low),
            by_day=True,
        )
        midnights = not np.nan_to_num(rule.high.evaluate(evidence.sample)[0] % 1).any()
        later = (evidence.values[:, low] > evidence.values[:, high])[~rule.broken(evidence.values)]
        due, done = (np.floor(end.evaluate(evidence.values)[0]) for end in (rule.high, rule.low))
        if midnights and later.any() and _is_bounded(evidence, rule, due - done):
            yield rule


def _is_order(evidence: Evidence, rule: Order) -> bool:
    """Return whether an inequality is a rule.

    Numbers may be in order merely because of their units, or in a small table because they are
    correlated.
    """
    candidates = len(evidence.ordered) ** 2
    if evidence.columns[rule.places[0]].kind in ("date", "duration"):
        return evidence.beyond_chance(rule, candidates)
    distance = np.subtract(*evidence.sample[:, rule.places].T)
    distance = distance[~np.isnan(distance)]
    if len(distance) < FEW_ROWS:
        normal = ndtr(distance.mean() / (distance.std() + 1e-300)) if len(distance) else 1.0
        if len(distance) * math.log(normal) > math.log(0.25):
            return False
    return evidence.break_rate(rule) > 0.05 and evidence.beyond_chance(rule, candidates)


def _closeness(evidence: Evidence, rule: Order) -> float:
    """Return the distance's spread over that of its ends, or 1 if `high` has special values."""
    high, low = evidence.sample[~np.isnan(evidence.sample[:, rule.places]).any(1)][:, rule.places].T
    values, counts = np.unique(high, return_counts=True)
    if (
        len(values) <= 10
        or counts.max() > CROWDED * len(high)
        or isolated_values(values, counts).any()
    ):
        return 1.0
    if evidence.columns[rule.places[0]].kind == "date" and clock.monthly(values):
        return 1.0
    spreads = [np.ptp(np.quantile(x, [0.1, 0.9])) for x in (high - low, high, low)]
    return spreads[0] / (min(spreads[1:]) or 1e-300)


def find_orders(evidence: Evidence) -> None:
    """Add the inequalities that do not follow from two others, even if an equation implies them."""
    stated = [set(r.places) for r in evidence.rules.rules if isinstance(r, Order) and r.plain]
    candidates = *_orders(evidence), *_orders_by_day(evidence)
    holding = [rule for rule in candidates if set(rule.places) not in stated]
    found = {
        tuple(rule.places): rule
        for rule in holding
        if _is_order(evidence, rule) or _worth_a_distance(evidence, rule)
    }
    whole = [place for place in evidence.ordered if not np.isnan(evidence.values[:, place]).any()]
    for (high, low), rule in found.items():
        paths = ([found.get((high, middle)), found.get((middle, low))] for middle in whole)
        if not any(all(step and step.by_day <= rule.by_day for step in path) for path in paths):
            evidence.add(rule)


def _worth_a_distance(evidence: Evidence, rule: Order) -> bool:
    """Return whether a column is derived from two close ends, as nights are from two dates."""
    both = any(set(rule.places) <= set(r.places[1:]) for r in evidence.rules.derivers.values())
    return both and _closeness(evidence, rule) < CLOSE


def with_learned_distances(evidence: Evidence) -> RuleSet:
    """Return the rules, with the tightest inequalities enforced by learning a distance."""
    rules = list(evidence.rules.rules)
    plain = {i: r for i, r in enumerate(rules) if isinstance(r, Order) and r.plain}
    closeness = {number: _closeness(evidence, rule) for number, rule in plain.items()}
    for number in sorted(plain, key=closeness.__getitem__):
        high, low = plain[number].high.place, plain[number].low.place
        if closeness[number] < CLOSE and RuleSet(evidence.columns, rules).can_derive(high, [low]):
            rules[number] = replace(plain[number], spaced=True)
    return RuleSet(evidence.columns, rules)
