"""Fit the steps and opening hours of a table's columns so that they reveal no one's value."""

from dataclasses import replace

import numpy as np

from undiffuse.files.columns import clock
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import ORDERED, Column
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.numerals import NumberForm
from undiffuse.files.columns.schema import usual_values
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.privacy.people import People


def _time_weights(dates: np.ndarray, codes: np.ndarray, people: People) -> np.ndarray:
    """Weight distinct `dates` so that each person counts once at a rare weekday or hour."""
    weights = np.ones(len(dates))
    for part in ("weekday", "hour"):
        own = np.nan_to_num(clock.part_of(dates, part), nan=-1).astype(int)
        by_row = np.append(own, -1)[codes]
        sharing, rows = (
            people.count_sharing(by_row, 24),
            np.bincount(by_row[by_row >= 0], minlength=24),
        )
        weights = weights.clip(
            max=np.where(sharing < people.fewest, sharing / rows.clip(1), 1)[own]
        )
    return weights


def _with_week(
    column: Column, cells: Cells, table: list[Cells], trained: np.ndarray, people: People
) -> Column:
    """Fit the weekdays and hours at which a column's dates occur."""
    form, training_counts = column.form, cells.counts_in(trained)
    assert isinstance(form, DateForm)
    parsed = form.choose(cells, table)
    dates, chosen = form.values(parsed), parsed.valid & (training_counts > 0)
    values, codes = np.unique(dates[chosen], return_inverse=True)
    usual = usual_values(form, values, np.bincount(codes, training_counts[chosen]))
    written = np.where(parsed.valid, dates + form.offset, np.nan)
    weights = _time_weights(written, cells.codes[trained], people)
    counts = np.bincount(codes, (training_counts * weights)[chosen])
    return replace(column, form=form.with_week(values[usual], counts[usual], column.step))


def _with_safe_step(column: Column, cells: Cells, trained: np.ndarray, fewest: int) -> Column:
    """Step by the last decimal if there are few amounts, since a lone amount is its own step."""
    form, training_counts = column.form, cells.counts_in(trained) > 0
    assert isinstance(form, NumberForm)
    amounts = (parsed.values[parsed.valid & training_counts] for parsed in form.options(cells))
    if min(np.count_nonzero(np.unique(values)) for values in amounts) >= fewest:
        return column
    return replace(column, step=min(column.step, 10.0 ** -(form.decimals or 0)))


def fit_steps(
    columns: list[Column], table: list[Cells], trained: np.ndarray, people: People
) -> list[Column]:
    """Give dates their weekly pattern, and numbers a step that is no single person's amount.

    Args:
        columns: The schemas, as `fit_columns` returns them.
        table: The cells of each column.
        trained: The indices of the training rows.
        people: The person behind each training row.
    """
    named, result = {tidy(cells.name): cells for cells in table}, []
    for column in columns:
        if column.kind == "date":
            column = _with_week(column, named[tidy(column.name)], table, trained, people)
        elif column.kind in ORDERED and isinstance(column.form, NumberForm):
            column = _with_safe_step(column, named[tidy(column.name)], trained, people.fewest)
        result.append(column)
    return result
