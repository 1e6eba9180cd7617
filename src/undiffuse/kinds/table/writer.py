"""Hand synthetic rows to the user, as DataFrames or as a table file."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from undiffuse.files.tables import formats
from undiffuse.kinds.table.codec import TableCodec
from undiffuse.kinds.table.frames import frame
from undiffuse.kinds.table.notices import lost_unit
from undiffuse.parts.generation.table_writer import TableWriter
from undiffuse.settings import Sampling

ROWS_IN_A_FRAME = 2**14  # Formatting values is cheaper in bulk.


class RowWriter(TableWriter):
    """The writer that converts `count` sampled rows to their columns' types and formats."""

    def __init__(
        self, batches: Iterable[np.ndarray], count: int, codec: TableCodec, settings: Sampling
    ) -> None:
        columns = sum(kind != "text" for kind in codec.describe()["columns"].values())
        super().__init__(batches, count, (columns,), None, settings.draws)
        self._codec, self.style, self.rows = codec, settings.style or "typed", count

    def tables(self, style: str) -> Iterator[pd.DataFrame]:
        done, waiting = 0, []
        for batch in self.batches:
            waiting.append(batch)
            count = sum(map(len, waiting))
            if count >= ROWS_IN_A_FRAME or done + count == self.count:
                yield frame(self._codec, np.concatenate(waiting), done, style)
                done, waiting = done + count, []

    def write(self, path: Path) -> None:
        style = formats.output_format(path, self.rows).style
        for column in () if style == "text" else self._codec.columns:
            if notice := lost_unit(column, style, path):
                warnings.warn(notice, stacklevel=2)
        super().write(path)
