"""Between a table and the values of its rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.data.items import Items
from undiffuse.errors import InputError
from undiffuse.settings import Reading
from undiffuse.tables.cells import Cells
from undiffuse.tables.codec import TableCodec, learned
from undiffuse.tables.columns import NAMED, UNSEEN, Column
from undiffuse.tables.inference import infer
from undiffuse.tables.sheet import Sheet, read_sheet, refuse_footer, tidy


@dataclass(frozen=True)
class Rows(Items):
    """The values of the learned columns, (N, columns), and the cells that they were read from.

    `spelt` are those columns as this table writes them.
    """

    arrays: np.ndarray
    cells: list[Cells] = field(default_factory=list)
    spelt: list[Column] = field(default_factory=list)

    @property
    def sheet(self) -> Sheet:
        return self.cells[0].sheet

    def refuse_gaps(self, start: int, chunk: np.ndarray) -> None:
        """A table may have them."""


def _match(columns: list[Column], table: list[Cells]) -> Rows:
    sheet, named = table[0].sheet, {tidy(cells.name): cells for cells in table}
    if absent := [column.name for column in columns if tidy(column.name) not in named]:
        raise InputError(
            f"{sheet.origin} lacks the column {absent[0]!r}, which the model needs: it has "
            f"{', '.join(map(repr, [*named][:12]))}{' and more' * (len(named) > 12)}."
        )
    cells, spelt = [named[tidy(column.name)] for column in columns], []
    values = np.empty((len(sheet), len(columns)))
    ordered = [
        each for each, column in zip(cells, columns, strict=True) if column.kind not in NAMED
    ]
    for place, (column, own) in enumerate(zip(columns, cells, strict=True)):
        values[:, place], as_written = column.read(own, ordered)
        spelt.append(as_written)
    return Rows(values, sheet.origin, cells=cells, spelt=spelt)


def read_rows(source: Any, columns: list[Column], reading: Reading) -> Rows:
    """Rows with these columns, in any order and among any others."""
    sheet = read_sheet(source, reading)
    return _match(columns, [Cells(sheet, i, reading) for i in range(sheet.cells.shape[1])])


def known_rows(source: Any, columns: list[Column], reading: Reading) -> Items:
    """Rows to go on training with. The network has no place for a category that is new."""
    rows = read_rows(source, learned(columns), reading)
    for column, values in zip(rows.spelt, rows.arrays.T, strict=True):
        if column.kind in NAMED and (new := values == UNSEEN).any():
            raise InputError(
                f"Column {column.name!r} has a category that --init lacks, on "
                f"{rows.sheet.place(int(new.argmax()))}: train a new model."
            )
    return Rows(rows.arrays, rows.origin)


def learn_rows(source: Any, reading: Reading, types: dict[str, str]) -> tuple[Items, list[Column]]:
    """A table's values, and what its columns are. The cells are let go."""
    refuse_footer(sheet := read_sheet(source, reading))
    columns, table = infer(sheet, reading, types)
    if not learned(columns):
        raise InputError(
            f"{sheet.origin} has only identifiers and free text, which are never learned. If some "
            "columns are categories, say so with --types NAME=category."
        )
    return Rows(_match(learned(columns), table).arrays, sheet.origin), columns


def render(column: Column, values: np.ndarray, style: str, gaps: bool = False) -> pd.Series:
    """As one of `writers.style`."""
    if style == "text":
        return column.texts(values)
    if style == "cells":
        return column.objects(values).astype(object).mask(np.isnan(values), column.marker)
    return column.typed(values, gaps)


def frame(codec: TableCodec, values: np.ndarray, first: int, style: str = "typed") -> pd.DataFrame:
    """New rows, numbered from `first`, with fresh identifiers and without the free text."""
    own, series = zip(values.T, codec.gaps, strict=True), {}
    for column in (column for column in codec.columns if column.kind != "text"):
        fresh = column.kind == "identifier"
        each, gaps = (
            (np.arange(len(values)) + (column.start + first + 0.0), 0) if fresh else next(own)
        )
        series[column.name] = render(column, each, style, gaps > 0)
    return pd.DataFrame(series).set_axis(range(first, first + len(values)))
