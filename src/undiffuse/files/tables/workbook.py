"""Read and write Excel workbooks. No formula is evaluated, and no text becomes a formula."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from undiffuse.errors import InputError, optional
from undiffuse.files.disk.inventory import used_sheets
from undiffuse.files.disk.output import note_unread
from undiffuse.files.limits import refuse_archive
from undiffuse.files.tables.delimited import Rows

MOST_ROWS = 2**20 - 1
MOST_CHARACTERS, MOST_DIGITS = 2**15 - 1, 15  # The limits of one cell.
# XML forbids these characters.
ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
NUMPY_NUMBER = np.bool_ | np.integer | np.floating
# What a workbook may hold besides values, by the start of the names of its archive's members.
EXTRAS = {
    "xl/comments": "comments",
    "xl/threadedComments": "comments",
    "xl/charts": "charts",
    "xl/media": "pictures",
    "xl/drawings/drawing": "drawings",
    "xl/pivotTables": "pivot tables",
    "xl/embeddings": "embedded files",
}


def _value(cell: Any) -> Any:
    """Return a cell's value. An integer that is shown with leading zeros becomes that text."""
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value


def _has_wide_rows(sheet: Any, columns: int) -> bool:
    """Return whether two of a sheet's first rows have at least `columns` values."""
    rows = sheet.iter_rows(max_row=100, values_only=True)
    return sum(len(row) - row.count(None) >= columns for row in rows) > 1


def _other_contents(path: Path) -> Iterator[str]:
    """Name what a workbook holds that a copy of its values would lack, other than styles."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            yield from (what for start, what in EXTRAS.items() if name.startswith(start))
            if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                tags = set(re.findall(rb"<(?:\w+:)?(f|hyperlink)[ >]", archive.read(name)))
                yield from ("formulas" if tag == b"f" else "links" for tag in tags)


def read_rows(path: Path, name: str | None) -> Rows:
    """Read the sheet `name`, or the only one with a table. A formula gives its saved value."""
    openpyxl = optional("openpyxl", "tables")
    refuse_archive(path)
    note_unread(path, _other_contents(path))
    with path.open("rb") as first, path.open("rb") as second:
        values = openpyxl.load_workbook(first, read_only=True, data_only=True)
        formulas = openpyxl.load_workbook(second, read_only=True)
        for sheet in (*values, *formulas):
            sheet.reset_dimensions()
        visible = [sheet for sheet in values if sheet.sheet_state == "visible"]
        tables = [
            sheet.title for sheet in visible if _has_wide_rows(sheet, 2)
        ]  # Notes have one column.
        tables = tables or [sheet.title for sheet in visible if _has_wide_rows(sheet, 1)]
        if name not in values.sheetnames and (name or len(tables) > 1):
            raise InputError(f"Choose a sheet of {path} with `key`: it has {values.sheetnames}.")
        name = name or (tables or values.sheetnames)[0]
        for line, (row, source) in enumerate(zip(values[name], formulas[name], strict=True), 1):
            for cell, written in zip(row, source, strict=True):
                if written.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise InputError(
                        f"The formula in {written.coordinate} of {path} has no saved value: open "
                        "the file in a spreadsheet, and save it."
                    )
            yield line, [_value(cell) for cell in row]


def _storable(value: Any) -> tuple[Any, str]:
    """Convert a value to what a cell can hold, or to None if it is missing.

    The second result describes what the conversion lost, if anything.
    """
    if isinstance(value, str):
        text = ILLEGAL.sub("\ufffd", re.sub("\r\n?", "\n", value))
        if len(text) > MOST_CHARACTERS:
            return text[:MOST_CHARACTERS], f"text is cut at {MOST_CHARACTERS:,} characters"
        return text or None, "" if text == value else "control characters are replaced"
    if not is_scalar(value):
        return _storable(str(value))
    if pd.isna(value):
        return None, ""
    if isinstance(value, float) and math.isinf(value):
        return str(value), "infinity is written as text"
    if isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) > MOST_DIGITS:
        return str(value), ""
    if getattr(value, "tzinfo", None) or (isinstance(value, date) and value.year < 1900):
        return value.isoformat(), ""
    if isinstance(value, int | float | Decimal | date | time | timedelta):
        return value, ""
    return _storable(str(value))


def _sheet_name(replaced: Path) -> str:
    """Return the name of the used sheet of a workbook that is to be replaced, if any."""
    return next(iter(used_sheets(replaced)), "Sheet1") if zipfile.is_zipfile(replaced) else "Sheet1"


def write(path: Path, frames: Iterable[pd.DataFrame], replaced: Path) -> None:
    """Write one sheet. It takes the name of the sheet in the workbook `replaced`, if that exists.

    Long integers, time zones and dates before 1900, which Excel lacks, are kept as text.
    """
    openpyxl = optional("openpyxl", "tables")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(_sheet_name(replaced))
    changes: dict[tuple[Any, str], None] = {}

    def cell(name: Any, value: Any) -> Any:
        stored, change = _storable(value.item() if isinstance(value, NUMPY_NUMBER) else value)
        if change:
            changes[name, change] = None
        if not isinstance(stored, str):
            return stored
        text = openpyxl.cell.WriteOnlyCell(sheet, stored)
        text.data_type = "s"
        return text

    for number, frame in enumerate(frames):
        names = frame.columns.tolist()
        if not number:
            sheet.append([*map(cell, names, names)])
        for row in frame.astype(object).to_numpy():
            sheet.append([*map(cell, names, row)])
    book.save(path)
    for name, change in changes:
        warnings.warn(
            f"In column {name!r} of {path.name}, {change}: .csv and .parquet would keep it.",
            stacklevel=2,
        )
