"""Write the notices about a table's columns that the user sees before training."""

import re
import unicodedata
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from undiffuse.files.columns import dtypes
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, ORDERED, UNSEEN, Column
from undiffuse.files.columns.forms import SEVERAL
from undiffuse.files.columns.inference import CODE_NAME, MOST_CATEGORIES
from undiffuse.files.columns.numerals import NumberForm
from undiffuse.files.gaps.suspects import lone_value_notice, lone_values
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.messages import join_names
from undiffuse.kinds.table.privacy.people import People, PersonColumns

UNLEARNED = {"text": "is free text, and is left out", "identifier": "gets fresh identifiers"}
KEPT_CELLS = {"", "bool", "int", "float", *dtypes.FROM_TEXT}


def _like_postcodes(column: Column) -> bool:
    codes = (re.fullmatch(r"[1-9]\d{4}(\.0)?", str(code)) for code in column.categories)
    return len(column.categories) > SEVERAL and all(codes)


def about_schema(columns: list[Column], chosen: Container[str]) -> Iterator[str]:
    """Yield notices about unlearned columns, near-duplicate categories and formula-like text.

    `chosen` names the columns whose kind the user gave, which need no notice about their kind.
    """
    for column in columns:
        name = f"Column {column.name!r}"
        if column.kind in UNLEARNED and tidy(column.name) not in chosen:
            yield f"{name} {UNLEARNED[column.kind]}, unless `types` gives it another kind."
        doubtful = tidy(column.name) not in chosen and not CODE_NAME.search(str(column.name))
        if doubtful and _like_postcodes(column):
            yield (
                f"{name} is read as codes, as postcodes are. If it holds amounts, give "
                f"`types={ {column.name: 'integer'} }`."
            )
        spellings: dict[str, str] = {}
        for text in map(str, column.categories):
            normalised = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
            first = spellings.setdefault(normalised, text)
            if first != text:
                yield f"{name} has both {first!r} and {text!r}, which stay two categories."
                break
        if any(str(category).startswith("=") for category in column.categories):
            yield f"{name} has text that starts with =. For a spreadsheet, write .xlsx, not .csv."


def about_values(
    column: Column, values: np.ndarray, trained: np.ndarray, kept: np.ndarray
) -> Iterator[str]:
    """Yield notices about categories that only held-out rows have, and likely missing values.

    `kept` is a mask of the rows that are not left out as errors.
    """
    name, training_values = f"Column {column.name!r}", values[trained]
    if column.kind in NAMED and (unseen := int((values[kept] == UNSEEN).sum())):
        if (training_values[kept[trained]] == UNSEEN).any():
            yield f"{name} has a category that the earlier model held out, and cannot learn."
        else:
            yield (
                f"{name} has a category that occurs only in held-out rows ({unseen:,} in all), "
                "so samples lack it. `holdout=0` learns from every row."
            )
    if column.kind not in ORDERED:
        return
    distinct = np.unique(training_values[~np.isnan(training_values)])
    for value in lone_values(distinct):
        if isinstance(column.form, NumberForm):
            fate = [] if kept[values == value].any() else ["its rows are left out"]
            yield lone_value_notice(value, f"column {column.name!r}", *fate)
        else:
            text = column.texts(np.array([value]))[0]
            yield (
                f"The value {text} stands far outside all others in column {column.name!r}. "
                f'If it marks a gap, give `missing="{text}"`.'
            )
    if len(distinct) > MOST_CATEGORIES and CODE_NAME.search(str(column.name)):
        yield f"{name} has too many values to be categories: samples may hold codes that it lacks."


def about_people(owners: PersonColumns, people: People) -> Iterator[str]:
    """Yield a notice that names the people found in the table, and how to correct that."""
    if not owners.keys:
        return
    kept = f" Nothing that fewer than {people.fewest} people share is kept." * (people.fewest > 1)
    found = (
        f"{len(np.unique(ids)):,} by {join_names([*map(repr, key)])}"
        for key, ids in zip(owners.keys, people.ids, strict=True)
    )
    traits = f", each with one {join_names(owners.traits)}" if owners.traits else ""
    yield (
        f"The rows belong to people: {', and '.join(found)}{traits}.{kept} If that is wrong, name "
        'the column with `person`, or give `person="none"`.'
    )


def about_pooled(columns: list[Column], values: np.ndarray, fewest: int) -> Iterator[str]:
    """Name the columns whose rare categories were merged, and the share of rows that had one."""
    found = [
        f"{column.name!r} ({(cells == column.pooled).sum():,} of {len(cells):,} rows)"
        for column, cells in zip(columns, values.T, strict=True)
        if column.pooled != UNSEEN and column.zone_of is None
    ]
    if found:
        yield (
            f"Categories that fewer than {fewest} people share come back as (other), in "
            f"{join_names(found, 10)}. If the data is not about people, `pool=1` keeps them."
        )


def about_order(column: Column, values: np.ndarray) -> Iterator[str]:
    """Yield a hint about forecasting, if the column's dates make the rows a regular series."""
    if column.kind != "date":
        return
    times, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(times) < 20:
        return
    apart, moves = np.diff(times), np.sign(np.diff(values))
    regular = (abs(apart / np.median(apart) - 1) < 0.11).mean() > 0.6  # Months differ by a tenth.
    in_order = min((moves < 0).mean(), (moves > 0).mean()) < 0.05
    if regular and in_order and (counts == np.median(counts)).mean() > 0.8:
        several = ", and name the column that tells its series apart with `id`"
        yield (
            f"The rows look like a regular series in column {column.name!r}, and are learned one "
            f"by one, in no order. To forecast it, give `time={column.name!r}` and `horizon`"
            f"{several * bool(np.median(counts) > 1)}."
        )


def about_cells(column: Column, cells: Cells, values: np.ndarray) -> Iterator[str]:
    """Yield notices about what a column's cells lose in samples. `values` has one per row."""
    name = f"Column {column.name!r}"
    if column.cell not in KEPT_CELLS and not column.cell.startswith(("int", "float", "bool")):
        yield f"{name} holds {column.cell} objects, which do not come back as such."
    if cells.native in ("date", "duration"):
        stamps = pd.Index(cells.distinct)
        if (stamps.nanosecond if cells.native == "date" else stamps.nanoseconds).any():
            yield f"{name} has nanoseconds, which are dropped."
    if cells.native:
        return
    by_cell = np.full(len(cells.distinct) + 1, np.nan)
    by_cell[cells.codes] = values
    by_cell = by_cell[:-1]
    if column.dtype and (words := np.isnan(by_cell) & ~cells.declared).any():
        yield f"{cells.describe(words)}, is read as a gap, and comes back as a null."
    if column.kind == "number" and len(by_cell) <= MOST_CATEGORIES:
        twins = pd.Series(by_cell).duplicated(keep=False).to_numpy() & ~np.isnan(by_cell)
        if twins.sum() > 0.2 * len(by_cell) and cells.sheet.dialect:
            first, second, *_ = cells.texts[by_cell == by_cell[twins][0]]
            yield (
                f"{name} has both {first!r} and {second!r}, which are read as one number. If they "
                f"are codes, give `types={ {column.name: 'category'} }`."
            )


def lost_unit(column: Column, style: str, path: Path) -> str | None:
    """Return a notice if the output stores a column as bare numbers, without its unit."""
    form, as_text = column.form, style == "typed" and column.dtype
    if column.kind in ORDERED and isinstance(form, NumberForm) and form.annotated and not as_text:
        unit = (form.prefix + form.suffix).strip()
        return f"{path} holds column {column.name!r} as numbers, without {unit!r}. A CSV keeps it."
    return None
