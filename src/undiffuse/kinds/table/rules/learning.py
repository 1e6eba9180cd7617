"""Learn a new model's rules: first those that the user states, then those found in the data."""

from collections.abc import Sequence

import numpy as np

from undiffuse.errors import InputError
from undiffuse.kinds.table.messages import Places, name_rows
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.equations import try_postponed
from undiffuse.kinds.table.rules.evidence import MOST_RULES, Evidence
from undiffuse.kinds.table.rules.finding_combinations import find_pairs
from undiffuse.kinds.table.rules.finding_curves import find_curves
from undiffuse.kinds.table.rules.finding_functions import find_functions
from undiffuse.kinds.table.rules.finding_gaps import find_gaps
from undiffuse.kinds.table.rules.finding_orders import find_orders, with_learned_distances
from undiffuse.kinds.table.rules.finding_products import find_equations
from undiffuse.kinds.table.rules.finding_spans import find_spans
from undiffuse.kinds.table.rules.parsing import Parser
from undiffuse.kinds.table.rules.ruleset import RuleSet
from undiffuse.runtime.progress import Track, untracked

FINDERS = (
    find_spans,
    find_equations,
    find_curves,
    try_postponed,
    find_functions,
    find_pairs,
    find_gaps,
    find_orders,
)


def describe_breach(rule: Rule, broken: np.ndarray, places: Places) -> str:
    """Say which rows break a rule, for a message."""
    return f"{rule.text!r} is broken by {name_rows(broken, places)}"


def learn_rules(
    evidence: Evidence,
    values: np.ndarray,
    stated: Sequence[str],
    find: bool,
    places: Places,
    track: Track = untracked,
) -> RuleSet:
    """Parse the `stated` rules and, if `find` is true, search the evidence for more.

    A stated rule that any row of `values` breaks is refused.
    """
    for text in stated:
        for rule in Parser(text, evidence).rules():
            if len(evidence.rules.rules) >= MOST_RULES:
                raise InputError(f"`rule` is given too often: the limit is {MOST_RULES} rules.")
            if (broken := rule.broken(values)).any():
                raise InputError(
                    f"`rule` {describe_breach(rule, broken, places)}: correct the data or the rule."
                )
            evidence.add(rule)
    for (finder,) in track([[finder] for finder in FINDERS], len(FINDERS)) if find else ():
        finder(evidence)
    return with_learned_distances(evidence)
