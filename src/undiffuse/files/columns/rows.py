"""Read a table as an array of values, for columns whose schema is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, Column
from undiffuse.files.columns.schema import zone_cells
from undiffuse.files.columns.summaries import refuse_summaries
from undiffuse.files.items import Items
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.sheet import Sheet, find_columns, tidy
from undiffuse.settings import Reading


@dataclass(frozen=True)
class Rows(Items):
    """The values of a table's learned columns, and the cells that they were read from.

    Attributes:
        arrays: The values, of shape (rows, columns).
        cells: The cells of each column.
        columns: The schema of each column, with the format that this table uses.
        places: A function that names rows in a message.
    """

    arrays: np.ndarray
    cells: list[Cells] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    places: Callable[[Sequence[int]], str] = str

    @property
    def sheet(self) -> Sheet:
        """The table that the rows were read from."""
        return self.cells[0].sheet

    def without_cells(self) -> Rows:
        """Return a copy without the original cells, which take most of the memory."""
        return replace(self, cells=[])


def match_columns(columns: list[Column], named: dict[str, Cells]) -> Rows:
    """Read the values of `columns` from cells that are keyed by column name."""
    sheet = next(iter(named.values())).sheet
    cells = [
        named[tidy(column.name)]
        if column.zone_of is None
        else zone_cells(named[column.zone_of], column.name)
        for column in columns
    ]
    values, as_read = np.empty((len(sheet), len(columns))), []
    pairs = list(zip(columns, cells, strict=True))
    ordered = [its_cells for column, its_cells in pairs if column.kind not in NAMED]
    for place, (column, its_cells) in enumerate(pairs):
        values[:, place], as_written = column.read(its_cells, ordered)
        as_read.append(as_written)
    places = replace(sheet, cells=sheet.cells.iloc[:1]).places
    return Rows(
        values, sheet.origin, notices=sheet.notices, cells=cells, columns=as_read, places=places
    )


def places_by_name(sheet: Sheet) -> dict[str, int]:
    """Map each column's name to its position in the sheet."""
    return {tidy(name): place for place, name in enumerate(sheet.cells.columns)}


def read_rows(source: Any, columns: list[Column], reading: Reading) -> Rows:
    """Read `columns` from a table that may hold them in any order and among other columns."""
    sheet = read_sheet(source, reading)
    shown = [column for column in columns if column.zone_of is None]
    places = find_columns(
        [tidy(column.name) for column in shown], [*places_by_name(sheet)], sheet.origin
    )
    table = {}
    for column, place in zip(shown, places, strict=True):
        settings = reading.among(Reading)
        if reading.missing is None:
            settings["missing"] = column.missing
        table[tidy(column.name)] = Cells(sheet, place, Reading(**settings), column.form)
    if sheet.lines is not None:  # Only a file has a line of totals.
        read = {cells.place: cells for cells in table.values()}
        refuse_summaries(
            [read.get(i) or Cells(sheet, i, reading) for i in places_by_name(sheet).values()]
        )
    return match_columns(columns, table)


def with_zones(
    columns: list[Column], values: np.ndarray
) -> Iterator[tuple[int, Column, pd.Series | None]]:
    """Yield each visible learned column with its position and, if they vary, its time zones."""
    pairs = zip(columns, values.T, strict=True)
    zones = {
        column.zone_of: column.texts(np.where(x < 0, np.nan, x))
        for column, x in pairs
        if column.zone_of is not None
    }
    for place, column in enumerate(columns):
        if column.zone_of is None:
            yield place, column, zones.get(tidy(column.name))
