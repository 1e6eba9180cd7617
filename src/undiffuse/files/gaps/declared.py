"""Missing values that are not NaN: masked values, and fill values such as -999."""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

HUGE, HUGE_TOLERANCE = 1e16, 1e-6  # A marker such as 9.96921e36 is quoted to six digits or so.


def as_number(value: Any) -> int | float | None:
    """Return the number that `value` is or spells, or None. A float32 is read as it prints."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    try:
        return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None


def _equal(values: np.ndarray, number: float) -> np.ndarray:
    """Return a mask of the `values` that equal `number`, as nearly as their dtype allows."""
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
    """A fill value: a number that stands for a missing value.

    Attributes:
        source: What declared it, as a message words it.
        rows: The items for which it is declared, if not all.
    """

    value: float
    source: str
    rows: Set[int] | None = None

    def find(self, start: int, batch: np.ndarray) -> np.ndarray:
        """Return a mask of the missing values in `batch`, which starts at item `start`."""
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
        """Return a mask of the missing values in `batch`, which starts at item `start`."""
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
    """Return a `Marker` for each number among `values`, which may be numbers or text."""
    numbers = map(as_number, np.ravel(values))
    return tuple(Marker(n, source) for n in numbers if n is not None and n == n)
