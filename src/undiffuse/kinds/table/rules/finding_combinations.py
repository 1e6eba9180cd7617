"""Find the pairs of categories that never occur together."""

import math
from itertools import combinations

import numpy as np

from undiffuse.files.columns.column import UNSEEN
from undiffuse.kinds.table.privacy.people import FEWEST
from undiffuse.kinds.table.rules.combinations import RADIX, Pairs, pair_codes
from undiffuse.kinds.table.rules.evidence import RISK, Evidence
from undiffuse.kinds.table.rules.finding_functions import log_chance_of_agreeing
from undiffuse.kinds.table.rules.tolerance import RATE

# These thresholds are heuristic.
NESTED = 0.75  # In a hierarchy, this share of the finer categories has one parent.
LEAST_ABSENT = (
    0.1  # Elsewhere, the pairs that never occur would hold this share of independent rows.
)
MOST_CELLS = 10**6  # The most combinations of two columns that are examined.


def _pairs(evidence: Evidence, places: list[int], candidates: int) -> Pairs | None:
    """Return the rule about the combinations of two columns, or None if there is none.

    In a hierarchy every unseen pair is ruled out. Elsewhere each pair needs its own evidence. A
    hierarchy lists no rare pair: a category that has one, or is pooled, may go with any other. The
    exception is a pair that is so rare for its category as to be an error.
    """
    codes = pair_codes(evidence.values, places)
    pooled = evidence.columns[places[0]].pooled
    codes[evidence.values[:, places[0]] == pooled] = np.nan
    every, codes = codes, codes[evidence.people.one_row_per_person(codes)]
    seen, counts = np.unique(codes[~np.isnan(codes)].astype(int), return_counts=True)
    if not len(seen):
        return None
    fine, coarse = np.divmod(seen, RADIX)
    table = np.zeros((fine.max() + 1, coarse.max() + 1))
    table[fine, coarse] = counts
    names = " and ".join(map(evidence.name, places))
    errors = (table < FEWEST) & (table <= RATE * table.max(1, keepdims=True))
    usual = np.where(errors, 0, table) if table[errors].sum() <= evidence.allowed_errors else table
    seen, parents, repeated = seen[usual[fine, coarse] > 0], (usual > 0).sum(1), table.sum(1) >= 3
    # A pair that occurs once, of a category that occurs more often, suggests more unseen pairs.
    singletons = (usual[table.sum(1) > 1] == 1).sum()
    shares = table.sum(0) / table.sum()
    if repeated.sum() > 3 and (parents[repeated] == 1).mean() >= NESTED and shares.max() < NESTED:
        single = np.isin(codes // RADIX, np.flatnonzero(parents == 1)) & np.isin(codes, seen)
        chance = log_chance_of_agreeing(*np.divmod(codes[single], RADIX))
        tried, breaches = candidates * len(table), int((table - usual).sum())
        if singletons <= 0.01 * table.sum() and evidence.is_significant(chance, tried, breaches):
            tally = evidence.tally(places[0], every)
            rare = np.setdiff1d(seen, tally.values[tally.shared]) // RADIX
            free = np.union1d(rare, [pooled] * (pooled != UNSEEN)).astype(int)
            anything = np.arange(len(evidence.columns[places[1]].categories))
            allowed = np.union1d(seen, RADIX * free[:, None] + anything).tolist()
            text = f"{names} occur only in their {len(seen):,} known combinations"
            return Pairs(text=text, places=places, codes=allowed, only=True)
    expected = np.outer(table.sum(1), shares)
    # Correlated columns have sparse cells anyway, so twice the usual evidence is required.
    conclusive = expected > 2 * math.log(candidates * table.size / RISK)
    erroneous = conclusive & (table <= RATE / 2 * expected)
    rows = np.isin(every, np.argwhere(erroneous) @ [RADIX, 1]).sum()
    absent = np.argwhere(
        erroneous if rows <= evidence.allowed_errors else conclusive & (table == 0)
    )
    if expected[tuple(absent.T)].sum() < LEAST_ABSENT * table.sum():
        return None
    first, second = (
        evidence.columns[p].categories[i] for p, i in zip(places, absent[0], strict=True)
    )
    others = len(absent) - 1
    more = f", nor in {others:,} other combination{'s' * (others > 1)}" if others else ""
    text = f"{names} never occur as {first} and {second}{more}"
    return Pairs(text=text, places=places, codes=(absent @ [RADIX, 1]).tolist())


def find_pairs(evidence: Evidence) -> None:
    """Add a rule for each pair of category columns with combinations that never occur."""
    named = sorted(evidence.named, key=lambda place: -evidence.distinct[place])
    pairs = [[a, b] for a, b in combinations(named, 2)]
    for places in pairs:
        if math.prod(evidence.distinct[place] for place in places) > MOST_CELLS:
            continue
        rule = _pairs(evidence, places, len(pairs))
        if rule and evidence.break_rate(rule) and evidence.tolerates(rule):
            evidence.add(rule)
