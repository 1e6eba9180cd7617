"""Fit a `Column` to each column of a table.

All rows decide how the table is read: its kinds, its conventions and its markers of missing values.
Only the training rows decide what is learned: categories, steps and formats. For each distinct
cell, `training_counts` counts the training rows that hold it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError, choose
from undiffuse.files.columns import clock, dtypes, identifiers
from undiffuse.files.columns.cells import Cells, cell_text
from undiffuse.files.columns.column import FORMS, KINDS, NAMED, ORDERED, Column
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.forms import Form
from undiffuse.files.columns.inference import MOST_CATEGORIES, infer_kind
from undiffuse.files.columns.isolated import isolated_values
from undiffuse.files.columns.numerals import NumberForm
from undiffuse.files.tables.sheet import tidy
from undiffuse.runtime.progress import Track, untracked

YES_NO = ("yes no", "true false", "y n", "t f", "ja nein", "oui non", "sí no", "on off")


def _commonest_marker(cells: Cells, gaps: np.ndarray, counts: np.ndarray) -> str:
    """Return the most frequent text among the distinct cells in the mask `gaps`."""
    counts = np.where(gaps, counts, 0)
    return cells.text(counts.argmax()) if counts.any() else ""


def _categorical(
    cells: Cells, column: Column, gaps: np.ndarray, training_counts: np.ndarray
) -> Column:
    """Set the categories, the kind among `NAMED`, and the missing-value marker."""
    chosen = np.flatnonzero(~gaps & (training_counts > 0))
    chosen = chosen[
        np.argsort(training_counts[chosen], kind="stable")
    ]  # The commonest spelling wins.
    count = cells.texts.iloc[chosen].nunique()
    if count > MOST_CATEGORIES:
        raise InputError(
            f"Column {column.name!r} has {count:,} categories, and the limit is "
            f"{MOST_CATEGORIES:,}: merge the rare ones, or leave it out with "
            f"`types={ {column.name: 'text'} }`."
        )
    by_text = {}
    for cell, text in zip(cells.distinct.iloc[chosen], cells.texts.iloc[chosen], strict=True):
        exact = column.dtype and isinstance(cell, str)  # Only a file's spaces are padding.
        by_text[text] = dtypes.plain(cell, str(cell) if exact else text)
    texts = sorted(by_text)
    if column.dtype in dtypes.CATEGORICAL:  # Keep the dtype's order.
        places = {
            cell_text(level): place for place, level in enumerate(cells.series.cat.categories)
        }
        texts.sort(key=lambda text: places.get(text, 0))
    lower_case = {text.lower() for text in texts}
    if len(texts) < 2:
        kind = "constant"
    elif any(lower_case == set(pair.split()) for pair in YES_NO):
        kind = "yes/no"
    else:
        kind = "category"
    categories, marker = (
        [by_text[text] for text in texts],
        _commonest_marker(cells, gaps, training_counts),
    )
    return replace(column, kind=kind, categories=categories, marker=marker)


def usual_values(form: Form, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the sorted distinct `values` that set a column's step: not isolated, nor at odd times.

    `counts` is the number of rows that hold each value.
    """
    usual = ~isolated_values(values, counts)
    if not isinstance(form, NumberForm):
        usual[usual] = clock.on_step(values[usual], counts[usual])
    return usual


def _ordered(
    cells: Cells, column: Column, others: list[Cells], training_counts: np.ndarray
) -> Column:
    """Set the form, step and missing-value marker of numbers, dates or durations."""
    form_class = FORMS[column.kind]
    parsed = form_class.choose(cells, others)
    form_class.refuse_invalid(cells, parsed.invalid)
    if column.kind == "integer" and (fractions := parsed.valid & (parsed.values % 1 != 0)).any():
        raise InputError(f"{cells.describe(fractions)}, is no integer, as `types` says it is.")
    chosen = parsed.valid & (training_counts > 0)
    if not chosen.any():  # Every cell is missing.
        return _categorical(cells, column, ~parsed.valid, training_counts)
    form = form_class.fit(cells, parsed, chosen)
    if isinstance(form, NumberForm) and not (form.annotated or column.dtype):
        form = form.with_mark(".")  # Bare numbers are written for programs to read.
    values, codes = np.unique(form.values(parsed)[chosen], return_inverse=True)
    step, phase = form.grid(
        values[usual_values(form, values, np.bincount(codes, training_counts[chosen]))]
    )
    marker = _commonest_marker(cells, ~parsed.valid, training_counts)
    return replace(column, form=form, step=step, phase=phase, marker=marker)


def zone_cells(cells: Cells, name: Any) -> Cells:
    """Return the time zones of a column of dates, as a column of that name."""
    parsed: Any = DateForm.options(cells)[0]
    return cells.with_cells(
        name, np.append(np.where(parsed.valid, parsed.zones, ""), "")[cells.codes]
    )


def _zones(cells: Cells, trained: np.ndarray) -> Column:
    """Return the column that learns the time zones of `cells`."""
    column = Column(f"{cells.name} (zone)", "category", zone_of=tidy(cells.name))
    zones = zone_cells(cells, column.name)
    return _categorical(zones, column, zones.markers, zones.counts_in(trained))


def _gap_words(table: list[Cells], columns: list[Column]) -> set[str]:
    """Return the words that mean a missing value in a column of categories.

    A word such as NA counts only in a file without dtypes whose numbers or dates use it that way.
    """
    if table[0].reading.missing is not None:
        return {""}
    words = {"", "?"}
    for cells, column in zip(table, columns, strict=True):
        if column.kind in ORDERED and cells.sheet.lines is not None:
            words.add(_commonest_marker(cells, cells.markers, cells.counts))
    return words


def kinds_of(table: list[Cells], types: Mapping[Any, str], track: Track = untracked) -> list[str]:
    """Infer each column's kind, unless `types` has one under its name."""
    types = {tidy(name): kind for name, kind in types.items()}
    for given_name, given_kind in types.items():
        choose({tidy(cells.name): cells for cells in table}, given_name, "column in `types`")
        choose(dict.fromkeys(KINDS), given_kind, "kind in `types`")
    each = track([[cells] for cells in table], len(table))
    return [types.get(tidy(cells.name)) or infer_kind(cells, table) for (cells,) in each]


def fit_columns(table: list[Cells], types: Mapping[Any, str], trained: np.ndarray) -> list[Column]:
    """Fit each column's schema to the `trained` rows. `types` overrides the inferred kinds."""
    columns, counts = [], [cells.counts_in(trained) for cells in table]
    for cells, kind, training_counts in zip(table, kinds_of(table, types), counts, strict=True):
        missing = cells.reading.missing
        column = Column(
            dtypes.plain(cells.name),
            kind,
            missing=None if missing is None else str(missing),
            index=cells.place < cells.sheet.levels,
            **dtypes.describe(cells, training_counts > 0),
        )
        if column.kind == "identifier":
            column = identifiers.fit(cells, column)
        elif column.kind == "text":
            column = replace(column, levels=[])
        elif column.kind in ORDERED:
            column = _ordered(cells, column, table, training_counts)
        columns.append(column)

    fitted, words = [], _gap_words(table, columns)
    for column, cells, training_counts in zip(columns, table, counts, strict=True):
        if column.kind in NAMED:
            gaps = cells.texts.isin(words).to_numpy(bool) | cells.declared
            column = _categorical(cells, column, gaps, training_counts)
        fitted.append(column)
        if isinstance(column.form, DateForm) and column.form.zone_varies:
            fitted.append(_zones(cells, trained))
    return fitted
