"""The schema of a column, and the conversion between its cells and their values.

A value is a float: a number, a date's seconds since 1970, a duration's seconds, or a category's
index. NaN is missing.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.files.columns import dtypes
from undiffuse.files.columns.cells import Cells, cell_text
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.durations import DurationForm
from undiffuse.files.columns.forms import Form
from undiffuse.files.columns.intervals import rounded_edges
from undiffuse.files.columns.numerals import NumberForm
from undiffuse.files.tables.sheet import tidy

FORMS: dict[str, type[Form]] = {
    "number": NumberForm,
    "integer": NumberForm,
    "date": DateForm,
    "duration": DurationForm,
}
ORDERED = tuple(FORMS)
NAMED = ("category", "yes/no", "constant")
KINDS = (*ORDERED, *NAMED, "identifier", "text")
UNSEEN = -1.0  # The value of a category that the training data lacked.


@dataclass(frozen=True)
class Column:
    """The schema of one column: its kind, one of `KINDS`, and how its values are written.

    Attributes:
        dtype: The name of the column's pandas dtype, if the source had dtypes.
        marker: The source's text for a missing value.
        step: The resolution. Values are `phase` plus multiples of the step, unless it is 0.
        start: The number from which new identifiers count up.
        missing: The setting `missing` in training. It marks missing values in later tables too.
        cell: The name of the type of the source's cells, where those were objects.
        levels: The categories that the dtype declares, whose own dtype is `level_dtype`.
        index: Whether the column is a level of a DataFrame's index.
        zone_of: The name of the date column whose time zones this column holds. The zones are
            learned as a column, but are read and written as a part of the dates.
        pooled: The index of the category that stands for all unlisted ones, or `UNSEEN`.
    """

    name: str | int
    kind: str
    dtype: str | None = None
    marker: str = ""
    categories: list[Any] = field(default_factory=list)
    form: Form = field(default_factory=NumberForm)
    step: float = 0.0
    start: int = 1
    phase: float = 0.0
    missing: str | None = None
    cell: str = ""
    levels: list[Any] = field(default_factory=list)
    level_dtype: str = ""
    index: bool = False
    zone_of: str | None = None
    pooled: float = UNSEEN

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Column:
        """Rebuild a column from its stored fields."""
        form_class = FORMS.get(fields["kind"], NumberForm)
        return replace(Column(**fields), form=form_class(**fields["form"]))

    def _category_indices(self, cells: Cells) -> np.ndarray:
        """Return the category index of each distinct cell: NaN if missing, and UNSEEN if new."""
        known = pd.Index([tidy(category) for category in self.categories], dtype=str)
        places = known.get_indexer(cells.texts).astype(float)
        unmatched = (places < 0) & ~cells.markers
        if unmatched.any():
            # Match again, more loosely: numbers by value (1.0 is 1), and text in any case.
            known_numbers = pd.to_numeric(known, errors="coerce")
            cell_numbers = pd.to_numeric(cells.texts, errors="coerce")
            aliases = {
                number: place for place, number in enumerate(known_numbers) if abs(number) < 2**53
            }
            aliases |= {cell_text(each): place for place, each in enumerate(self.categories)}
            lower_case = known.str.lower()
            aliases |= {
                lower_case[i]: i for i in np.flatnonzero(~lower_case.duplicated(keep=False))
            }
            for index in np.flatnonzero(unmatched):
                by_text = aliases.get(cells.texts[index].lower(), UNSEEN)
                places[index] = aliases.get(cell_numbers[index], by_text)
        declared = (cells.texts == self.marker).to_numpy(bool) | cells.declared
        gaps = (cells.markers & (places < 0)) | declared
        return np.where(gaps, np.nan, np.where(places < 0, self.pooled, places))

    def with_edges(self, levels: list[Any]) -> Column:
        """Return a copy of a binned column with new edges for the same bins, in order."""
        old, new = (dtypes.level_index(each, self.level_dtype) for each in (self.levels, levels))
        texts = {
            cell_text(before): cell_text(after) for before, after in zip(old, new, strict=True)
        }
        return replace(self, levels=levels, categories=[texts[each] for each in self.categories])

    def _with_edges_of(self, cells: Cells) -> Column:
        """Adopt the exact bin edges of `cells`, if this column holds their rounded form."""
        if not (self.dtype in dtypes.CATEGORICAL and self.level_dtype.startswith("interval")):
            return self
        found = dtypes.describe(cells, np.ones(len(cells.distinct), bool))
        same = found.get("level_dtype") == self.level_dtype
        rounded = same and rounded_edges(found["levels"]) == self.levels
        return self.with_edges(found["levels"]) if rounded else self

    def read(self, cells: Cells, others: Iterable[Cells] = ()) -> tuple[np.ndarray, Column]:
        """Return each row's value, and a copy of this column with the cells' own format.

        The format is the date pattern or the decimal mark. `others` are the table's other columns,
        which may settle an ambiguous format.
        """
        if self.kind in NAMED:
            column = self._with_edges_of(cells)
            return cells.spread(column._category_indices(cells)), column
        values, form = self.form.read(cells, others)
        if self.marker and self.missing is None:
            values = np.where(cells.texts == self.marker, np.nan, values)
        return cells.spread(values), replace(self, form=form)

    def texts(self, values: np.ndarray, zones: pd.Series | None = None) -> pd.Series:
        """Format values as strings, for a text file. Missing ones become `marker`.

        `zones` are the rows' time zones, if the column has several.
        """
        if zones is not None and isinstance(self.form, DateForm):
            texts = np.empty(len(values), object)
            for zone, rows in zones.groupby(zones).indices.items():
                in_zone = replace(self.form, zone=zone or self.form.zone)
                texts[rows] = replace(self, form=in_zone).texts(values[rows])
            return pd.Series(texts, dtype=str)
        codes, distinct = pd.factorize(values)
        if self.kind in NAMED:
            written = [str(self.categories[int(place)]) for place in distinct]
        else:
            written = self.form.render(distinct) if len(distinct) else []
        # NaN has the code -1, which picks the marker.
        return pd.Series(np.array([*written, self.marker], object)[codes], dtype=str)

    def _look_up(self, options: list[Any], gap: Any, values: np.ndarray) -> np.ndarray:
        return np.array([*options, gap], object)[np.nan_to_num(values, nan=-1).astype(int)]

    def objects(self, values: np.ndarray, zones: pd.Series | None = None) -> pd.Series:
        """Convert values to numbers, timestamps, durations or categories.

        Values that only text can represent, such as 00123 or 14:30, become text.
        """
        gaps = np.isnan(values)
        if self.kind in NAMED:
            series = pd.Series(self._look_up(self.categories, None, values), dtype=object)
            # With a missing value, pandas would turn long integers into floats and lose digits.
            long = any(isinstance(each, int) and abs(each) > 2**53 for each in self.categories)
            return series if long else series.infer_objects()
        series = self.form.objects(values)
        if series is None:
            return self.texts(values, zones).mask(gaps)
        whole = not (np.nan_to_num(values) % 1).any() and not (abs(values) > 2**62).any()
        if self.kind == "integer" and whole:
            return series.astype("Int64" if gaps.any() else "int64")
        return series

    def _categorical(self, values: np.ndarray) -> pd.Series:
        """Convert values to a Categorical with the levels that the source's dtype declared."""
        ordered = self.dtype == "ordered"
        if not (self.levels and self.kind in NAMED):
            dtype = pd.CategoricalDtype(self.categories or None, ordered)
            return self.objects(values).astype(dtype)
        levels = dtypes.level_index(self.levels, self.level_dtype)
        places = {cell_text(level): place for place, level in enumerate(levels)}
        codes = self._look_up([places[cell_text(each)] for each in self.categories], -1, values)
        return pd.Series(pd.Categorical.from_codes(codes.astype(int), levels, ordered))

    def typed(self, values: np.ndarray, gaps: bool, zones: pd.Series | None = None) -> pd.Series:
        """Convert values to the source's dtype.

        `gaps` says whether any batch may have missing values, so that all batches get one dtype.
        """
        dtype, missing = self.dtype or "", np.isnan(values)
        if dtype in dtypes.CATEGORICAL:
            return self._categorical(values)
        if self.levels:
            series = self._categorical(values).astype(object)
            return series.astype("interval" if gaps else dtype)
        if dtype.startswith(("str", "large_string", "utf8")) or self.cell in dtypes.FROM_TEXT:
            cells = self.texts(values, zones).to_numpy(object, copy=True)
            cells[~missing] = [*map(dtypes.FROM_TEXT.get(self.cell, str), cells[~missing])]
            cells[missing] = np.nan if self.cell == "str" else None
            return dtypes.cast(pd.Series(cells, dtype=object), dtype, gaps)
        if dtype.lower().startswith(("int", "uint", "float")) and isinstance(self.form, DateForm):
            return dtypes.cast(replace(self.form, integers=True).objects(values), dtype, gaps)
        series = self.objects(values, zones)
        if dtype:
            return dtypes.cast(series, dtype, gaps)
        if self.kind in NAMED and all(isinstance(category, str) for category in self.categories):
            return dtypes.cast(series, "str", gaps)
        return series.astype("Int64") if gaps and series.dtype == "int64" else series
