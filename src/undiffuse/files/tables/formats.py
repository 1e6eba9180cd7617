"""Read and write tables in the format that the ending of a file's name selects."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.disk.output import note_unread, staged
from undiffuse.files.tables import delimited, parquet, workbook
from undiffuse.files.tables.delimited import Dialect
from undiffuse.files.tables.endings import ENDINGS, ending_of, is_table
from undiffuse.files.tables.indexes import sheet_of_frame, without_index
from undiffuse.files.tables.sheet import Sheet, sheet_of_rows
from undiffuse.settings import Reading


@dataclass(frozen=True)
class Format:
    """A file format for tables.

    Attributes:
        style: What the cells hold: "text", a workbook's "cells", or "typed" columns. Only typed
            columns can hold an index.
        read: A function that reads a file into a `Sheet`.
        write: A function of a scratch path, batches of rows, their dialect, and the final path.
        most_rows: The most rows that a file can hold, if there is a limit.
    """

    style: str
    read: Callable[[Path, Reading], Sheet]
    write: Callable[[Path, Iterable[pd.DataFrame], Dialect, Path], None]
    most_rows: int | None = None


def _read_text(path: Path, reading: Reading) -> Sheet:
    rows, dialect = delimited.read_rows(path, reading)
    return sheet_of_rows(rows, str(path), reading.header, dialect)


def _read_workbook(path: Path, reading: Reading) -> Sheet:
    return sheet_of_rows(workbook.read_rows(path, reading.key), str(path), reading.header, None)


_TEXT = Format(
    "text", _read_text, lambda path, frames, dialect, _: delimited.write(path, frames, dialect)
)
FORMATS = {
    ".csv": _TEXT,
    ".tsv": _TEXT,
    ".txt": _TEXT,
    ".parquet": Format(
        "typed",
        lambda path, reading: parquet.read(path),
        lambda path, frames, dialect, _: parquet.write(path, frames),
    ),
    ".xlsx": Format(
        "cells",
        _read_workbook,
        lambda path, frames, _, target: workbook.write(path, frames, target),
        workbook.MOST_ROWS,
    ),
}


def read_sheet(source: Any, reading: Reading) -> Sheet:
    """Read a DataFrame or a file, without its titles and empty rows."""
    if isinstance(source, Sheet):
        return source
    if isinstance(source, pd.DataFrame):
        if source.columns.nlevels > 1:
            raise InputError("The DataFrame has several levels of column names: flatten them.")
        return sheet_of_frame(source, "the DataFrame")
    if not isinstance(source, str | os.PathLike) or not is_table(source):
        raise InputError(f"A table is needed here: a DataFrame, or a file in {', '.join(ENDINGS)}.")
    path = Path(source)
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    with naming_damage(path):
        sheet = FORMATS[ending_of(path)].read(path, reading)
    note_unread(path, (f"the title {title[:60]!r}" for title in sheet.titles))
    return sheet


def output_format(path: Path, rows: int = 0) -> Format:
    """Return the format that the path's ending names, if it can hold that many rows."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a table is written as one file: name another.")
    chosen = FORMATS.get(ending_of(path))
    if chosen is None:
        raise InputError(f"This model writes tables: end {path} in {', '.join(FORMATS)}.")
    if chosen.most_rows and rows > chosen.most_rows:
        raise InputError(f"{path} can hold {chosen.most_rows:,} rows: write .csv or .parquet.")
    return chosen


def _untyped(table: pd.DataFrame) -> pd.DataFrame:
    """Turn the index into columns, and each period into its first moment."""
    table = without_index(table).copy(deep=False)
    for place, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.PeriodDtype):
            table.isetitem(place, table.iloc[:, place].dt.to_timestamp())
    return table


def write(path: Path, frames: Iterable[pd.DataFrame], dialect: Dialect | None = None) -> None:
    """Write batches of rows, which are in the style of the path's format."""
    chosen = output_format(path)
    if chosen.style != "typed":
        frames = map(_untyped, frames)
    with staged(path) as scratch:
        chosen.write(scratch, frames, dialect or Dialect(), path)
