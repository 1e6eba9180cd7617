"""Convert a DataFrame's index to its first columns, and back."""

import pandas as pd

from undiffuse.files.tables.sheet import Sheet, tidy

UNNAMED = "level_{}"  # The name that pandas gives to a level without one.


def sheet_of_frame(frame: pd.DataFrame, origin: str) -> Sheet:
    """Convert a DataFrame to a `Sheet`.

    A named index or a MultiIndex becomes data. Any other index only labels the rows.
    """
    index = frame.index
    if index.names == [None]:
        notice = (
            f"The index of {origin} has no name, and is not learned. To keep it, name it with "
            "rename_axis."
        )
        return Sheet(frame, origin, notices=() if is_row_numbers(index) else (notice,))
    names = [UNNAMED.format(i) if name is None else name for i, name in enumerate(index.names)]
    if shared := {*map(tidy, names)} & {*map(tidy, frame.columns)}:
        notice = f"{origin} has {min(shared)!r} as a column too, so its index is not learned."
        return Sheet(frame, origin, notices=(notice,))
    return Sheet(frame.rename_axis(names).reset_index(), origin, levels=len(names))


def with_index(table: pd.DataFrame, levels: int) -> pd.DataFrame:
    """Turn the first `levels` columns of a table into its index."""
    if not levels:
        return table
    names = list(table.columns[:levels])
    kept = [None if name == UNNAMED.format(i) else name for i, name in enumerate(names)]
    indexed = table.set_index(names).rename_axis(kept)
    return indexed.set_axis(pd.Index(indexed.columns.tolist()), axis=1)


def is_row_numbers(index: pd.Index) -> bool:
    """Return whether an index holds nothing but the rows' numbers."""
    return index.names == [None] and index.dtype.kind in "iu"


def without_index(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table's index into its first columns, unless the index adds nothing."""
    if is_row_numbers(table.index) or {*table.index.names} <= {*table.columns}:
        return table
    return table.reset_index(allow_duplicates=True)
