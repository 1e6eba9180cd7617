"""Define `Form`, the format in which a column writes its numbers, dates or durations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells

PROBE_CELLS = (
    500  # A long column is parsed only if this many of its first distinct cells fit the form.
)
SEVERAL = 12  # A pattern that more distinct values than this share is no accident.


def commonest(things: Iterable[Any], default: Any = "") -> Any:
    """Return the most frequent item. A tie goes to the first."""
    return next((thing for thing, _ in Counter(things).most_common(1)), default)


@dataclass(frozen=True)
class Parsed:
    """A column's distinct cells, parsed in one way.

    Attributes:
        values: The value of each cell, or NaN if it is missing or did not parse.
        invalid: A mask of the cells that are neither valid values nor missing.
        convention: The decimal mark, or the order of day and month.
        evident: Whether a person would read the column this way without being told.
        conflict: An error message, if the cells mix two conventions.
    """

    values: np.ndarray
    invalid: np.ndarray
    convention: str = ""
    evident: bool = True
    conflict: str = ""

    @classmethod
    def of(cls, cells: Cells, values: np.ndarray, **fields: Any) -> Self:
        """Build a parse from values: apply the setting `missing`, and find the invalid cells."""
        values = np.where(cells.declared, np.nan, values)
        return cls(values, ~np.isfinite(values) & ~cells.markers, **fields)

    @property
    def valid(self) -> np.ndarray:
        """A mask of the cells that have a value."""
        return np.isfinite(self.values)


@dataclass(frozen=True)
class Form(ABC):
    """The format of a column of ordered values, which can parse them and write them as text.

    A subclass is a frozen dataclass of plain values, which the model's folder stores. Error
    messages use two class attributes: `what` says what a cell should be, and `keywords` names the
    settings that resolve an ambiguity.
    """

    what: ClassVar[str]
    keywords: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def parse(cls, cells: Cells) -> list[Parsed]:
        """Parse the cells once under each convention that may hold."""

    @classmethod
    @abstractmethod
    def fit(cls, cells: Cells, parsed: Any, chosen: np.ndarray) -> Self:
        """Learn the format from the distinct cells in the mask `chosen`, which are all valid."""

    @abstractmethod
    def grid(self, values: np.ndarray) -> tuple[float, float]:
        """Return (step, phase) such that each value is phase + k step. Step 0 means continuous."""

    @abstractmethod
    def render(self, values: np.ndarray) -> list[str]:
        """Format values as text."""

    @abstractmethod
    def objects(self, values: np.ndarray) -> pd.Series | None:
        """Convert values, which may be NaN, to a typed Series. Return None if only text fits."""

    @property
    def annotated(self) -> bool:
        """Whether the text has a unit or a time zone."""
        return False

    def values(self, parsed: Any) -> np.ndarray:
        """Convert parsed cells to values on this format's scale."""
        return parsed.values

    def read(self, cells: Cells, others: Iterable[Cells]) -> tuple[np.ndarray, Self]:
        """Return the values of the distinct cells, and the format in which those are written."""
        parsed = self.choose(cells, others)
        self.refuse_invalid(cells, parsed.invalid)
        return parsed.values, self.fit(cells, parsed, parsed.valid) if parsed.valid.any() else self

    @classmethod
    def options(cls, cells: Cells) -> list[Parsed]:
        """Return the parses that leave the fewest rows invalid."""
        if cls not in cells.parsed:
            options = cls.parse(cells)
            invalid_rows = [cells.counts[parsed.invalid].sum() for parsed in options]
            pairs = zip(options, invalid_rows, strict=True)
            cells.parsed[cls] = [parsed for parsed, rows in pairs if rows == min(invalid_rows)]
        return cells.parsed[cls]

    @classmethod
    def _worth_parsing(cls, cells: Cells) -> bool:
        """Return whether the first cells fit this format well enough to parse the rest."""
        first = cells.distinct[~cells.markers].iloc[:PROBE_CELLS]
        if not any(character.isdigit() for character in "".join(map(str, first.tolist()))):
            return False
        short = len(cells.distinct) <= 4 * PROBE_CELLS
        return short or bool(cls.suggested(cells.with_cells(cells.name, first)))

    @classmethod
    def suggested(cls, cells: Cells) -> Parsed | None:
        """Return the best parse, if a person would read some of the cells in this form."""
        if cls not in cells.promising:
            cells.promising[cls] = cls._worth_parsing(cells)
        if not cells.promising[cls]:
            return None
        parsed = cls.options(cells)[0]
        return parsed if parsed.evident and parsed.valid.any() else None

    @classmethod
    def _proven_convention(cls, cells: Cells) -> str | None:
        """Return the convention that this column proves, if exactly one parses all of it."""
        parsed = None if cells.native else cls.suggested(cells)
        if parsed and len(cls.options(cells)) == 1 and not parsed.invalid.any():
            return None if parsed.conflict else parsed.convention
        return None

    @classmethod
    def _usual_convention(cls, cells: Cells, ambiguous: np.ndarray) -> str | None:
        """Return the convention to take if no column proves one."""
        return None

    @classmethod
    def choose(cls, cells: Cells, others: Iterable[Cells]) -> Any:
        """Choose one parse among those that the cells allow.

        Cells such as 1.234 or 01/02/2024 are ambiguous. The columns `others` decide if they prove
        one convention, and otherwise the usual convention does. If nothing decides, raise an
        InputError.
        """
        first, *rest = options = cls.options(cells)
        if first.conflict:
            raise InputError(first.conflict)
        if not rest:
            return first
        ambiguous = (first.values != rest[0].values) & ~np.isnan(first.values)
        proven = {proof for other in others if (proof := cls._proven_convention(other))}
        choice = None if proven else cls._usual_convention(cells, ambiguous)
        if len(proven) == 1:
            choice = proven.pop()
        for parsed in options:
            if parsed.convention == choice:
                return parsed
        if ambiguous.any():
            raise InputError(
                f"{cells.describe(ambiguous)}, can be read in two ways: give {cls.keywords}"
            )
        return first

    @classmethod
    def refuse_invalid(cls, cells: Cells, invalid: np.ndarray, what: str = "") -> None:
        """Raise an InputError that names the first invalid cell, if there is one.

        `what` says what the cell should be.
        """
        if not invalid.any():
            return
        remedy = "`missing` if it marks a missing value"
        if cells.sheet.lines is not None and invalid[0] and cells.counts[0] == 1:
            remedy += ", or `header` if that line names the columns"
        raise InputError(
            f"{cells.describe(invalid)}, is not {what or cls.what}: correct it, or give {remedy}, "
            "or train with `types` if the column is of another kind."
        )
