"""Between a table and the values of its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns import identifiers
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, Column
from undiffuse.files.columns.summaries import refuse_summaries
from undiffuse.files.items import Items
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.indexes import with_index
from undiffuse.files.tables.sheet import Sheet, places_of, tidy
from undiffuse.kinds.table import notices
from undiffuse.kinds.table.codec import TableCodec, learned
from undiffuse.kinds.table.finding_people import codes_of, find_people
from undiffuse.kinds.table.people import FEWEST, Owners, People
from undiffuse.kinds.table.pooling import pooled, refuse_too_few, too_sparse
from undiffuse.kinds.table.schema import fit_columns, kinds_of, zone_cells
from undiffuse.kinds.table.screening import Screening
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import Reading, Training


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


def _match(columns: list[Column], named: dict[str, Cells]) -> Rows:
    sheet = next(iter(named.values())).sheet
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


def _places(sheet: Sheet) -> dict[str, int]:
    return {tidy(name): place for place, name in enumerate(sheet.cells.columns)}


def read_rows(source: Any, columns: list[Column], reading: Reading) -> Rows:
    """Rows with these columns, in any order and among any others."""
    sheet = read_sheet(source, reading)
    shown = [column for column in columns if column.zone_of is None]
    places = places_of([tidy(column.name) for column in shown], [*_places(sheet)], sheet.origin)
    table = {}
    for column, place in zip(shown, places, strict=True):
        settings = reading.among(Reading)
        if reading.missing is None:
            settings["missing"] = column.missing
        table[tidy(column.name)] = Cells(sheet, place, Reading(**settings), column.form)
    if sheet.lines is not None:  # Only a file has a line of totals.
        read = {cells.place: cells for cells in table.values()}
        refuse_summaries([read.get(i) or Cells(sheet, i, reading) for i in _places(sheet).values()])
    return _match(columns, table)


def _numbered(owners: Owners, sheet: Sheet, reading: Reading, fewest: int) -> People:
    places = _places(sheet)
    codes = {name: codes_of(Cells(sheet, places[name], reading)) for name in owners.columns}
    return People.of(owners, codes, len(sheet), fewest)


def people_in(
    rows: Rows, codec: TableCodec, again: bool, person: str | int | None = None
) -> tuple[Owners, People]:
    """Say whose the rows of a table for an existing model are.

    The model's own keys count, unless the table lacks them or they are to be looked for `again`.
    """
    sheet, reading, owners = rows.sheet, rows.cells[0].reading, codec.person
    if again or not _places(sheet).keys() >= {*owners.columns}:
        known = {tidy(column.name): column.kind for column in codec.columns}
        table = [
            Cells(sheet, place, reading)
            for name, place in _places(sheet).items()
            if name in known or name == tidy(person)
        ]
        kinds = [known.get(tidy(cells.name), "identifier") for cells in table]
        owners = find_people(table, kinds, person)[0]
    return owners, _numbered(owners, sheet, reading, codec.fewest or FEWEST)


class Learned(NamedTuple):
    """A table as a new model reads it. The rows have let their cells go."""

    rows: Rows
    columns: list[Column]
    owners: Owners
    people: People
    screening: Screening


def learn_rows(source: Any, settings: Training, track: Track = untracked) -> Learned:
    """Read a table, find its people, and fit its columns to the rows that are to be trained on."""
    sheet, fewest = read_sheet(source, settings), settings.pool or FEWEST
    table = [Cells(sheet, place, settings) for place in range(sheet.cells.shape[1])]
    if not table:
        raise InputError(f"{sheet.origin} has no columns.")
    stated = settings.types or {}
    kinds, doubts = kinds_of(table, stated, track), refuse_summaries(table)
    owners, keys = find_people(table, kinds, settings.person)
    types = {tidy(cells.name): kind for cells, kind in zip(table, kinds, strict=True)}
    types |= {tidy(table[place].name): "identifier" for place in keys if kinds[place] != "text"}
    types |= {tidy(name): kind for name, kind in stated.items()}
    people = _numbered(owners, sheet, settings, fewest)
    trained = people.split(settings.holdout, settings.seed)[0]
    taught = people[trained]
    types |= too_sparse(table, types, trained, taught)
    columns = pooled(fit_columns(table, types, trained, taught), table, trained, taught)
    refuse_too_few(taught, owners, sheet.origin)
    if not learned(columns):
        raise InputError(
            f"{sheet.origin} has only identifiers and free text, which are never learned. If some "
            'columns are categories, say so with `types={"NAME": "category"}`.'
        )
    named = {tidy(cells.name): cells for cells in table}
    rows, screening = (
        _match(learned(columns), named),
        Screening(len(sheet), not settings.keep_outliers),
    )
    screening.check_cells(learned(columns), rows.cells, rows.arrays)
    if len(kept := screening.among(trained)) < len(trained):  # An error sets no step or category.
        columns = pooled(fit_columns(table, types, kept, people[kept]), table, kept, people[kept])
        rows = _match(learned(columns), named)
    each = zip(learned(columns), rows.cells, rows.arrays.T, strict=True)
    changes = [notice for parts in each for notice in notices.about_cells(*parts)]
    rows = replace(rows.without_cells(), notices=(*rows.notices, *doubts, *changes))
    return Learned(rows, columns, owners, people, screening)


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
