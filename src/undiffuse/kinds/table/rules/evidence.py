"""Collect the rules of a table, and test whether chance could explain one more.

The null hypothesis is that the columns are independent, except for the rules so far. A candidate
that shuffled rows break with probability v holds for n people by chance with probability (1 - v)^n.
It is accepted if that, times the number of candidates of its sort, is below `RISK` (Bonferroni's
correction).

A few rows may break a rule, if they are a small part of the v n that would by chance. Each choice
of those rows then counts as another candidate.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from undiffuse.files.columns.column import NAMED, ORDERED, Column
from undiffuse.files.columns.dates import DateForm
from undiffuse.kinds.table.privacy.people import People
from undiffuse.kinds.table.privacy.tally import Tally
from undiffuse.kinds.table.rules.arithmetic import Equation
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.expressions import Term
from undiffuse.kinds.table.rules.rare_classes import rare_classes_among
from undiffuse.kinds.table.rules.ruleset import RuleSet
from undiffuse.kinds.table.rules.tolerance import RATE

RISK = 1e-3  # The greatest accepted chance that shuffled columns would keep a found rule.
SAMPLE = 4096  # Candidates are sought in this many rows, and are then checked in all.
# The most columns of numbers and dates that are searched, and the most columns of categories.
MOST_SEARCHED = 100
MOST_RULES = 200
MOST_CLASHING = 0.1  # The share of real rows that may break a rule once derived cells are computed.


class Evidence:
    """A table's values, the rules found in them so far, and the statistical tests for more.

    Attributes:
        values: All rows. Any of them can break a rule.
        trained: The indices of the training rows. Only those supply values that a rule stores.
        allowed_errors: The most rows that may break a rule.
        postponed: For each equation that a few rows break, the number of those rows and a function
            that tests it again.
        people: The person behind each row.
        sample: A random sample of the rows.
        sampled: The person behind each row of `sample`.
        distinct: The number of distinct values in each column.
        ordered: The columns of numbers, dates and durations that are searched.
        named: The columns of categories that are searched.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        values: np.ndarray,
        trained: np.ndarray,
        people: People,
        allowed_errors: int,
    ) -> None:
        self.allowed_errors = allowed_errors
        self.postponed: list[tuple[int, Callable[[], object]]] = []
        self.columns, self.values, self.trained, self.people = columns, values, trained, people
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(values))[:SAMPLE]
        self.sample, self.sampled = values[rows], people[rows]
        self.distinct = [len(np.unique(cells[~np.isnan(cells)])) for cells in values.T]
        varied = [i for i, c in enumerate(columns) if self.distinct[i] > 1 and c.zone_of is None]
        self.ordered = [i for i in varied if columns[i].kind in ORDERED][:MOST_SEARCHED]
        self.named = [i for i in varied if columns[i].kind in NAMED][:MOST_SEARCHED]
        self.rules, self._terms = RuleSet(columns, []), dict[int, Term]()
        picks = rng.integers(len(self.sample), size=(SAMPLE, len(columns)))
        self._shuffled = self._null = np.take_along_axis(self.sample, picks, 0)
        self._computed = self.sample

    def name(self, place: int) -> str:
        """Return a column's name for a rule's text, in quotes if it could be mistaken."""
        name = str(self.columns[place].name)
        return name if name[:1].isalpha() else f'"{name}"'

    def tally(self, place: int, cells: np.ndarray | None = None) -> Tally:
        """Count a column's values in the training rows. `cells` may replace the whole column."""
        cells = self.values[:, place] if cells is None else cells
        return Tally(cells[self.trained], self.people[self.trained], self.columns[place])

    def term(self, place: int) -> Term:
        """Return a column as a term of an expression."""
        if place not in self._terms:
            self._terms[place] = Term.of(self.columns[place], place, self.sample[:, place])
        return self._terms[place]

    def local(self, place: int) -> Term:
        """Return a column of dates as a term in its own local time."""
        form = self.columns[place].form
        assert isinstance(form, DateForm)
        region = "" if form.local or form.zone else form.region
        return replace(self.term(place), offset=form.offset, region=region)

    def _enforce(self, rows: np.ndarray) -> np.ndarray:
        wide = self.rules.widened(rows)
        wide = self.rules.enforce(wide, np.zeros(wide.shape, bool), np.ones(wide.shape[1]))
        return wide[:, : len(self.columns)]

    def add(self, rule: Rule) -> None:
        """Accept a rule, and update the null hypothesis so that shuffled rows obey it too."""
        if len(self.rules.rules) >= MOST_RULES:
            return
        self.rules = RuleSet(self.columns, [*self.rules.rules, rule])
        if rule.derives or getattr(rule, "moves", False):
            self._computed = self._enforce(self.sample)
            null, derived = self._enforce(self._shuffled), list(self.rules.derivers)
            low, high = (f(self.values[:, derived], 0) for f in (np.nanmin, np.nanmax))
            inside = ~((null[:, derived] < low) | (null[:, derived] > high)).any(1)
            deriving = RuleSet(self.columns, (each for each in self.rules.rules if each.derives))
            inside &= ~deriving.rejected(null, np.zeros(null.shape, bool)).any(0)
            self._null = null[inside] if inside.sum() >= 100 else null

    def relates(self, places: set[int]) -> bool:
        """Return whether an equation already relates exactly these columns."""
        return any(isinstance(r, Equation) and set(r.places) == places for r in self.rules.rules)

    def computes(self, first: int, second: int) -> bool:
        """Return whether equations already compute one of two columns from the other."""
        equations = RuleSet(self.columns, (r for r in self.rules.rules if isinstance(r, Equation)))
        return first in equations.ancestors(second) or second in equations.ancestors(first)

    def breaches(self, rule: Rule) -> int:
        """Count the rows that break a rule."""
        return int(rule.broken(self.values).sum())

    def tolerates(self, rule: Rule) -> bool:
        """Return whether the rows that break a rule are few and scattered enough to be errors."""
        broken = rule.broken(self.values)
        if not (count := broken.sum()):
            return True
        few = count <= min(self.allowed_errors, RATE * len(self.values) * self.break_rate(rule))
        return bool(few) and not any(rare_classes_among(broken, self.columns, self.values))

    def holds(self, rule: Rule) -> bool:
        """Return whether a rule holds in the data, and would in samples too.

        Loose rules give samples other last digits than the data has.
        """
        if rule.broken(self.sample).sum() > self.allowed_errors or not self.tolerates(rule):
            return False
        free = np.zeros(self.sample.shape, bool)
        clashes = rule.unsupported(self._computed, free) & ~rule.unsupported(self.sample, free)
        if not rule.derives:
            clashes |= rule.broken(self._computed)
        return bool(clashes.mean() <= MOST_CLASHING)

    def break_rate(self, rule: Rule) -> float:
        """Return the share v of shuffled rows that break a rule.

        The share is 0 for a rule that follows from the others, or from the columns' ranges. Derived
        columns may leave their ranges in shuffled rows, so the share is also measured without
        deriving them, and the smaller one counts.
        """
        nulls = self._null, self._shuffled
        return min(float(rule.broken(rows).sum() / (len(rows) + 1)) for rows in nulls)

    def is_significant(self, log_chance: float, candidates: float, breaches: int = 0) -> bool:
        """Return whether a chance is small enough, after allowing for the number of candidates.

        `log_chance` covers the rows other than the `breaches` that break the rule.
        """
        choices = breaches * (1 + math.log(len(self.values) / max(1, breaches)))
        return log_chance + choices + math.log(max(1, candidates)) < math.log(RISK)

    def beyond_chance(self, rule: Rule, candidates: float, fitted: int = 0) -> bool:
        """Return whether chance is unlikely to explain that a rule holds.

        `fitted` counts the constants that were chosen to make it hold, and each uses up one person.
        """
        breaches = int(rule.broken(self.sample).sum())
        log_chance = (self.people.count - fitted - breaches) * math.log1p(-self.break_rate(rule))
        return self.is_significant(log_chance, candidates, breaches)
