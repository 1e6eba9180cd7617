"""Gaps that are not NaN: masked values, and numbers that are declared to stand for none."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

HUGE, HUGE_TOLERANCE = 1e16, 1e-6  # A marker such as 9.96921e36 is quoted to six digits or so.


def as_number(value: Any) -> int | float | None:
    """The number that `value` is or spells, if any. A float32 counts as its shortest digits."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    try:
        return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None


def _equal(values: np.ndarray, number: float) -> np.ndarray:
    """Where `values` hold `number`, as nearly as their type can."""
    if values.dtype.kind != "f":
        whole = abs(number) < 2**64 and number == int(number)
        integers = values.view(np.uint8) if values.dtype.kind == "b" else values
        return integers == int(number) if whole else np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        if HUGE <= abs(number) < math.inf:
            return np.abs(values / np.float64(number) - 1) < HUGE_TOLERANCE
        nearest = values.dtype.type(number)
    found = (values == nearest) & (math.isinf(nearest) == math.isinf(number))
    if values.itemsize > 4 and number % 1:  # The data may once have been float32.
        found |= values == np.float32(number)
    return found


@dataclass(frozen=True)
class Marker:
    """A number that stands for a gap.

    Attributes:
        source: What a message says has declared it.
        rows: The items for which it is declared, if not all.
    """

    value: float
    source: str
    rows: Set[int] | None = None

    def find(self, start: int, batch: np.ndarray) -> np.ndarray:
        """True at each gap of `batch`, whose first item has the number `start`."""
        found = _equal(batch, self.value)
        if self.rows is not None:
            found[[row not in self.rows for row in range(start, start + len(batch))]] = False
        return found

    def __str__(self) -> str:
        return f"the value {self.value}, which {self.source} marks as a gap,"


@dataclass(frozen=True)
class Masks:
    """The masks of NumPy's masked arrays: one for each item, or False for an item without one."""

    masks: np.ndarray | Sequence[Any]

    def find(self, start: int, batch: np.ndarray) -> np.ndarray:
        """True at each gap of `batch`, whose first item has the number `start`."""
        masks = self.masks[start : start + len(batch)]
        if isinstance(masks, np.ndarray):
            return masks.reshape(batch.shape)
        found = np.zeros(batch.shape, bool)
        for row, mask in enumerate(masks):
            found[row] = mask.reshape(batch.shape[1:]) if mask.ndim else mask
        return found

    def __str__(self) -> str:
        return "a masked value"


Gap = Marker | Masks


def parse_markers(values: Any, source: str) -> tuple[Marker, ...]:
    """A marker for each number among `values`: none, one or several, as numbers or as text."""
    numbers = map(as_number, np.ravel(values))
    return tuple(Marker(n, source) for n in numbers if n is not None and n == n)
