"""Turn sampled rows into a DataFrame."""

import numpy as np
import pandas as pd

from undiffuse.files.columns import identifiers
from undiffuse.files.columns.rows import with_zones
from undiffuse.files.tables.indexes import with_index
from undiffuse.kinds.table.codec import TableCodec, learned_columns


def frame(codec: TableCodec, values: np.ndarray, first: int, style: str = "typed") -> pd.DataFrame:
    """Convert sampled values to a DataFrame, with new identifiers and without the free text.

    The rows are numbered from `first`. `style` is that of a table format: "text", "cells" or
    "typed". Only "typed" rows get the source's index.
    """
    series = {
        column.name: identifiers.fresh(column, first, len(values), style)
        for column in codec.columns
        if column.kind == "identifier"
    }
    for place, column, zones in with_zones(learned_columns(codec.columns), values):
        x = values[:, place]
        if style == "text":
            series[column.name] = column.texts(x, zones)
        elif style == "cells":
            cells = column.objects(x, zones).to_numpy(object)
            series[column.name] = pd.Series(np.where(np.isnan(x), column.marker, cells), dtype="O")
        else:
            series[column.name] = column.typed(x, codec.gaps[place] > 0, zones)
    shown = [column for column in codec.columns if column.name in series]
    table = pd.DataFrame({column.name: series[column.name] for column in shown})
    levels = sum(column.index for column in shown) if style == "typed" else 0
    return with_index(table.set_axis(range(first, first + len(values))), levels)
