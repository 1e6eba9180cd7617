"""Record a DataFrame's dtypes in a model's folder, and restore them in its samples."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import pandas_dtype

from undiffuse.errors import optional
from undiffuse.files.columns import clock
from undiffuse.files.columns.cells import Cells

CATEGORICAL = ("category", "ordered")
# The types of cell that are built from a value's text, by name.
FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "str": str,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
    "Timestamp": pd.Timestamp,
    "timedelta": lambda text: timedelta(microseconds=pd.Timedelta(text).value // 1000),
}


def plain(cell: Any, text: str | None = None) -> Any:
    """Convert a cell to a JSON value: a bool or a finite number, and otherwise its text."""
    if isinstance(cell, np.bool_ | np.number):
        cell = cell.item()
    if isinstance(cell, bool | int) or (isinstance(cell, float) and math.isfinite(cell)):
        return cell
    return str(cell) if text is None else text


def cell_type(cells: Cells) -> str:
    """Return the name of the Python type that the first cells share, or "" if they differ."""
    examples = cells.distinct[~cells.markers].iloc[:100].tolist()
    names = {"str" if isinstance(cell, str) else type(cell).__name__ for cell in examples}
    return names.pop() if len(names) == 1 else ""


def _name(dtype: Any) -> str:
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordered" if dtype.ordered else "category"
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"datetime64[{dtype.unit}, {clock.region_of(dtype.tz)}]"
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return f"string[{dtype.storage}]"
    if isinstance(dtype, pd.ArrowDtype) and str(dtype) == "string[pyarrow]":
        return "utf8[pyarrow]"  # pandas reads the name "string[pyarrow]" as another dtype.
    return "str" if isinstance(dtype, pd.StringDtype) else str(dtype)


def describe(cells: Cells, in_training: np.ndarray) -> dict[str, Any]:
    """Return the fields of a `Column` that record its dtype.

    The mask `in_training` selects the distinct cells that occur in the training rows.
    """
    if cells.sheet.lines is not None:  # A text file or a workbook.
        return {}
    dtype = cells.series.dtype
    fields: dict[str, Any] = {"dtype": _name(dtype)}
    if isinstance(dtype, pd.CategoricalDtype | pd.IntervalDtype):
        levels = pd.Index(getattr(dtype, "categories", cells.distinct[in_training]))
        ends = isinstance(levels, pd.IntervalIndex)
        stored = [[plain(x.left), plain(x.right)] if ends else plain(x) for x in levels]
        return fields | {"levels": stored, "level_dtype": _name(levels.dtype)}
    objects = fields["dtype"] == "object" or fields["dtype"].startswith(("date3", "time6", "deci"))
    return fields | {"cell": cell_type(cells)} if objects else fields


def level_index(levels: list[Any], dtype: str) -> pd.Index:
    """Rebuild a pandas index from the levels that `describe` stored."""
    if not dtype.startswith("interval"):
        return pd.Index(cast(pd.Series(levels, dtype=object), dtype, False), dtype=None)
    interval = pandas_dtype(dtype)
    ends = (level_index([pair[end] for pair in levels], _name(interval.subtype)) for end in (0, 1))
    return pd.IntervalIndex.from_arrays(*ends, closed=interval.closed)


def _nullable(dtype: str) -> str:
    """Return the pandas dtype like `dtype` that can hold missing values."""
    if "[" in dtype or not dtype.startswith(("int", "uint", "bool")):
        return dtype  # Such a dtype holds missing values already, as "int64[pyarrow]" does.
    if dtype == "bool":
        return "boolean"
    return dtype.replace("uint", "UInt").replace("int", "Int")


def _timestamps(series: pd.Series, dtype: Any) -> pd.Series:
    if series.dtype.kind != "M":
        series = pd.to_datetime(series, utc=True, format="ISO8601")
    if series.dt.tz is None:
        series = series.dt.tz_localize("UTC")
    if "[ns" in str(dtype):  # The last nanosecond stands for "never", and may have been rounded up.
        last = pd.Timestamp("2262-04-11 23:47:16.854775", tz="UTC").as_unit("us")
        series = series.dt.tz_convert("UTC").clip(upper=last)
    if isinstance(dtype, pd.PeriodDtype):
        return series.dt.tz_convert(None).dt.to_period(dtype.freq)
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    return series.dt.tz_convert(zone).astype(dtype)


def cast(series: pd.Series, dtype: str, gaps: bool) -> pd.Series:
    """Cast a series to the named dtype, or to its nullable counterpart if `gaps` is true."""
    if dtype.startswith(("datetime", "timestamp", "period")):
        return _timestamps(series, pandas_dtype(dtype))
    if dtype == "str":  # Before pandas 3, "str" means objects, and NaN would become "nan".
        return series.astype(str).where(series.notna())
    # pandas cannot parse the name of this dtype.
    if digits := re.fullmatch(r"(decimal\d+)\((\d+), (\d+)\)\[pyarrow\]", dtype):
        make = getattr(optional("pyarrow", "tables"), digits[1])
        return series.astype(pd.ArrowDtype(make(int(digits[2]), int(digits[3]))))
    return series.astype(_nullable(dtype) if gaps else dtype)
