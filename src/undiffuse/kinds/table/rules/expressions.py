"""Represent arithmetic on a row's cells as an expression tree.

Dates and durations count in days.
"""

from __future__ import annotations

import msgspec
import numpy as np

from undiffuse.files.columns.clock import DAY, wall_time
from undiffuse.files.columns.column import Column
from undiffuse.kinds.table.rules.functions import FUNCTIONS

EXACT, SINGLE = 1e-13, 1e-6  # The relative errors of float64 and of float32, with some room.


class Term(msgspec.Struct, frozen=True, omit_defaults=True):
    """A node of an expression tree.

    Attributes:
        kind: "number", "column", one of + - * /, or a name in `FUNCTIONS`.
        parts: The operands or arguments.
        number: The value of a number. For a column, what its values are divided by.
        place: The index of the column.
        rounding: The most that a cell may differ from the amount that it was rounded from.
        precision: The same error as a share of the cell.
        offset: For dates, the seconds by which local time is ahead of the values.
        region: For dates, the time zone of local time. If it is given, it replaces `offset`.
    """

    kind: str
    parts: list[Term] = []
    number: float = 0.0
    place: int = -1
    rounding: float = 0.0
    precision: float = 0.0
    offset: float = 0.0
    region: str = ""

    @staticmethod
    def of(column: Column, place: int, values: np.ndarray) -> Term:
        """Build the term for a column. Counts and times are exact, and amounts count as rounded."""
        timed = column.kind in ("date", "duration")
        large = bool(np.nanmedian(np.abs(np.append(values, 0))) >= 1000)
        rounded = column.kind == "number" or (column.kind == "integer" and large)
        fine = column.kind == "number" and (column.step < 1e-4 or "32" in (column.dtype or ""))
        return Term(
            "column", [], DAY if timed else 1, place, rounded * column.step / 2, fine * SINGLE
        )

    @staticmethod
    def constant(number: float) -> Term:
        """Build the term for a number."""
        return Term("number", number=number)

    def join(self, operator: str, other: Term) -> Term:
        """Build the term `self operator other`."""
        return Term(operator, [self, other])

    @property
    def leaves(self) -> list[Term]:
        """The columns in the expression, each as often as it occurs."""
        own = [self] * (self.kind == "column")
        return own + [leaf for part in self.parts for leaf in part.leaves]

    @property
    def stepped(self) -> bool:
        """Whether the expression counts whole units anywhere, so that it is a step function."""
        function = FUNCTIONS.get(self.kind)
        return bool(function and function.trend) or any(part.stepped for part in self.parts)

    def evaluate(self, values: np.ndarray, loose: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's result and a bound on its error, which if `loose` includes rounding."""
        if self.kind == "number":
            return np.full(len(values), self.number), np.zeros(len(values))
        if self.kind == "column":
            cells = wall_time(values[:, self.place], self.offset, self.region)
            error = np.abs(cells) * (EXACT + loose * self.precision) + loose * self.rounding
            return cells / self.number, error / self.number
        function = FUNCTIONS.get(self.kind)
        loose = loose and not (function and function.trend)  # A step function passes on no error.
        results, errors = zip(*(part.evaluate(values, loose) for part in self.parts), strict=True)
        with np.errstate(all="ignore"):
            if function:
                result, error = function.evaluate(np.array(results), np.array(errors))
                return result, error + EXACT * np.abs(result)
            (a, b), (a_error, b_error) = results, errors
            if self.kind == "*":
                return a * b, np.abs(a) * b_error + np.abs(b) * a_error
            if self.kind == "/":
                b = np.where(b == 0, np.nan, b)
                return a / b, (a_error + np.abs(a / b) * b_error) / np.abs(b)
            return (a + b if self.kind == "+" else a - b), a_error + b_error

    def trend(self, values: np.ndarray) -> np.ndarray:
        """Evaluate the expression with its step functions smoothed, so that it has a slope."""
        if not self.parts:
            return self.evaluate(values)[0]
        parts = np.column_stack([part.trend(values) for part in self.parts])
        if (function := FUNCTIONS.get(self.kind)) and function.trend:
            return function.trend(*parts.T)
        columns = [Term("column", number=1, place=place) for place in range(len(self.parts))]
        return Term(self.kind, columns).evaluate(parts)[0]

    def solve_for(self, place: int, other: Term) -> Term | None:
        """Solve `self = other` for a column that is only added or subtracted, or return None."""
        if self.kind == "column":
            return other if self.place == place else None
        if self.kind not in ("+", "-"):
            return None
        first, second = self.parts
        if self.kind == "+":
            rests = other.join("-", second), other.join("-", first)
        else:
            rests = other.join("+", second), first.join("-", other)
        return first.solve_for(place, rests[0]) or second.solve_for(place, rests[1])
