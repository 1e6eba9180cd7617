"""Values that the user types, in a rule or a condition, read as a column's own cells are."""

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
    sheet = Sheet(pd.DataFrame({column.name: list(cells)}), "the value")
    return Cells(sheet, 0, Reading(missing=column.missing), column.form)


def read_literals(column: Column, cells: Sequence[Any], origin: str, hint: str = "") -> np.ndarray:
    """Their values. `origin` is what a message says that they are part of."""
    try:
        return column.read(literal_cells(column, cells))[0]
    except InputError as error:  # Its remedies are for files.
        usual = {"date": 981_158_400.0, "duration": 5400.0}.get(column.kind, 12.0)
        example = column.texts(np.array([usual + column.phase]))[0]
        raise InputError(
            f"{origin} cannot be read: spell a value as in {example}{hint}."
        ) from error
