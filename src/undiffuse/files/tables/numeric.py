"""Read delimited text that holds only numbers, as NumPy, pandas, R and spreadsheets save it.

Unlike a table, such a file may lack a header, and may have any number of columns.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.disk.damage import naming_damage
from undiffuse.files.tables import delimited
from undiffuse.files.tables.delimited import LINES_SEEN, Rows
from undiffuse.files.tables.endings import TEXTS, ending_of, is_table
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.sheet import (
    CHUNK,
    MARKERS,
    NUMBER,
    WHOLE,
    find_columns,
    refuse_axis,
    refuse_dashes,
    tidy,
)
from undiffuse.settings import Reading

# The mark in such a number may separate either decimals or thousands.
GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
Row = tuple[int, list[str]]


class Numbers(NamedTuple):
    """A table of numbers: its column names, if it has any, and its values, (rows, columns)."""

    names: list[str]
    values: np.ndarray


def _rows(path: Path, delimiter: str | None = None) -> tuple[Rows, str]:
    """Return the rows that are not empty, and their delimiter, which np.savetxt makes a space."""
    try:
        rows, dialect = delimited.read_rows(path, Reading(delimiter=delimiter))
    except InputError as error:  # The original message suggests settings that only tables have.
        cause, _, remedy = str(error).rpartition(": ")
        if "`" not in remedy:
            raise
        raise InputError(f"{cause}: save it as UTF-8 text with commas.") from error
    head = list(islice(rows, LINES_SEEN))
    last = next((row for _, row in reversed(head) if _width(row)), None)
    if last is None:
        raise InputError(f"{path} is empty.")
    if not delimiter and (inside := re.search(r"\d *([;\t|])", "".join(last))):
        return _rows(path, inside[1])  # Decimal commas were taken for the delimiter.
    # In a single column, pandas writes a missing value as "", which is not an empty line.
    gap = [""] if len(last) == 1 else None
    filled = (each for each in chain(head, rows) if _width(each[1]) or each[1] == gap)
    if len(last) == 1 and len(words := last[0].split()) > 1 and all(map(_is_value, words)):
        return ((line, ",".join(row).lstrip("# ").split()) for line, row in filled), " "
    return filled, dialect.delimiter


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(tidy(cell))) or tidy(cell).lower() in MARKERS


def _width(row: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(row) if tidy(cell)), default=0)


def _is_numeric_header(head: list[Row], path: Path) -> bool:
    """Return whether a first row of numbers is a header, like the 0,1,2 that pandas writes.

    A row that could be either a header or data is refused.
    """
    line, first = head[0][0], [*map(tidy, head[0][1][: _width(head[0][1])])]
    labels = first[1:] if first[1:] and not first[0] else first  # An index has no name.
    if not head[1:]:
        return False
    if not all(map(WHOLE.fullmatch, labels)):
        refuse_axis(labels, head[1][1], f"Line {line} of {path}")
        return False
    counts = [*map(int, labels)] == [*range(len(labels))]
    rising = len(labels) > 2 and (np.diff([*map(float, labels)]) > 0).all()
    alone = not any(all(WHOLE.fullmatch(tidy(cell)) for cell in row if cell) for _, row in head[1:])
    if counts and (labels != first or (alone and labels[1:])):
        return True
    if counts or (rising and alone):
        raise InputError(
            f"Line {line} of {path} may be a header or the first item: begin the file with a line "
            "of column names that are not numbers."
        )
    return False


def _header(head: list[Row], path: Path) -> tuple[int, list[str]]:
    """Return the number of rows before the values, and the column names if a row gives them."""
    width = max(_width(row) for _, row in head[len(head) // 2 :])
    start, names, previous = 0, list[str](), 0
    for line, row in head:
        own = [tidy(cell.lstrip("#")) for cell in row[: _width(row)]]
        spans = len(own) >= width
        # Any other text below the names, or beside a number, is reported as an invalid cell.
        if all(map(_is_value, row)):
            break
        if (names and line == previous + 1) or (spans and any(map(NUMBER.fullmatch, own))):
            break
        start, names, previous = start + 1, own if spans else [], line
    if start == len(head):
        raise InputError(f"{path} has no row of plain numbers.")
    line, first = head[start]
    refuse_dashes(first, f"Line {line} of {path}")
    if names or not all(map(_is_value, first)):
        return start, names
    if _is_numeric_header(head[start:], path):
        return start + 1, [*map(tidy, first[: _width(first)])]
    # One name above cells such as 1,5 may be that of a single column with decimal commas.
    paired = width == 2 and all(WHOLE.fullmatch(cell) for _, row in head[start:] for cell in row)
    if start and line == previous + 1 and (paired or _width(head[start - 1][1]) > 1):
        raise InputError(
            f"Line {previous} of {path} names fewer columns than the {width} that follow: name "
            "each, and use decimal points."
        )
    return start, []


def _cells(rows: list[Row], width: int, path: Path) -> list[list[str]]:
    for line, row in rows:
        if len(row) != width and (len(row) < width or _width(row) > width):
            raise InputError(f"Line {line} of {path} has {len(row)} cells, and needs {width}.")
    return [row[:width] for _, row in rows]


def _floats(rows: list[Row], width: int, mark: str, path: Path) -> np.ndarray:
    cells = _cells(rows, width, path)
    if mark == ".":
        with suppress(ValueError):  # This fast path reads nearly every file.
            return np.array(cells, float)

    def value(cell: str, line: int) -> float:
        if (text := tidy(cell)).lower() in MARKERS:
            return np.nan
        if not NUMBER.fullmatch(text) or (".,".replace(mark, "") in text):
            raise InputError(
                f"{text[:60]!r} on line {line} of {path} is not a plain number with {mark!r} as "
                "its decimal mark: correct it."
            )
        return float(text.replace(",", ".").replace("\u2212", "-"))

    pairs = zip(rows, cells, strict=True)
    return np.array([[value(cell, line) for cell in row] for (line, _), row in pairs])


def _decimal_mark(head: list[Row], delimiter: str, path: Path) -> str:
    """Return "," if the cells have commas, and else ".".

    If every mark could also separate thousands, the file is refused.
    """
    cells = [(line, tidy(cell)) for line, row in head for cell in row]
    marked = [(n, text) for n, text in cells if NUMBER.fullmatch(text) and {*text} & {*".,"}]
    mark = "," if any("," in text for _, text in marked) else "."
    proofs = [text for _, text in marked if not GROUPED.fullmatch(text)]
    if marked and not proofs and (mark == "," or delimiter == ";"):
        line, text = marked[0]
        raise InputError(
            f"{text!r} on line {line} of {path} can be read in two ways: save the file with commas "
            "between its cells, decimal points and no thousands marks."
        )
    return "." if proofs and "." in proofs[0] else mark


def _chunks(rows: Rows, width: int) -> Iterator[list[Row]]:
    while chunk := list(islice(rows, 1 + CHUNK // width)):
        yield chunk


def read_numbers(path: Path) -> Numbers:
    """Read a file of numbers as float64, or as integers if all are and some would lose digits.

    Titles, empty rows and a first column without a name, which is a DataFrame's index, are skipped.
    """
    rows, delimiter = _rows(path)
    head = list(islice(rows, LINES_SEEN))
    start, names = _header(head, path)
    width = len(names) or max(1, *(_width(row) for _, row in head[start:]))
    mark = _decimal_mark(head[start:], delimiter, path)
    chunks = _chunks(chain(head[start:], rows), width)
    values = np.concatenate([_floats(chunk, width, mark, path) for chunk in chunks])
    if (np.abs(values) >= 2**53).any():
        with suppress(ValueError, OverflowError):
            cells = _cells(list(islice(_rows(path)[0], start, None)), width, path)
            exact = [[*map(int, row)] for row in cells]
            values = np.array(exact, np.int64 if values.min() < 0 else np.uint64)
    indexed = int(bool(names[1:]) and not names[0])
    return Numbers(names[indexed:], values[:, indexed:])


def _read_named(source: Any) -> Numbers | None:
    """Read a table, or one row as a pandas Series or a dict. Any other source gives None.

    A DataArray counts as a table if text labels its last axis.
    """
    if isinstance(source, dict):
        source = pd.Series(source)
    elif hasattr(source, "to_pandas") and getattr(source, "ndim", 0) in (1, 2):
        labels = source.get_index(source.dims[-1])
        source = source.to_pandas() if labels.inferred_type == "string" else source
    if isinstance(source, pd.Series) and source.index.inferred_type == "string":
        source = source.to_frame().T.infer_objects()
    if not is_table(source):
        return None
    if not isinstance(source, pd.DataFrame):
        path = Path(source)
        if ending_of(path) in TEXTS and path.is_file():
            with naming_damage(path):
                return read_numbers(path)
        sheet = read_sheet(path, Reading())
        source = sheet.cells.iloc[:, sheet.levels :].replace("", np.nan).infer_objects()
    return Numbers([*map(tidy, source.columns)], source.to_numpy())


def _are_positions(names: list[str]) -> bool:
    return names == [*map(str, range(len(names)))]


def column_names(source: Any) -> list[str]:
    """Return the names of a table's columns.

    An array has none, nor has a table that only numbers them.
    """
    found = _read_named(source)
    return [] if found is None or _are_positions(found.names) else found.names


def by_name(source: Any, names: Sequence[str], what: str) -> Any:
    """Select the columns `names` of a table, in that order. A source without names is unchanged.

    Args:
        what: The name that a message gives to a source that is not a file.
    """
    if (found := _read_named(source)) is None or _are_positions(found.names):
        return source
    places = find_columns(
        names, found.names, str(source) if isinstance(source, str | Path) else what
    )
    return pd.DataFrame(found.values[:, places], columns=list(names))
