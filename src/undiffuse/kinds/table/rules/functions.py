"""The functions that an expression may call. Dates count in days since 1970."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from undiffuse.files.columns.clock import DAY, part_of

YEAR = 365.2425  # The Gregorian mean, in days.


class Function(NamedTuple):
    """A function that a rule may call.

    Attributes:
        exact: The function itself.
        arguments: The number of its arguments.
        trend: For a step function, the straight line that its values stay close to.
        side: The direction in which arguments are moved by their errors, so that no step is missed.
        dated: Whether the function takes dates, which it reads in their own time zone.
    """

    exact: Callable[..., np.ndarray]
    arguments: int = 1
    trend: Callable[..., np.ndarray] | None = None
    side: int = 0
    dated: bool = False

    def evaluate(self, values: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the result, or NaN, and its error. `values` and `errors` are (arguments, N)."""
        result = self.exact(*(values + self.side * errors))
        result = np.where(np.isfinite(result), result, np.nan)
        if self.trend:
            return result, 0 * result
        above, below = (np.abs(self.exact(*(values + e)) - result) for e in (errors, -errors))
        return result, np.fmax(above, np.where(np.isinf(below), above, below))


def _year(days: np.ndarray) -> np.ndarray:
    return 1970 + part_of(days * DAY, "year")


def _month(days: np.ndarray) -> np.ndarray:
    return 1 + part_of(days * DAY, "month")


def _months(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Count whole months. A month is complete on the day of the month on which it began."""
    early = part_of(end * DAY, "day") < part_of(start * DAY, "day")
    return 12 * (_year(end) - _year(start)) + _month(end) - _month(start) - early


def _between(exact: Callable[..., np.ndarray], unit: float) -> Function:
    return Function(exact, 2, lambda start, end: (end - start) / unit, dated=True)


# Models store these names, so their meanings must not change.
FUNCTIONS = {
    "abs": Function(np.abs),
    "exp": Function(np.exp),
    "log": Function(np.log),
    "log2": Function(np.log2),
    "log10": Function(np.log10),
    "sqrt": Function(np.sqrt),
    "min": Function(np.minimum, 2),
    "max": Function(np.maximum, 2),
    "pow": Function(np.power, 2),
    "floor": Function(np.floor, trend=np.positive, side=1),
    "ceil": Function(np.ceil, trend=np.positive, side=-1),
    "year": Function(_year, trend=lambda days: days / YEAR, dated=True),
    "month": Function(_month, trend=np.zeros_like, dated=True),
    "days": _between(lambda start, end: np.floor(end) - np.floor(start), 1),
    "months": _between(_months, YEAR / 12),
    "years": _between(lambda start, end: _months(start, end) // 12, YEAR),
}
