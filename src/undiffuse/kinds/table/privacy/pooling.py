"""Merge each column's rare categories into one, so that neither samples nor the model hold them."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.columns import dtypes
from undiffuse.files.columns.cells import Cells, cell_text
from undiffuse.files.columns.column import NAMED, ORDERED, UNSEEN, Column
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.intervals import rounded_edges
from undiffuse.files.columns.schema import zone_cells
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.privacy.people import People, PersonColumns

OTHER = "(other)"


def refuse_too_few(people: People, owners: PersonColumns, origin: str) -> None:
    """Refuse a table of so few people that no value of theirs could be kept."""
    if people.count < people.fewest:
        what = f"people in {owners.keys[0][0]!r}" if owners.keys else "rows"
        raise InputError(
            f"{origin} has {people.count} {what} to train on, and a model keeps only what "
            f"{people.fewest} people share. If the data is not about people, give "
            '`person="none"` and `pool=1`.'
        )


def sparse_columns(
    table: list[Cells], types: Mapping[str, str], trained: np.ndarray, people: People
) -> dict[str, str]:
    """Find the numeric and date columns that too few people have any value in.

    The result is an override of `types` that makes them categories, so that they are pooled.
    """
    ordered = (cells for cells in table if types[tidy(cells.name)] in ORDERED)
    having = {
        c.name: people.count_sharing(c.value_codes()[trained].clip(max=0), 1)[0] for c in ordered
    }
    return {tidy(name): "category" for name, count in having.items() if 0 < count < people.fewest}


def pool_categories(
    columns: list[Column], table: list[Cells], trained: np.ndarray, people: People
) -> list[Column]:
    """Merge each column's categories that too few of the `people` in the `trained` rows share."""
    named, result = {tidy(cells.name): cells for cells in table}, list[Column]()
    for column in columns:
        words = column.kind in ("category", "constant") and not _is_impersonal(column)
        if words and people.fewest > 1:
            cells = named[column.zone_of or tidy(column.name)]
            cells = cells if column.zone_of is None else zone_cells(cells, column.name)
            codes = np.nan_to_num(column.read(cells)[0][trained], nan=-1).astype(int)
            counts = people.count_sharing(codes, len(column.categories))
            merge = _with_other if column.zone_of is None else _with_usual_zone
            column = merge(column, counts, people.fewest)
        binned = column.dtype in dtypes.CATEGORICAL and column.level_dtype.startswith("interval")
        if binned and column.kind in NAMED and people.fewest > 1:
            column = column.with_edges(rounded_edges(column.levels))
        if column.zone_of is not None and column.pooled != UNSEEN:
            # The date column comes just before its zones, and names a zone too.
            dates = result.pop()
            assert isinstance(dates.form, DateForm)
            form = replace(dates.form, zone=column.categories[int(column.pooled)])
            result.append(replace(dates, form=form))
        result.append(column)
    return result


def _is_impersonal(column: Column) -> bool:
    """Return whether a column holds bins or flags, which are not pooled."""
    flags = all(isinstance(each, bool) for each in column.categories)
    return flags or column.level_dtype.startswith("interval")


def _with_usual_zone(column: Column, counts: np.ndarray, fewest: int) -> Column:
    """Let the commonest time zone stand for the rare ones."""
    kept = (counts >= fewest) | (np.arange(len(counts)) == counts.argmax())
    zones = [*compress(column.categories, kept)]
    return (
        column
        if kept.all()
        else replace(column, categories=zones, pooled=float(counts[kept].argmax()))
    )


def _with_other(column: Column, counts: np.ndarray, fewest: int) -> Column:
    """Let `OTHER` stand for the categories whose `counts` are below `fewest`."""
    common = [*compress(column.categories, counts >= fewest)]
    shown = {*map(cell_text, common)}
    if len(common) == len(column.categories):
        # A Categorical's further levels may be those of held-out rows.
        return replace(column, levels=[each for each in column.levels if cell_text(each) in shown])
    # A column with text in it can hold no other type.
    if not all(isinstance(each, str) for each in common):
        kept = column.dtype if column.dtype in dtypes.CATEGORICAL else None
        column, common = replace(column, dtype=kept, cell=""), [*map(cell_text, common)]
    categories = [*common, *[OTHER] * (OTHER not in shown)]
    dtype = column.dtype if column.dtype in (*dtypes.CATEGORICAL, "object", None) else "str"
    return replace(
        column,
        kind="category" if len(categories) > 1 else "constant",
        dtype=column.dtype if "str" in (column.dtype or "") else dtype,
        categories=categories,
        levels=[],
        level_dtype="",
        pooled=float(categories.index(OTHER)),
    )
