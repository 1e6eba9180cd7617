"""Hold the cells of one column so that each distinct cell is parsed only once."""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.tables.sheet import MARKERS, Sheet, tidy
from undiffuse.settings import Reading


def cell_text(cell: Any) -> str:
    """Convert a cell to text. A midnight without a time zone is written as a date."""
    if isinstance(cell, str):
        return tidy(cell)
    if isinstance(cell, datetime) and cell.time() == time() and not cell.tzinfo:
        cell = date(cell.year, cell.month, cell.day)
    elif isinstance(cell, timedelta):
        cell = pd.Timedelta(cell)
    return tidy(f"{cell:.15g}" if isinstance(cell, float) else cell)


def _distinct(series: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each row's code, and the distinct cells. Dates and durations get NumPy's dtypes."""
    try:
        codes, found = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {series.name!r} holds lists or records: drop it.") from error
    plain = isinstance(series.dtype, pd.CategoricalDtype | pd.SparseDtype)
    distinct = pd.Series(np.asarray(found) if plain else found)
    if isinstance(series.dtype, pd.PeriodDtype):
        distinct = distinct.dt.to_timestamp()
    elif isinstance(distinct.dtype, pd.ArrowDtype) and distinct.dtype.kind in "mM":
        convert = pd.to_datetime if distinct.dtype.kind == "M" else pd.to_timedelta
        distinct = pd.Series(convert(distinct.tolist()))
    return codes.astype(np.int32), distinct


class Cells:
    """One column of a sheet, factorised: row i holds `distinct[codes[i]]`, or null for code -1.

    Attributes:
        counts: The number of rows for each distinct cell.
        native: "number", "date" or "duration" if the dtype already holds such values, and None if
            the cells must be parsed from text.
        expected: The format that a trained model has for this column, if there is a model.
        parsed: A cache of the parses that each subclass of `Form` has made of the cells.
        promising: A cache of whether each subclass of `Form` finds the cells worth parsing.
    """

    def __init__(self, sheet: Sheet, place: int, reading: Reading, expected: Any = None) -> None:
        self.sheet, self.place, self.reading, self.expected = sheet, place, reading, expected
        self.name = sheet.cells.columns[place]
        self.series = sheet.cells.iloc[:, place]
        self.codes, self.distinct = _distinct(self.series)
        self.counts = self.counts_in(slice(None))
        self.parsed: dict[type, Any] = {}
        self.promising: dict[type, bool] = {}

        kind = self.distinct.dtype.kind
        # Integers above 1e15 may lose digits as floats, so they are treated as text.
        exact_integers = kind in "iu" and not (self.distinct.astype(float).abs() > 1e15).any()
        natives = {"M": "date", "m": "duration", "f": "number"}
        self.native = "number" if exact_integers else natives.get(kind)

    def counts_in(self, rows: np.ndarray | slice) -> np.ndarray:
        """Count how many of `rows` hold each distinct cell."""
        codes = self.codes[rows]
        return np.bincount(codes[codes >= 0], minlength=len(self.distinct))

    def with_cells(self, name: Any, cells: Any) -> Cells:
        """Wrap other cells as a column that has this column's position in the table."""
        result = Cells(Sheet(pd.DataFrame({name: cells}), self.sheet.origin), 0, self.reading)
        result.place = self.place
        return result

    @cached_property
    def texts(self) -> pd.Series:
        """The text of each distinct cell."""
        return pd.Series([cell_text(cell) for cell in self.distinct.tolist()], dtype=str)

    @cached_property
    def _declared_number(self) -> float:
        return float(pd.to_numeric(str(self.reading.missing).replace(",", "."), errors="coerce"))

    def equal_to_declared(self, values: np.ndarray) -> np.ndarray:
        """Mark the numbers that equal the setting `missing`.

        Very large numbers and float32 values need only agree to seven digits.
        """
        number = self._declared_number
        rough = values.dtype == np.float32 or abs(number) >= 1e16
        return np.isclose(values.astype(float), number, rtol=1e-6 if rough else 0, atol=0)

    @cached_property
    def stored(self) -> np.ndarray:
        """The distinct cells of a numeric column, as an array of the column's own dtype."""
        return self.distinct.to_numpy(getattr(self.distinct.dtype, "numpy_dtype", None))

    @cached_property
    def declared(self) -> np.ndarray:
        """A mask of the distinct cells that equal the setting `missing`, as text or as a number."""
        if self.reading.missing is None:
            return np.zeros(len(self.distinct), bool)
        if self.native == "number":
            return self.equal_to_declared(self.stored)
        same = (self.texts == tidy(self.reading.missing)).to_numpy(bool)
        if np.isnan(self._declared_number):
            return same
        pointed = self.texts.str.replace(",(0*)$", r".\1", regex=True).str.replace("\u2212", "-")
        pointed = pointed.mask(self.texts.str.fullmatch(r"-?[0-9]{1,3},000"), "")  # Thousands.
        return same | self.equal_to_declared(pd.to_numeric(pointed, "coerce").to_numpy(float))

    @cached_property
    def markers(self) -> np.ndarray:
        """A mask of the distinct cells that stand for a missing value, such as "" and "NA"."""
        if self.native:
            return self.declared
        return self.texts.str.lower().isin(MARKERS).to_numpy(bool) | self.declared

    def value_codes(self) -> np.ndarray:
        """Return a code for each row: equal texts share one, and any missing value has -1."""
        same = np.arange(len(self.distinct)) if self.native else pd.factorize(self.texts)[0]
        return np.append(np.where(self.markers, -1, same), -1)[self.codes].astype(np.int32)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Expand one value for each distinct cell to one for each row. Nulls become NaN."""
        return np.append(values.astype(float), np.nan)[self.codes]

    def text(self, index: Any) -> str:
        """Return the text of one distinct cell."""
        return cell_text(self.distinct.iloc[[index]].tolist()[0])

    def describe(self, chosen: np.ndarray) -> str:
        """Name the text, column and row of the first distinct cell in the mask, for a message."""
        index = int(np.argmax(chosen))
        row = int(np.argmax(self.codes == index))
        return f"{self.text(index)[:60]!r} in column {self.name!r}, on {self.sheet.place(row)}"
