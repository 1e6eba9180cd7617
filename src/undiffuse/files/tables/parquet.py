"""Read and write Parquet files, and read folders that hold one partitioned table."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from pandas.api.types import infer_dtype

from undiffuse.errors import optional
from undiffuse.files.disk.output import note_unread
from undiffuse.files.tables.indexes import is_row_numbers, sheet_of_frame, with_index
from undiffuse.files.tables.sheet import Sheet, check_header


def read(path: Path) -> Sheet:
    """Read a Parquet file, or a folder of partitions."""
    library = optional("pyarrow.parquet", "tables")
    schema = library.ParquetDataset(path).schema if path.is_dir() else library.read_schema(path)
    check_header(schema.names, str(path))
    table = pd.read_parquet(path)
    for name in table.select_dtypes("category") if path.is_dir() else ():
        if table[name].cat.categories.dtype.kind == "i":  # A partition, as year=2024 is.
            table[name] = table[name].to_numpy()
    for name in table.select_dtypes("float64"):
        # With a null, pandas reads integers as floats, and long ones would lose digits.
        stored = str(schema.field(name).type) if name in schema.names else ""
        if stored.endswith("int64") and table[name].abs().max() >= 2**53:
            exact = pd.read_parquet(path, columns=[name], dtype_backend="numpy_nullable")
            table[name] = exact[name].array
    if is_row_numbers(table.index) and not table.index.equals(pd.RangeIndex(len(table))):
        note_unread(path, ["an index without a name"])
    return sheet_of_frame(table, str(path))


def _storable(cells: pd.Series, path: Path) -> pd.Series:
    """Convert a column to what Parquet can store, with a warning if it becomes text.

    A stored column is dense and has one type, and its categories are not intervals or periods.
    """
    if isinstance(cells.dtype, pd.SparseDtype):
        return cells.sparse.to_dense()
    levels = getattr(cells.dtype, "categories", None)
    untyped = levels is not None or cells.dtype == object
    if isinstance(levels, pd.IntervalIndex | pd.PeriodIndex):
        changed = cells.cat.rename_categories(str)
    elif cells.dtype.kind == "c" or (untyped and "mixed" in infer_dtype(cells.astype(object))):
        changed = cells.astype(object).map(str, na_action="ignore")
    else:
        return cells
    warnings.warn(f"{path.name} holds column {cells.name!r} as text.", stacklevel=2)
    return changed


def write(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Write batches of rows as one Parquet file."""
    optional("pyarrow", "tables")
    table = pd.concat(frames)
    sheet = sheet_of_frame(table, str(path))
    cells = sheet.cells.rename(columns=str)
    for name in cells:
        cells[name] = _storable(cells[name], path).array
    with_index(cells, sheet.levels).to_parquet(path, index=not is_row_numbers(table.index))
