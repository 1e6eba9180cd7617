"""Handing samples to the user as DataFrames, or in a table's file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from undiffuse.files.tables import formats
from undiffuse.parts.generation.writer import Writer


class TableWriter(Writer, ABC):
    """A writer of samples that are rows of a table. A subclass implements `tables`.

    Attributes:
        style: How the values of `stream` are spelt: typed, text or cells.
        rows: How many rows all samples take up.
    """

    style: str
    rows: int

    @abstractmethod
    def tables(self, style: str) -> Iterator[pd.DataFrame]:
        """Turn the batches into DataFrames, whose values are spelt in `style`."""

    def stream(self) -> Iterator[pd.DataFrame]:
        return self.tables(self.style)

    def join(self, parts: Iterator[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(parts)

    def write(self, path: Path) -> None:
        formats.write(path, self.tables(formats.output_format(path, self.rows).style))
