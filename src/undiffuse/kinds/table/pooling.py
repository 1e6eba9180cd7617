"""Merging a column's rare categories into one, so that neither samples nor the folder hold them."""

from dataclasses import replace

import numpy as np

from undiffuse.kinds.table import dtypes
from undiffuse.kinds.table.cells import Cells, text_of
from undiffuse.kinds.table.columns import NAMED, Column

OTHER = "(other)"


def pooled(column: Column, table: list[Cells], trained: np.ndarray, fewest: int) -> Column:
    """With `OTHER` for the categories in fewer than `fewest` of the `trained` rows."""
    if column.kind not in NAMED or column.zone_of is not None:
        return column
    cells = next(cells for cells in table if dtypes.plain(cells.name) == column.name)
    values = column.read(cells)[0][trained]
    counts = np.bincount(values[values >= 0].astype(int), minlength=len(column.categories))
    common = [
        each for each, count in zip(column.categories, counts, strict=True) if count >= fewest
    ]
    shown = {*map(text_of, common)}
    if len(common) == len(column.categories):
        # A Categorical's further levels may be those of held-out rows.
        intervals = column.level_dtype.startswith("interval")
        levels = [each for each in column.levels if intervals or text_of(each) in shown]
        return replace(column, levels=levels)
    if not all(isinstance(each, str) for each in common):  # No other type can stand beside text.
        kept = column.dtype if column.dtype in dtypes.CATEGORICAL else None
        column, common = replace(column, dtype=kept, cell=""), [*map(text_of, common)]
    categories = [*common, *[OTHER] * (OTHER not in shown)]
    dtype = column.dtype if column.dtype in (*dtypes.CATEGORICAL, "object", None) else "str"
    return replace(
        column,
        kind="category" if len(categories) > 1 else "constant",
        dtype=column.dtype if "str" in (column.dtype or "") else dtype,
        categories=categories,
        levels=[],
        level_dtype="",
        pooled=float(categories.index(OTHER)),
    )
