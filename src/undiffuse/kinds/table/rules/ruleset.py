"""Combine a table's rules: add the columns that they need, and repair rows to obey them."""

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

import numpy as np

from undiffuse.files.columns.column import NAMED, Column
from undiffuse.files.columns.dates import DateForm
from undiffuse.kinds.table.rules.arithmetic import Equation, Order
from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.combinations import Gap, Pairs
from undiffuse.kinds.table.rules.lookup import Lookup
from undiffuse.kinds.table.rules.spacing import LearnedDistance

StoredRule = Equation | Order | Lookup | Pairs | Gap
FURTHEST = 1e7  # A secant step that is this many times the first one follows only rounding errors.
SECANT_STEPS = 12  # One step solves an equation that is linear in the unknown. A curve needs more.


class RuleSet:
    """A set of rules on the rows of the learned `columns`.

    A model works on wide rows. Those end in one extra value for each `Order` that is `spaced`: the
    distance between its two columns.

    Attributes:
        columns: The columns of a wide row.
        shown: The number of columns without the distances.
        derivers: The rule that computes each derived column, in an order in which they can run.
    """

    def __init__(self, columns: Sequence[Column], rules: Iterable[Rule]) -> None:
        self.rules, self.shown = list(rules), len(columns)
        orders = (rule for rule in self.rules if isinstance(rule, Order) and rule.spaced)
        self._spaced = [
            LearnedDistance.of(rule, columns, i) for i, rule in enumerate(orders, self.shown)
        ]
        self.columns = [*columns, *(spacing.column(columns) for spacing in self._spaced)]
        derivers = {rule.places[0]: rule for rule in [*self.rules, *self._spaced] if rule.derives}
        graph = {target: rule.places[1:] for target, rule in derivers.items()}
        order = TopologicalSorter(graph).static_order()
        self.derivers = {place: derivers[place] for place in order if place in derivers}

    def ancestors(self, place: int) -> set[int]:
        """Return the columns from which a column is derived, directly or not."""
        parents = self.derivers[place].places[1:] if place in self.derivers else []
        return set(parents).union(*map(self.ancestors, parents))

    def can_derive(self, target: int, sources: Iterable[int]) -> bool:
        """Return whether a new rule may derive `target`, and derive nothing twice or in a loop."""
        moved = (rule.places for rule in self.rules if isinstance(rule, Lookup) and rule.moves)
        taken = target in self.derivers or any(target in places for places in moved)
        return not taken and all(target not in {each, *self.ancestors(each)} for each in sources)

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Append the distances to rows, which makes them wide rows."""
        distances = [spacing.distance(values) for spacing in self._spaced]
        rounded = (self.rounded(x, place) for place, x in enumerate(distances, self.shown))
        return np.column_stack([values[:, : self.shown], *rounded])

    def widened_mask(self, known: np.ndarray) -> np.ndarray:
        """Extend a mask of known cells to wide rows. A distance is known if both its ends are."""
        return np.column_stack([known, *(known[:, s.places[:2]].all(1) for s in self._spaced)])

    def lacks_distance(self, values: np.ndarray) -> np.ndarray:
        """Mark the wide rows that have both ends of a distance but not the distance itself."""
        return (np.isnan(values) & ~np.isnan(self.widened(values))).any(1)

    def rounded(self, values: np.ndarray, place: int) -> np.ndarray:
        """Round to a column's step, and move dates to its open times."""
        step, phase = self.columns[place].step, self.columns[place].phase
        if step:
            values = (np.round((values - phase) / step) * step + phase).round(8) + 0.0
        form = self.columns[place].form
        return form.week.next_open(values) if isinstance(form, DateForm) else values

    def rejected(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Mark the rows that each rule rejects, in an array of shape (rules, N)."""
        found = [rule.rejected(values, fixed) for rule in self.rules]
        return np.array(found, bool).reshape(len(found), len(values))

    def _derive(self, values: np.ndarray, settled: np.ndarray, rounding: bool = True) -> None:
        """Compute the derived cells that are neither settled nor empty."""
        for place, rule in self.derivers.items():
            new = rule.derived(values)
            if rounding and isinstance(rule, Equation):
                new = self.rounded(new, place)
            chosen = ~settled[:, place] & ~np.isnan(values[:, place]) & np.isfinite(new)
            values[chosen, place] = new[chosen]

    def _solved(
        self, rule: Rule, place: int, values: np.ndarray, settled: np.ndarray
    ) -> np.ndarray:
        """Change one cell of each row, by the secant method, until a rule's settled result is met.

        The search follows the rule's trend, so a count of whole years moves a date by years and
        keeps its birthday.
        """
        trial, held, drawn = values.copy(), settled.copy(), values[:, place].copy()
        held[:, place] = True
        if isinstance(rule, LearnedDistance) and place == rule.places[1]:
            trial[:, place] = self.rounded(rule.earlier(values), place)
            self._derive(trial, held)
            return trial

        def trend(x: np.ndarray) -> np.ndarray:
            trial[:, place] = x
            self._derive(trial, held, rounding=False)
            return rule.trend(trial)

        aim = values[:, rule.places[0]] + np.nan_to_num(trend(drawn) - rule.derived(trial))

        def miss(x: np.ndarray) -> np.ndarray:
            return trend(x) - aim

        last, x = drawn, drawn + np.maximum(1e-3 * np.abs(drawn), self.columns[place].step or 1e-3)
        first_miss = last_miss = miss(last)
        reach = FURTHEST * (x - drawn)
        with np.errstate(all="ignore"):
            for _ in range(SECANT_STEPS):
                change = (now := miss(x)) * (x - last) / (now - last_miss)
                moved = x - np.where(np.abs(change) < reach, change, 0)
                # A step past zero may leave the domain of a logarithm or a root.
                lost = np.isnan(now) & ~np.isnan(last_miss)
                last, last_miss = np.where(lost, last, x), np.where(lost, last_miss, now)
                if ((x := np.where(lost, last / 4, moved)) == last).all():
                    break
            # A cell that has no effect, as beside a factor of 0, stays as it was drawn.
            helps = np.abs(miss(x)) < np.abs(first_miss) / 2
        trial[:, place] = np.where(helps, self.rounded(np.where(helps, x, drawn), place), drawn)
        self._derive(trial, held)
        return trial

    def _settle_last_unknowns(self, values: np.ndarray, settled: np.ndarray) -> bool:
        """Compute each cell that is a rule's last unsettled one, and return whether there was any.

        A rule with steps only narrows a cell down, so the other rules still get their turn at it.
        """
        before, narrowed = settled.sum(), np.zeros_like(settled)
        for target, rule in self.derivers.items():
            unknown = ~settled[:, rule.places] & ~np.isnan(values[:, rule.places])
            ready = (unknown.sum(1) == 1) & ~np.isnan(rule.derived(values) + values[:, target])
            stepped = isinstance(rule, Equation) and rule.right.stepped
            solvable = rule.places if isinstance(rule, Equation) else [target]
            for place, wanted in zip(solvable, unknown.T & ready, strict=False):
                if place == target and wanted.any():
                    self._derive(values, settled)
                elif wanted.any():
                    values[wanted] = self._solved(rule, place, values[wanted], settled[wanted])
                (narrowed if stepped and place != target else settled)[wanted, place] = True
        settled |= narrowed
        return bool(settled.sum() > before)

    def enforce(self, values: np.ndarray, fixed: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Return wide rows with their derived cells computed and their `fixed` cells unchanged.

        Where a derived cell is fixed, one of its sources is changed instead: the one whose range,
        given in `spans`, holds the most steps. The rows may still break rules.
        """
        values, settled = values.copy(), fixed.copy()
        for rule in self.rules:
            rule.prepare(values, fixed)
        while fixed.any() and self._settle_last_unknowns(values, settled):
            pass
        steps = spans / [column.step or 1e-9 for column in self.columns]
        for target, rule in self.derivers.items():
            if not (isinstance(rule, Equation) and settled[:, target].any()):
                continue
            ancestors = sorted(self.ancestors(target), key=lambda place: -steps[place])
            waiting = settled[:, target] & ~np.isnan(values[:, target] + rule.derived(values))
            for place in ancestors:
                if place in self.derivers or self.columns[place].kind in NAMED:
                    continue
                rows = waiting & ~settled[:, place] & ~np.isnan(values[:, place])
                if rows.any():
                    drawn = values[:, place].copy()
                    values[rows] = self._solved(rule, place, values[rows], settled[rows])
                    rows &= (values[:, place] != drawn) | ~rule.broken(values)
                    settled[np.ix_(rows, ancestors)] = True
        self._derive(values, settled)
        return values
