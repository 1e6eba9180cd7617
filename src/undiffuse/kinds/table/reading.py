"""Read a table for training: infer its columns, find its people, and screen its cells."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import Column
from undiffuse.files.columns.rows import Rows, match_columns, places_by_name
from undiffuse.files.columns.schema import fit_columns, kinds_of
from undiffuse.files.columns.summaries import refuse_summaries
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.sheet import Sheet, tidy
from undiffuse.kinds.table import notices
from undiffuse.kinds.table.codec import TableCodec, learned_columns
from undiffuse.kinds.table.outliers.screening import Screening
from undiffuse.kinds.table.privacy.finding_people import find_people
from undiffuse.kinds.table.privacy.people import FEWEST, People, PersonColumns
from undiffuse.kinds.table.privacy.pooling import pool_categories, refuse_too_few, sparse_columns
from undiffuse.kinds.table.privacy.steps import fit_steps
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import Reading, Training


def _number_people(owners: PersonColumns, sheet: Sheet, reading: Reading, fewest: int) -> People:
    places = places_by_name(sheet)
    codes = {name: Cells(sheet, places[name], reading).value_codes() for name in owners.columns}
    return People.of(owners, codes, len(sheet), fewest)


def identify_people(
    rows: Rows, codec: TableCodec, again: bool, person: str | int | None = None
) -> tuple[PersonColumns, People]:
    """Identify the people in a table that is read for an existing model.

    The model's own keys are used, unless the table lacks them or `again` asks for a new search.
    """
    sheet, reading, owners = rows.sheet, rows.cells[0].reading, codec.person
    if again or not places_by_name(sheet).keys() >= {*owners.columns}:
        known = {tidy(column.name): column.kind for column in codec.columns}
        table = [
            Cells(sheet, place, reading)
            for name, place in places_by_name(sheet).items()
            if name in known or name == tidy(person)
        ]
        kinds = [known.get(tidy(cells.name), "identifier") for cells in table]
        owners = find_people(table, kinds, person)[0]
    return owners, _number_people(owners, sheet, reading, codec.fewest or FEWEST)


class FittedTable(NamedTuple):
    """A table as a new model reads it. Its `rows` no longer hold the original cells."""

    rows: Rows
    columns: list[Column]
    owners: PersonColumns
    people: People
    screening: Screening


def _fit_columns(
    table: list[Cells], types: dict[str, str], trained: np.ndarray, people: People
) -> list[Column]:
    """Fit each column's schema to the `trained` rows, with nothing that few `people` share."""
    columns = fit_steps(fit_columns(table, types, trained), table, trained, people)
    return pool_categories(columns, table, trained, people)


def fit_table(source: Any, settings: Training, track: Track = untracked) -> FittedTable:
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
    people = _number_people(owners, sheet, settings, fewest)
    trained = people.split(settings.holdout, settings.seed)[0]
    training_people = people[trained]
    types |= sparse_columns(table, types, trained, training_people)
    columns = _fit_columns(table, types, trained, training_people)
    refuse_too_few(training_people, owners, sheet.origin)
    if not learned_columns(columns):
        raise InputError(
            f"{sheet.origin} has only identifiers and free text, which are never learned. If some "
            'columns are categories, say so with `types={"NAME": "category"}`.'
        )
    named = {tidy(cells.name): cells for cells in table}
    rows, screening = (
        match_columns(learned_columns(columns), named),
        Screening(len(sheet), not settings.keep_outliers),
    )
    screening.check_cells(learned_columns(columns), rows.cells, rows.arrays)
    # Errors must not set a step or a category.
    if len(kept := screening.among(trained)) < len(trained):
        columns = _fit_columns(table, types, kept, people[kept])
        rows = match_columns(learned_columns(columns), named)
    each = zip(learned_columns(columns), rows.cells, rows.arrays.T, strict=True)
    changes = [notice for parts in each for notice in notices.about_cells(*parts)]
    rows = replace(rows.without_cells(), notices=(*rows.notices, *doubts, *changes))
    return FittedTable(rows, columns, owners, people, screening)
