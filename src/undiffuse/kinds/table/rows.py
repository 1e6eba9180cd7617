"""Between a table and the values of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.indexes import with_index
from undiffuse.files.tables.sheet import Sheet, tidy
from undiffuse.kinds.table import identifiers, notices
from undiffuse.kinds.table.cells import Cells
from undiffuse.kinds.table.codec import TableCodec, learned
from undiffuse.kinds.table.columns import NAMED, Column
from undiffuse.kinds.table.pooling import pooled
from undiffuse.kinds.table.schema import fit_columns, zone_cells
from undiffuse.kinds.table.summaries import refuse_summaries
from undiffuse.settings import Reading


@dataclass(frozen=True)
class Rows(Items):
    """The values of the learned columns, (N, columns), and the cells that they were read from.

    `spelt` are those columns as this table writes them, and `places` names rows in a message.
    """

    arrays: np.ndarray
    cells: list[Cells] = field(default_factory=list)
    spelt: list[Column] = field(default_factory=list)
    places: Callable[[Sequence[int]], str] = str

    @property
    def sheet(self) -> Sheet:
        return self.cells[0].sheet

    def without_cells(self) -> Rows:
        """The same with far less memory."""
        return replace(self, cells=[])


def _match(columns: list[Column], table: list[Cells]) -> Rows:
    sheet, named = table[0].sheet, {tidy(cells.name): cells for cells in table}
    cells = [
        named[tidy(column.name)]
        if column.zone_of is None
        else zone_cells(named[column.zone_of], column.name)
        for column in columns
    ]
    values, spelt = np.empty((len(sheet), len(columns))), []
    pairs = list(zip(columns, cells, strict=True))
    ordered = [its_cells for column, its_cells in pairs if column.kind not in NAMED]
    for place, (column, its_cells) in enumerate(pairs):
        values[:, place], as_written = column.read(its_cells, ordered)
        spelt.append(as_written)
    places = replace(sheet, cells=sheet.cells.iloc[:1]).places
    return Rows(
        values, sheet.origin, notices=sheet.notices, cells=cells, spelt=spelt, places=places
    )


def read_rows(source: Any, columns: list[Column], reading: Reading) -> Rows:
    """Rows with these columns, in any order and among any others."""
    sheet = read_sheet(source, reading)
    places = {tidy(name): place for place, name in enumerate(sheet.cells.columns)}
    table = []
    for column in (column for column in columns if column.zone_of is None):
        if tidy(column.name) not in places:
            raise InputError(
                f"{sheet.origin} lacks the column {column.name!r}, which the model needs: it has "
                f"{', '.join(map(repr, [*places][:12]))}{' and more' * (len(places) > 12)}."
            )
        settings = reading.among(Reading)
        if reading.missing is None:
            settings["missing"] = column.missing
        table.append(Cells(sheet, places[tidy(column.name)], Reading(**settings), column.form))
    return _match(columns, table)


def learn_rows(
    source: Any,
    reading: Reading,
    types: Mapping[Any, str],
    trained: Callable[[int], np.ndarray] = np.arange,
    pool: int = 0,
) -> tuple[Rows, list[Column]]:
    """All of a table's values, and what its columns are. The cells are let go.

    `trained` gives the rows to learn the columns from, for a table of that many. Categories in
    fewer than `pool` of those become one.
    """
    sheet = read_sheet(source, reading)
    table = [Cells(sheet, place, reading) for place in range(sheet.cells.shape[1])]
    doubts = refuse_summaries(table) if table else []
    columns = fit_columns(table, types, trained(len(sheet))) if table else []
    if pool:
        columns = [pooled(column, table, trained(len(sheet)), pool) for column in columns]
    if not learned(columns):
        raise InputError(
            f"{sheet.origin} has only identifiers and free text, which are never learned. If some "
            'columns are categories, say so with `types={"NAME": "category"}`.'
        )
    rows = _match(learned(columns), table)
    each = zip(learned(columns), rows.cells, rows.arrays.T, strict=True)
    changes = [notice for parts in each for notice in notices.about_cells(*parts)]
    return replace(rows.without_cells(), notices=(*rows.notices, *doubts, *changes)), columns


def with_zones(
    columns: list[Column], values: np.ndarray
) -> Iterator[tuple[int, Column, pd.Series | None]]:
    """The learned columns that a table shows: each with its place, and its rows' time zones."""
    pairs = zip(columns, values.T, strict=True)
    zones = {
        column.zone_of: column.texts(np.where(x < 0, np.nan, x))
        for column, x in pairs
        if column.zone_of is not None
    }
    for place, column in enumerate(columns):
        if column.zone_of is None:
            yield place, column, zones.get(tidy(column.name))


def frame(codec: TableCodec, values: np.ndarray, first: int, style: str = "typed") -> pd.DataFrame:
    """New rows, numbered from `first`, with fresh identifiers and without the free text.

    `style` is that of a format of tables. Only "typed" rows get the source's index.
    """
    series = {
        column.name: identifiers.fresh(column, first, len(values), style)
        for column in codec.columns
        if column.kind == "identifier"
    }
    for place, column, zones in with_zones(learned(codec.columns), values):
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
