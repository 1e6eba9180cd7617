"""Generate new identifiers that look like the real ones where possible, and equal none of them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from undiffuse.files.columns import dtypes
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import Column
from undiffuse.files.columns.numerals import NumberForm

LARGEST = 2**63 - 1
ROOM = 10**10  # The room to leave for new identifiers below `LARGEST`.


def _first_identifier(taken: list[int]) -> int:
    """Choose the first new identifier: above the highest, or else in the longest unused range.

    After a counter it is simply the next number, since a counter's end is no secret. Among
    scattered keys it is a round number, so that it does not reveal the key before it.
    """
    low, high = min(taken, default=0), max([0, *taken])
    spacing = (high - low) // max(1, len(taken))
    unit = 10 ** (len(str(spacing)) + 1) if spacing > 1 else 1
    if high + unit < LARGEST - ROOM:
        return (high // unit + 1) * unit
    ends = np.unique([0, *(number for number in taken if 0 < number < LARGEST), LARGEST])
    low, high = map(int, ends[np.diff(ends).argmax() :][:2])
    unit = 10 ** max(0, len(str(high - low)) - 2)
    return (low // unit + 1) * unit


def fit(cells: Cells, column: Column) -> Column:
    """Decide how new identifiers count: on from the highest, or from 1 under an unused prefix.

    Held-out rows count here too, or a new identifier could be one of theirs.
    """
    if cells.native in ("date", "duration") or column.cell not in ("", "str", "int"):
        column = replace(column, dtype=None)  # New identifiers cannot have such a type.
    column = replace(column, levels=[], level_dtype="")
    if cells.distinct.dtype.kind in "iuf":
        numbers = cells.stored[np.isfinite(cells.stored) & ~cells.declared]
        return replace(
            column, form=NumberForm(0), start=_first_identifier([*map(int, numbers.tolist())])
        )
    texts = cells.texts[~cells.markers]
    prefix = texts.iloc[0].rstrip("0123456789") if len(texts) > 1 else ""
    if not texts.str.startswith(prefix).all():
        prefix = ""
    serials = texts.str[len(prefix) :]
    if len(serials) and serials.str.fullmatch("[0-9]{1,19}").all():
        zero_padded = serials.str.match("0.").any()  # A zero, and then more.
        width = int(serials.str.len().max()) if zero_padded else 0
        form = NumberForm(0, width=width, prefix=prefix)
        return replace(column, form=form, start=_first_identifier([*map(int, serials.tolist())]))
    prefix = "id-"
    while texts.str.startswith(prefix).any():
        prefix = f"new-{prefix}"
    return replace(column, form=NumberForm(0, width=6, prefix=prefix))


def fresh(column: Column, first: int, count: int, style: str) -> pd.Series:
    """Return `count` new identifiers, skipping the first `first`.

    They are never converted to floats, which would lose digits.
    """
    form, dtype = column.form, column.dtype or ""
    assert isinstance(form, NumberForm)
    series = pd.Series(np.arange(count, dtype=np.int64) + (column.start + first))
    keeps_dtype = style == "typed" and dtype.startswith(("str", "utf8", "large_string", "object"))
    if style == "text" or form.prefix or form.width or (keeps_dtype and dtype != "object"):
        series = form.prefix + series.astype(str).str.zfill(form.width)
    elif keeps_dtype and column.cell == "str":
        series = series.astype(str)
    if style != "typed" or not dtype:
        return series
    if dtype in dtypes.CATEGORICAL:
        return series.astype(pd.CategoricalDtype(ordered=dtype == "ordered"))
    if series.dtype.kind != "i" and not keeps_dtype:
        return series
    # A narrow dtype would soon overflow, or round two identifiers to one.
    bits = dtype.lower().removesuffix("[pyarrow]")
    room = {"int32": 2**30, "uint32": 2**31, "float64": 2**52, "double": 2**52}.get(bits, 0)
    fits = keeps_dtype or bits in ("int64", "uint64") or column.start < room
    return dtypes.cast(series, dtype, False) if fits else series
