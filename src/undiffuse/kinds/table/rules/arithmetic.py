"""Rules between numbers, dates and durations: equations and inequalities."""

import numpy as np
from msgspec import field
from msgspec.structs import replace

from undiffuse.kinds.table.rules.base import Rule
from undiffuse.kinds.table.rules.expressions import Term


class Equation(Rule, frozen=True, kw_only=True, tag="equation"):
    """The rule that `left` equals `right` up to rounding. If it `derives`, `left` is a column.

    Attributes:
        step: The resolution of `left`, in the units of an expression.
        loose: Whether the two sides were rounded separately, so that they may differ a little more.
        blank_is_zero: Whether an empty cell of `right` counts as 0, as in a spreadsheet's sums.
        by_zero: The value of `left` where `right` is undefined, as in a division by zero. An empty
            list means that this never occurs, and two values mean that any value may.
        spikes: For a loose function of one column, a list of its frequent values and a list of the
            data's results for them. Those results are reproduced to the last digit, which the
            formula may not give.
    """

    left: Term
    right: Term
    step: float = 0.0
    loose: bool = False
    blank_is_zero: bool = False
    by_zero: list[float] = field(default_factory=list)
    spikes: list[list[float]] = field(default_factory=list)

    def _right(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.blank_is_zero:
            values = np.nan_to_num(values)
        return self.right.evaluate(values, self.loose)

    def tolerance(self, values: np.ndarray) -> np.ndarray:
        """Return how far the sides may differ in each row, or NaN where one has no value."""
        errors = self.left.evaluate(values, self.loose)[1] + self._right(values)[1]
        return errors + self.step * (0.999 if self.loose else 0.5) * (1 + 1e-6)

    def broken(self, values: np.ndarray) -> np.ndarray:
        difference = self.left.evaluate(values)[0] - self._right(values)[0]
        return np.abs(difference) > self.tolerance(values)

    def undefined(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows that have all cells of the equation, and in which it is still undefined."""
        return ~np.isnan(values[:, self.places]).any(1) & np.isnan(self.tolerance(values))

    def rejected(self, values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Mark the broken rows, and the `undefined` ones if the data has none of those."""
        wrong = self.broken(values) | (self.undefined(values) & (not self.by_zero))
        return wrong & ~fixed[:, self.places].all(1)

    def derived(self, values: np.ndarray) -> np.ndarray:
        result = self._right(values)[0]
        if len(self.by_zero) == 1:
            result = np.where(self.undefined(values), self.by_zero[0], result)
        result = result * self.left.number
        if self.spikes:
            (keys, answers), cells = np.array(self.spikes), values[:, self.places[1]]
            nearest = np.searchsorted(keys[:-1], cells)
            result = np.where(keys[nearest] == cells, answers[nearest], result)
        return result

    def trend(self, values: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(values) if self.blank_is_zero else values
        return self.right.trend(values) * self.left.number

    def log_share(self, values: np.ndarray) -> np.ndarray | float:
        """Share the derived cell's probability among the values that a loose equation allows."""
        if not (self.loose and self.step and self.derives):
            return 0.0
        return np.nan_to_num(-np.log(np.floor(2 * self.tolerance(values) / self.step) + 1))


class Order(Rule, frozen=True, kw_only=True, tag="order"):
    """The rule `high >= low`. It is `high > low` if `strict`, and `high != low` if `unequal`.

    Attributes:
        spaced: Whether the model learns `high` as its distance from `low`. Both are then columns.
        by_day: Whether only the days of two dates count, so that a time may fall on its due day.
    """

    high: Term
    low: Term
    strict: bool = False
    unequal: bool = False
    spaced: bool = False
    by_day: bool = False

    @property
    def plain(self) -> bool:
        """Whether the rule is an inequality between two bare columns."""
        return self.high.kind == self.low.kind == "column" and not self.unequal

    @property
    def pairwise(self) -> bool:
        return self.plain and not self.spaced

    def on_two_columns(self) -> Rule:
        high, low = replace(self.high, place=0), replace(self.low, place=1)
        return replace(self, places=[0, 1], high=high, low=low)

    def broken(self, values: np.ndarray) -> np.ndarray:
        high, low = (Term("floor", [end]) if self.by_day else end for end in (self.high, self.low))
        difference, error = high.join("-", low).evaluate(values)
        if self.plain:
            error = 0 * error
        if self.unequal:
            return np.abs(difference) <= error
        return difference <= error if self.strict else difference < -error
