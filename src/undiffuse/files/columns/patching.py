"""Write filled values into a copy of the user's table, and leave its other cells unchanged."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from undiffuse.files.columns import dtypes
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, Column
from undiffuse.files.columns.rows import Rows, with_zones
from undiffuse.files.tables.indexes import with_index
from undiffuse.files.tables.sheet import tidy


def _cast_like(new: pd.Series, old: pd.Series) -> pd.Series:
    """Cast `new` to the dtype of `old`, if that can hold its values."""
    if isinstance(old.dtype, pd.CategoricalDtype):
        added = pd.Index(new.dropna().unique()).difference(old.cat.categories)
        return new.astype(old.cat.add_categories(added).dtype)
    if old.dtype.kind == "M" and "pyarrow" not in str(old.dtype):
        times = [pd.Timestamp(cell) for cell in new]
        naive = [each.tz_convert(None) if each.tz else each for each in times]
        in_utc = pd.Series(naive, dtype=f"datetime64[{old.dt.unit}]").dt.tz_localize("UTC")
        return in_utc.dt.tz_convert(old.dt.tz).astype(old.dtype)
    if isinstance(old.dtype, pd.PeriodDtype):
        return new.map(lambda cell: pd.Period(cell, old.dt.freq)).astype(old.dtype)
    if old.dtype.kind in "iuf":
        if any(isinstance(cell, str | datetime | timedelta | bool) for cell in new.unique()):
            return new.infer_objects()
        if old.dtype.kind != "f" and (new.dropna().astype(float) % 1).any():
            return new.infer_objects()  # Fractions, in a column of integers.
    if old.dtype.kind in "iub" and isinstance(old.dtype, np.dtype):
        return dtypes.cast(new, str(old.dtype), bool(new.isna().any()))
    return new.astype(old.dtype)


def _new_cells(
    cells: Cells, column: Column, values: np.ndarray, zones: pd.Series | None
) -> np.ndarray:
    """Convert values to cells of the Python type that the column's other cells have."""
    cell_type = "str" if cells.sheet.dialect else dtypes.cell_type(cells)
    if cell_type in dtypes.FROM_TEXT and not cells.native:
        return np.array([*map(dtypes.FROM_TEXT[cell_type], column.texts(values, zones))], object)
    if column.levels or (cells.series.dtype.kind == "O" and not len(cells.distinct)):
        return column.typed(values, False, zones).to_numpy(object)
    return column.objects(values, zones).to_numpy(object)


def with_filled_cells(
    rows: Rows, values: np.ndarray, filled: np.ndarray, style: str
) -> pd.DataFrame:
    """Return the table of `rows`, with the cells in the mask `filled` taken from `values`.

    `filled` is (N, columns). `values` is (N * copies, columns), with a row's copies adjacent, and
    the result repeats each row likewise. `style` is the output's: "text", "cells" or "typed".
    If the output has types that the input file lacks, columns of numbers and dates are converted
    whole, unless that would lose a unit or a time zone.
    """
    sheet = rows.sheet
    copies = len(values) // len(rows)
    repeated = sheet.cells.take(np.arange(len(rows)).repeat(copies))
    result = repeated.reset_index(drop=True)
    from_text_file = sheet.dialect is not None
    from_untyped_file = sheet.lines is not None  # A text file or a workbook.
    retyped = (from_text_file and style != "text") or (from_untyped_file and style == "typed")
    for place, column, zones in with_zones(rows.columns, values):
        cells, column_values = rows.cells[place], values[:, place]
        old, gaps = result.iloc[:, cells.place], filled[:, place].repeat(copies)
        empty = gaps & np.isnan(column_values)  # A rule may require a cell to be empty.
        erased, gaps = empty & ~np.isnan(rows.arrays[:, place]).repeat(copies), gaps & ~empty
        if retyped and column.kind not in NAMED and not column.form.annotated:
            result.isetitem(cells.place, column.objects(column_values))
        elif gaps.any() or erased.any() or retyped:
            new = (old.map(tidy) if retyped else old).astype(object)
            its_zones = None if zones is None else zones[gaps]
            new[gaps] = _new_cells(cells, column, column_values[gaps], its_zones)
            new[erased] = column.marker if from_text_file else None
            result.isetitem(cells.place, _cast_like(new, old))
    return with_index(result.set_axis(repeated.index), sheet.levels)
