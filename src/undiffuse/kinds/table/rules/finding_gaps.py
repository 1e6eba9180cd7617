"""Find the rules that say when a cell is empty."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace
from scipy.special import betaln

from undiffuse.files.columns.column import NAMED, UNSEEN
from undiffuse.kinds.table.rules.combinations import Gap
from undiffuse.kinds.table.rules.evidence import RISK, Evidence
from undiffuse.kinds.table.rules.finding_functions import log_chance_of_agreeing
from undiffuse.kinds.table.rules.tolerance import RATE, majority, run_interruptions

# The most values that a rule may list, and how many of those its text names.
MOST_LISTED, SHOWN = 100, 6
PROBE_ROWS = 200  # The rows in which every pair of columns is tried.


def _text(evidence: Evidence, rule: Gap) -> str:
    target, source = map(evidence.name, rule.places)
    texts = evidence.columns[rule.places[1]].texts(np.array(rule.values[:SHOWN]))
    listed = "|".join(texts) + "|..." * (len(rule.values) > SHOWN)
    signs = ("<=", ">") if rule.bound else ("=", "!=")
    condition = f"{source} {signs[rule.unless]} {listed}" + " or is empty" * bool(rule.if_empty)
    if not rule.values:
        condition = f"{source} is {'not ' * rule.unless}empty"
    return f"{target} is empty {'exactly ' * rule.exact}when {condition}"


def _exact_rule(draft: Gap, empty: np.ndarray, cells: np.ndarray) -> tuple[Gap, float] | None:
    """Return an exact rule and its log chance, if the source tells empty rows from others."""
    present = ~np.isnan(cells)
    sets = [np.unique(cells[rows & present]) for rows in (empty, ~empty)]
    if np.isin(sets[0], sets[1]).any():
        return None
    beside = set(empty[~present].tolist())
    rule = replace(draft, if_empty=beside.pop() if len(beside) == 1 else None)
    unless = len(sets[1]) < len(sets[0])
    listed = sets[unless]
    if not draft.named and len(listed) > 1:
        above = bool(sets[0][0] > sets[1][-1])
        if above or sets[0][-1] < sets[1][0]:
            counts = (empty & present).sum(), (~empty & present).sum()
            chance = math.log(2 * (sum(counts) + 1)) + betaln(counts[0] + 1, counts[1] + 1)
            return replace(rule, values=[float(sets[above][-1])], bound=True, unless=above), chance
    if len(listed) > (MOST_LISTED if draft.named else SHOWN):
        return None
    if not (draft.named or all((cells == value).sum() >= 5 for value in listed)):
        return None
    # Only a number's frequent values say anything, so all its other values count as one key.
    keys = np.where(present, np.where(np.isin(cells, listed) | draft.named, cells, np.inf), -np.inf)
    counted = present | (rule.if_empty is not None)
    chance = log_chance_of_agreeing(keys[counted], empty[counted])
    return replace(rule, values=listed.tolist(), unless=unless), chance


def _count_by_value(
    empty: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the source's values in empty rows, with each one's counts of empty and filled rows."""
    keys, codes = np.unique(cells, return_inverse=True)
    counts, filled = (np.bincount(codes[rows], minlength=len(keys)) for rows in (empty, ~empty))
    return keys[counts > 0], counts[counts > 0], filled[counts > 0]


def _one_way_rule(
    evidence: Evidence, draft: Gap, empty: np.ndarray, cells: np.ndarray, rate: float
) -> Gap | None:
    """Build a rule that lists the source's values whose rows are empty, each beyond chance.

    Of the rows that chance would fill, a share `rate` may be filled.
    """
    keys, counts, filled = _count_by_value(empty, cells)
    candidates = len(evidence.columns) ** 2 * len(keys)
    fewest = math.log(RISK / max(1, candidates)) / math.log(empty.mean().clip(1e-9, 1 - 1e-9))
    keys = keys[(counts > fewest * (1 + filled / 2)) & (filled <= rate * counts * (~empty).mean())]
    beside = bool(np.isnan(keys).any())
    listed = keys[~np.isnan(keys)].tolist()
    if not (listed or beside) or len(listed) > (MOST_LISTED if draft.named else SHOWN):
        return None
    return replace(draft, values=listed, exact=False, if_empty=beside or None)


def _without_rare_values(evidence: Evidence, rule: Gap) -> Gap | None:
    """Round a threshold that is someone's own value, and drop a rule that lists such a value."""
    if rule.named or not rule.values:
        return rule
    tally, cells = evidence.tally(rule.places[1]), evidence.values[:, rule.places[1]]
    if np.isin(rule.values, tally.values[tally.shared]).all():
        return rule
    boundary = int(np.searchsorted(tally.values, rule.values[0], "right"))
    if (
        not rule.bound
        or min(tally.people_in(0, boundary), tally.people_in(boundary)) < tally.fewest
    ):
        return None
    threshold = tally.roundest(rule.values[0], cells[cells > rule.values[0]].min())
    return replace(rule, values=[threshold])


def _possible_errors(empty: np.ndarray, cells: np.ndarray, named: bool) -> Iterator[np.ndarray]:
    """Yield masks of possible errors: none, rows unlike their key's, rows unlike neighbours."""
    keys, answers = np.nan_to_num(cells, nan=np.inf), empty.astype(float)
    yield np.zeros(len(cells), bool)
    yield majority(keys, answers) != answers
    if not named:
        yield run_interruptions(keys, answers)


def _candidates(
    evidence: Evidence, draft: Gap, empty: np.ndarray, cells: np.ndarray
) -> Iterator[Gap | None]:
    """Yield the exact rules that are beyond chance, and then the rules that hold one way."""
    for errors in _possible_errors(empty, cells, draft.named):
        if (count := int(errors.sum())) <= evidence.allowed_errors:
            exact = _exact_rule(draft, empty[~errors], cells[~errors])
            if exact and evidence.is_significant(exact[1], len(evidence.columns) ** 2, count):
                yield exact[0]
    for rate in (RATE / 2, 0):
        yield _one_way_rule(evidence, draft, empty, cells, rate)


def _gap_rules(evidence: Evidence, target: int, sources: list[int]) -> Iterator[Gap]:
    probe = evidence.sample[:PROBE_ROWS]
    probed = np.isnan(probe[:, target])
    for source in sources:
        # Some value of the source, perhaps the empty one, must nearly always go with an empty
        # target.
        _, counts, filled = _count_by_value(probed, probe[:, source])
        if probed.sum() > PROBE_ROWS / 10 and (filled > 4 * RATE * counts * (~probed).mean()).all():
            continue
        named = evidence.columns[source].kind in NAMED
        draft = Gap(text="", places=[target, source], values=[], named=named)
        empty, cells = np.isnan(evidence.values[:, target]), evidence.values[:, source]
        rows = evidence.people.one_row_per_person(empty, cells)
        empty, cells = (each[rows[~(named & (cells[rows] == UNSEEN))]] for each in (empty, cells))
        found = filter(None, _candidates(evidence, draft, empty, cells))
        rule = next(filter(evidence.tolerates, found), None)
        if rule and (rule := _without_rare_values(evidence, rule)):
            yield rule


def _rank(evidence: Evidence, rule: Gap) -> tuple[bool, int, int, bool, int]:
    """Rank rules: exact ones first, then by fewest breaches, most gaps explained, shortest list."""
    filled = evidence.sample[:, rule.places]
    filled[:, 0] = 0
    return (
        not rule.exact,
        rule.exact * evidence.breaches(rule),
        -int(rule.on_two_columns().broken(filled).sum()),
        not rule.values,
        len(rule.values),
    )


def find_gaps(evidence: Evidence) -> None:
    """Add at most one rule for each column's empty cells, and none that only reverses another."""
    shares = enumerate(np.isnan(evidence.values).mean(0))
    gapped = [i for i, share in shares if 0 < share < 1 and evidence.columns[i].zone_of is None]
    sources = sorted({*evidence.named, *evidence.ordered, *gapped})
    leads = {r.places[0]: r.places[1] for r in evidence.rules.rules if isinstance(r, Gap)}

    def follows(place: int, leader: int) -> bool:
        return place == leader or (place in leads and follows(leads[place], leader))

    for target in reversed([place for place in gapped if place not in leads][:MOST_LISTED]):
        found = _gap_rules(
            evidence, target, [each for each in sources if not follows(each, target)]
        )
        if rule := min(found, key=partial(_rank, evidence), default=None):
            evidence.add(replace(rule, text=_text(evidence, rule)))
            leads[target] = rule.places[1]
