"""Parse the values that a user types in a rule or a condition, as the column's cells are parsed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import Column
from undiffuse.files.tables.sheet import Sheet
from undiffuse.settings import Reading


def literal_cells(column: Column, cells: Sequence[Any]) -> Cells:
    """Wrap typed values as the cells of `column`."""
    sheet = Sheet(pd.DataFrame({column.name: list(cells)}), "the value")
    return Cells(sheet, 0, Reading(missing=column.missing), column.form)


def read_literals(column: Column, cells: Sequence[Any], origin: str, hint: str = "") -> np.ndarray:
    """Parse typed values for `column`. An error message names `origin`, and ends with `hint`."""
    try:
        return column.read(literal_cells(column, cells))[0]
    except InputError as error:  # The original message suggests remedies for files.
        usual = {"date": 981_158_400.0, "duration": 5400.0}.get(column.kind, 12.0)
        example = column.texts(np.array([usual + column.phase]))[0]
        raise InputError(
            f"{origin} cannot be read: write a value as in {example}{hint}."
        ) from error
