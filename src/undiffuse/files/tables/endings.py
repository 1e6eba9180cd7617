"""Tell a table from other data, without importing pandas."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TEXTS = (".csv", ".tsv", ".txt")
ENDINGS = (*TEXTS, ".parquet", ".xlsx")
UNNAMED = "x{}"  # The names of columns that have none of their own.
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")  # Endings that may follow those of TEXTS.


def _files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files lazily, except hidden ones and markers such as _SUCCESS."""
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        yield from (Path(place, name) for name in names if not name.startswith((".", "_")))


def _is_parquet(path: Path) -> bool:
    """Recognise a Parquet file by its first bytes, since Hive gives its parts no file ending."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def ending_of(path: Path) -> str:
    """Return the ending that names a table's format, in lower case: ".csv" for a.CSV.gz.

    A folder of nothing but Parquet files is one partitioned table. Any other folder gives "".
    """
    ending, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    if os.path.isdir(path):
        signs = map(_is_parquet, _files(path))
        partitioned = ending == ".parquet" or (next(signs, False) and all(signs))
        return ".parquet" if partitioned else ""
    return inner if ending in COMPRESSIONS and inner in TEXTS else ending


def is_table(source: Any) -> bool:
    """Return whether `source` is a DataFrame, or names a table's file or folder."""
    if isinstance(source, str | os.PathLike):
        return ending_of(Path(source)) in ENDINGS
    return hasattr(source, "columns") and hasattr(source, "iloc")
