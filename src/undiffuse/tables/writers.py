"""Writing tables, a batch of rows at a time."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from pandas.api.types import infer_dtype

from undiffuse.data.sources import TABLES
from undiffuse.data.writers import refuse_existing, staged
from undiffuse.errors import InputError, optional
from undiffuse.tables import workbook
from undiffuse.tables.delimited import Dialect


def style(path: Path, rows: int = 0) -> str:
    """What the file holds: "text", a workbook's "cells", or "typed" columns."""
    if (ending := path.suffix.lower()) not in TABLES:
        raise InputError(f"This model writes tables: end {path} in {', '.join(TABLES)}.")
    if ending == ".xlsx" and rows > workbook.MOST_ROWS:
        raise InputError(f"A workbook holds {workbook.MOST_ROWS:,} rows: write .csv or .parquet.")
    return {".xlsx": "cells", ".parquet": "typed"}.get(ending, "text")


def _parquet(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    optional("pyarrow", "tables")
    table = pd.concat(frames).rename(columns=str)
    for name in table.select_dtypes([object, "category"], exclude="str"):
        cells = table[name].astype(object)
        if infer_dtype(cells).startswith(("mixed", "interval")):  # A column has one type.
            table[name] = cells.map(str, na_action="ignore")
    table.to_parquet(path, index=False)


def _text(path: Path, frames: Iterable[pd.DataFrame], dialect: Dialect) -> None:
    delimiter = "\t" if path.suffix.lower() == ".tsv" else dialect.delimiter
    try:
        with path.open("w", encoding=dialect.encoding, newline="") as file:
            for number, frame in enumerate(frames):
                frame.to_csv(
                    file,
                    sep=delimiter,
                    header=not number,
                    index=False,
                    lineterminator=dialect.newline,
                )
    except UnicodeError as error:
        raise InputError(f"{dialect.encoding} cannot hold the result: write .xlsx.") from error


def write(
    path: Path, frames: Iterable[pd.DataFrame], force: bool, dialect: Dialect | None = None
) -> None:
    """`frames` are in the path's `style`."""
    refuse_existing(path, force)
    with staged(path) as scratch:
        if style(path) == "text":
            _text(scratch, frames, dialect or Dialect())
        else:
            (workbook.write if style(path) == "cells" else _parquet)(scratch, frames)
