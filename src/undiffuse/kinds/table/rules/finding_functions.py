"""Find the columns that others determine, as a code determines a name."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from scipy.special import bdtr, logsumexp

from undiffuse.files.columns.clock import DAY, PARTS
from undiffuse.files.columns.column import NAMED, UNSEEN
from undiffuse.kinds.table.marginals.fitting import SPIKES
from undiffuse.kinds.table.rules.evidence import SAMPLE, Evidence
from undiffuse.kinds.table.rules.lookup import PERIODIC, Lookup
from undiffuse.kinds.table.rules.tolerance import RATE, majority, run_interruptions

# These thresholds are heuristic.
PROBE_ROWS = 1000  # The rows in which every pair of columns is tried.
MOST_LEVELS = 100  # The most distinct values of a column that is one part of a key.
DENSE = 0.25  # The least share of the parts' combinations that a key must use.
UNLISTED = 0.1  # The greatest share of rows whose key may be too rare to be listed.


def _present(*columns: np.ndarray) -> list[np.ndarray]:
    rows = ~np.isnan(columns).any(0)
    return [column[rows] for column in columns]


def log_chance_of_agreeing(keys: np.ndarray, answers: np.ndarray) -> float:
    """Return the log chance that each key has one answer, if answers are drawn by their shares p.

    log chance = sum over keys of log sum_a p_a^(the key's rows)
    """
    sizes, groups = np.unique(np.unique(keys, return_counts=True)[1], return_counts=True)
    counts, times = np.unique(np.unique(answers, return_counts=True)[1], return_counts=True)
    logs = np.log(counts / len(answers))
    return float(groups @ logsumexp(sizes[:, None] * logs, 1, times)) if len(keys) else 0.0


def _runs(evidence: Evidence, source: int, keys: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return the two ends and the answer of each run of keys that enough people share."""
    tally, trained = evidence.tally(source, keys), evidence.trained
    first = np.unique(keys[trained], return_index=True)[1][: len(tally)]
    answers = answers[trained][first]
    edges, runs = [0, *np.flatnonzero(np.diff(answers)) + 1, len(tally)], []
    for start, stop in pairwise(edges):
        if tally.people_in(start, stop) >= tally.fewest:
            low, high = tally.only(slice(start, stop)).span()
            runs += [(low, high, answers[start])] * bool(low <= high)
    return np.reshape(runs, (-1, 3)).T


def _entries(evidence: Evidence, rule: Lookup, keys: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return the low end, the high end and the answer of each key that enough people share.

    A column that only repeats a part of a date reveals nothing of anyone, and is listed whole.
    """
    tally, trained = evidence.tally(rule.places[1], keys), evidence.trained
    first = np.unique(keys[trained], return_index=True)[1][: len(tally)]
    keys, answers = tally.values, answers[trained][first]
    if rule.part and len(keys) > 1 and not np.ptp(answers - keys):
        every = np.arange(keys[0], keys[-1] + 1)
        return np.array([every, every, every + answers[0] - keys[0]])
    return np.array([keys, keys, answers])[:, tally.shared]


def fit_lookup(evidence: Evidence, rule: Lookup, stepped: bool = False) -> Lookup | None:
    """Fill a lookup with the training rows' answer for each key, or for each run of keys.

    The lookup lists only what enough people share. Other and pooled categories are left free.
    """
    (target, source, *_), values = rule.places, evidence.values
    column, answers = evidence.columns[source], values[:, target]
    plain = column.kind in NAMED and not rule.levels
    pooled = plain & (values[:, source] == column.pooled)
    keys = np.where(np.isnan(answers) | pooled, np.nan, rule.keys(values))
    if evidence.allowed_errors and stepped:
        keys[run_interruptions(keys, answers)] = np.nan
    if np.isnan(keys[evidence.trained]).all():
        return None
    answers = majority(keys, answers) if evidence.allowed_errors else answers
    if stepped:
        lows, highs, answers = _runs(evidence, source, keys, answers)
    else:
        lows, highs, answers = _entries(evidence, rule, keys, answers)
    if not len(lows):
        return None
    known = np.unique(values[plain & ~np.isnan(values[:, rule.places]).any(1), source])
    free = np.setdiff1d(known[known != UNSEEN], lows).tolist()
    derives = not rule.moves and evidence.rules.can_derive(target, rule.places[1:])
    tables = {"lows": lows.tolist(), "highs": highs.tolist(), "answers": answers.tolist()}
    return replace(rule, derives=derives, stepped=stepped, free=free, **tables)


def _covers(evidence: Evidence, rule: Lookup) -> bool:
    """Return whether a lookup lists nearly all rows' keys, since a model outputs no others."""
    rows = evidence.values[evidence.trained[:SAMPLE]]
    return bool(rule.unsupported(rows, np.zeros(rows.shape, bool)).mean() <= UNLISTED)


def _agreeing_columns(evidence: Evidence, keys: np.ndarray, source: int) -> list[int]:
    """Return the columns that hardly ever differ between sampled rows with the same key."""
    order = np.argsort(keys, kind="stable")
    twins = np.flatnonzero(np.diff(keys[order]) == 0)
    twins = twins[:: len(twins) // PROBE_ROWS + 1]
    places = [place for place in evidence.named + evidence.ordered if place != source]
    first, second = (evidence.sample[order[twins + k]][:, places] for k in (0, 1))
    others = second[np.random.default_rng(0).permutation(len(second))]
    differing, by_chance = ((np.abs(first - each) > 0).sum(0) for each in (second, others))
    return np.array(places, int)[differing <= 4 * RATE * by_chance].tolist()


def _only_errors(evidence: Evidence, rule: Lookup) -> bool:
    """Return whether the rows that break a lookup are errors.

    They are not if they are a second answer for one key, or if another time zone explains them.
    """
    if not (broken := rule.broken(evidence.values)).any():
        return True
    if rule.part and evidence.columns[rule.places[1]].step < DAY:
        for offset in (rule.offset - DAY / 2, rule.offset + DAY / 2):
            if replace(rule, offset=offset).broken(evidence.values[broken]).mean() < 0.2:
                return False
    keys, answers = rule.keys(evidence.values), evidence.values[:, rule.places[0]]
    return bool((majority(keys, answers) != answers)[broken].all())


def _significant_lookup(evidence: Evidence, draft: Lookup) -> Lookup | None:
    """Fit a lookup, and return it if it holds, is beyond chance and adds to the other rules."""
    rule, sample = fit_lookup(evidence, draft), evidence.sample
    if not (
        rule and evidence.holds(rule) and evidence.break_rate(rule) and _covers(evidence, rule)
    ):
        return None
    sample = sample[evidence.sampled.one_row_per_person(rule.keys(sample))]
    sample = sample[~(broken := rule.broken(sample))]
    keys, answers, _ = _present(rule.keys(sample), sample[:, rule.places[0]], rule.derived(sample))
    chance = log_chance_of_agreeing(keys, answers)
    convincing = evidence.is_significant(chance, len(evidence.columns) ** 2, int(broken.sum()))
    return rule if convincing and _only_errors(evidence, rule) else None


def _simple_lookups(evidence: Evidence, source: int) -> Iterator[Lookup]:
    """Yield a lookup for each column that `source` determines."""
    keys = evidence.sample[:, source]
    vague = np.isin(keys, (UNSEEN, evidence.columns[source].pooled))
    keys = np.where(vague & (source in evidence.named), np.nan, keys)
    for target in _agreeing_columns(evidence, keys, source):
        if evidence.computes(source, target):  # A lookup would only disagree about the last digits.
            continue
        text = f"{evidence.name(source)} determines {evidence.name(target)}"
        if rule := _significant_lookup(evidence, Lookup(text=text, places=[target, source])):
            yield rule


def _is_code(evidence: Evidence, place: int) -> bool:
    """Return whether a column's values form a list that samples can keep to without loss."""
    if place in evidence.named:
        return True
    few = evidence.distinct[place] <= min(SPIKES, len(evidence.values) / 3)
    return few and evidence.tally(place).rare_share <= UNLISTED


def _add_date_parts(evidence: Evidence, source: int) -> None:
    """Add a lookup for each column that a date's year, month, day, weekday or hour determines."""
    term = evidence.local(source)
    # If a few dates repeat, each is a state of the model, and has no bin to move within.
    binned = not _is_code(evidence, source) or evidence.distinct[source] > MOST_LEVELS
    for part in sorted(PARTS, key=lambda part: part not in PERIODIC):
        draft = Lookup(
            text="", places=[source, source], part=part, offset=term.offset, region=term.region
        )
        targets = _agreeing_columns(evidence, draft.keys(evidence.sample), source)
        for target in sorted(targets, key=lambda place: -evidence.distinct[place]):
            text = f"the {part} of {evidence.name(source)} determines {evidence.name(target)}"
            if rule := _significant_lookup(
                evidence, replace(draft, text=text, places=[target, source])
            ):
                free = binned and rule.derives and source not in evidence.rules.derivers
                moves = free and part in PERIODIC and len(set(rule.answers)) == len(rule.answers)
                evidence.add(replace(rule, moves=True, derives=False) if moves else rule)


def _add_ranges(evidence: Evidence, source: int) -> None:
    """Add a lookup for each column whose values are ranges of `source`, as age groups are."""
    sample = evidence.sample[
        evidence.sampled.one_row_per_person(evidence.sample[:, source])[:PROBE_ROWS]
    ]
    sample = sample[np.argsort(sample[:, source])[: (~np.isnan(sample[:, source])).sum()]]
    for target in evidence.named + evidence.ordered:
        if target == source or evidence.distinct[target] > min(SPIKES, len(evidence.values) / 5):
            continue
        (answers,) = _present(sample[:, target])
        lone = run_interruptions(np.arange(len(answers)), answers)
        if lone.sum() > evidence.allowed_errors:
            continue
        if not 0 < np.count_nonzero(np.diff(answers[~lone])) < evidence.distinct[target]:
            continue
        changes = np.count_nonzero(np.diff(answers))
        shares = np.unique(answers, return_counts=True)[1] / len(answers)
        chance = math.log(bdtr(changes, len(answers) - 1, 1 - shares @ shares) or 1e-300)
        text = f"{evidence.name(source)} determines {evidence.name(target)}"
        rule = fit_lookup(evidence, Lookup(text=text, places=[target, source]), stepped=True)
        if (
            rule
            and len(rule.answers) == len(set(rule.answers))
            and evidence.is_significant(chance, 10 * len(evidence.columns) ** 2)
            and evidence.holds(rule)
            and evidence.break_rate(rule)
            and len(rule.answers) == evidence.tally(target).shared.sum()
        ):
            evidence.add(rule)


def _add_composite_key(evidence: Evidence, target: int) -> None:
    """Add a lookup for a column that several coarser ones determine, as its parts do a time."""
    parts = [rule.places[0] for rule in _simple_lookups(evidence, target)]
    parts = [place for place in parts if evidence.distinct[place] <= MOST_LEVELS]

    def keyed_by(places: list[int]) -> Lookup | None:
        levels = [each.values[each.shared].tolist() for each in map(evidence.tally, places)]
        text = f"{', '.join(map(evidence.name, places))} determine {evidence.name(target)}"
        rule = fit_lookup(evidence, Lookup(text=text, places=[target, *places], levels=levels))
        return rule if rule and evidence.holds(rule) and _covers(evidence, rule) else None

    if not 1 < len(parts) <= 7 or not keyed_by(parts):
        return
    for place in list(parts):
        if len(parts) > 2 and keyed_by(fewer := [each for each in parts if each != place]):
            parts = fewer
    rule = keyed_by(parts)
    if rule and rule.derives and len(rule.lows) >= DENSE * math.prod(map(len, rule.levels)):
        evidence.add(rule)


def find_functions(evidence: Evidence) -> None:
    """Add all lookups. Coarse sources go first, so a city's country follows from its region's."""
    for source in evidence.ordered:
        if evidence.columns[source].kind == "date":
            _add_date_parts(evidence, source)
    sources = sorted(evidence.named + evidence.ordered, key=evidence.distinct.__getitem__)
    for source in sources:
        if source in evidence.ordered and not _is_code(evidence, source):
            if evidence.tally(source).rare_share <= UNLISTED:
                _add_composite_key(evidence, source)
            _add_ranges(evidence, source)
            continue
        for rule in _simple_lookups(evidence, source):
            evidence.add(rule)
