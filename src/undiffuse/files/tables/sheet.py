"""Hold a table's cells as the user wrote them, and find the header among a file's rows."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.tables.delimited import LINES_SEEN, Dialect, Rows
from undiffuse.files.tables.endings import UNNAMED

MOST_COLUMNS = 500
CHUNK = 2**19  # The number of cells that are held as Python objects at one time.
# Common spellings of a missing value, in lower case.
MARKERS = {"", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"}
MARKERS |= {"-", "--", ".", "\u2013", "\u2014"}
NUMBER = re.compile(r"[-+\u2212]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf|infinity)", re.I)
WHOLE = re.compile(r"[-+]?\d+")
VALUE = re.compile(r"[-+]?[\d.,]*\d([eE][-+]\d+)?|\d+[-/.]\d+[-/.]\d+")  # A number or a date.
FEWEST_IN_AN_AXIS = 7  # Seven random numbers are in rising order once in 5,040 times.


def tidy(cell: Any) -> str:
    """Return a cell's text, without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", str(cell)).strip().strip("\ufeff\u200b")


@dataclass(frozen=True)
class Sheet:
    """The cells of a table, under its header.

    Attributes:
        cells: The cells, not yet parsed.
        origin: The name of the table in messages.
        lines: Each row's line number in a text file or a workbook. It is None for a DataFrame or
            a Parquet file, whose columns have dtypes.
        dialect: The conventions of a text file.
        levels: The number of leading columns that were a DataFrame's index.
        notices: Messages about what reading left out.
        titles: The text of the rows above the header.
    """

    cells: pd.DataFrame
    origin: str
    lines: np.ndarray | None = None
    dialect: Dialect | None = None
    levels: int = 0
    notices: tuple[str, ...] = ()
    titles: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_header([*map(tidy, self.cells.columns)], self.origin)
        if not len(self.cells):
            raise InputError(f"{self.origin} has a header, and no rows.")

    def __len__(self) -> int:
        return len(self.cells)

    def place(self, row: int) -> str:
        """Name a row for a message, as in "line 7 of data.csv"."""
        where = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{where} of {self.origin}"

    def places(self, rows: Sequence[int]) -> str:
        """Name several rows for a message, as in "lines 7, 9 of data.csv"."""
        numbers = ", ".join(str(row if self.lines is None else self.lines[row]) for row in rows)
        word = "row" if self.lines is None else "line"
        return f"{word}{'s' * (len(rows) > 1)} {numbers} of {self.origin}"


def check_header(names: list[str], origin: str, remedy: str = "") -> None:
    """Refuse too many columns, or two of one name. `remedy` is added to the advice to rename."""
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{origin} has {len(names):,} columns, and the limit is {MOST_COLUMNS}.")
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{origin} has {count} columns named {name!r}: rename them{remedy}.")


def find_columns(wanted: Sequence[str], names: list[str], origin: str) -> list[int]:
    """Find each of a model's columns among a table's `names`: exactly, or else in any case."""
    places = []
    for name in wanted:
        found = [i for i, each in enumerate(names) if each == name] or [
            i for i, each in enumerate(names) if each.lower() == name.lower() and each not in wanted
        ]
        if found[1:]:
            raise InputError(f"{origin} has {len(found)} columns named {name!r}: rename them.")
        if not found:
            raise InputError(
                f"{origin} lacks the column {name!r}, which the model needs: it has "
                f"{', '.join(map(repr, names[:12]))}{' and more' * (len(names) > 12)}."
            )
        places += found
    return places


def refuse_dashes(row: list, where: str) -> None:
    """Refuse a first row of only dashes, which underlines the header or stands for no units."""
    if all(re.fullmatch("[-=]+", tidy(cell)) for cell in row):
        raise InputError(f"{where} holds only dashes, and may not be data: remove that line.")


def _rises(row: list) -> bool:
    cells = [tidy(cell).replace(",", ".").replace("\u2212", "-") for cell in row]
    return all(map(NUMBER.fullmatch, cells)) and bool((np.diff([*map(float, cells)]) > 0).all())


def refuse_axis(first: list, second: list, where: str) -> None:
    """Refuse a first row of rising numbers, like a header of wavelengths, unless the next rises."""
    if len(first) >= FEWEST_IN_AN_AXIS and _rises(first) and not _rises(second):
        raise InputError(
            f"{where} may be a header or the first item: begin the file with a line of column "
            "names that are not numbers."
        )


def _lacks_header(head: list[tuple[int, list]], origin: str) -> bool:
    """Return whether a table is only numbers from its first row on, as np.savetxt writes it.

    A first row with a whole number may number the columns, so it is left in doubt.
    """
    cells = (tidy(cell) for _, row in head for cell in row)
    if not all(NUMBER.fullmatch(cell) or cell.lower() in MARKERS for cell in cells):
        return False
    line, first = head[0]
    numbers = [*filter(NUMBER.fullmatch, map(tidy, first))]
    if not numbers or any(map(WHOLE.fullmatch, numbers)):
        return False
    for _, second in head[1:2]:
        refuse_axis(first, second, f"Line {line} of {origin}")
    return True


def _filled(row: list) -> list[int]:
    return [place for place, cell in enumerate(row) if cell != "" and tidy(cell)]


def _header(head: list[tuple[int, list]], origin: str, line: int | None) -> int:
    """Return the position in `head` of the header: the first row that names the columns in use.

    A title fills fewer cells.
    """
    if line:
        if line not in (lines := [number for number, _ in head]):
            raise InputError(f"`header={line}` is an empty line of {origin}, or lies past its end.")
        return lines.index(line)
    filled = [_filled(row) for _, row in head]
    counts = Counter(map(len, filled))
    usual = max(count for count in counts if counts[count] > 1 or len(counts) == len(head))
    # An index at the left may have no name.
    place = next(
        i for i, used in enumerate(filled) if len({0, *used}) >= usual or len(used) > 2 + usual // 2
    )
    if (
        usual == 1
        and len(head) > 3
        and head[1][0] > head[0][0] + 1
        and head[2][0] == head[1][0] + 1
    ):
        place = 1  # Over a single column, only an empty line sets a title apart.
    number, names = head[place][0], [*map(tidy, head[place][1])]
    numbers = [name for name in names if VALUE.fullmatch(name)]
    counted = (
        numbers == sorted(set(numbers), key=lambda name: (len(name), name)) and len(numbers) > 1
    )
    if numbers and not (counted and all(n.replace("-", "").isdigit() for n in numbers)):
        raise InputError(
            f"Line {number} of {origin} holds the value {numbers[0]}, and may not be a header: add "
            "a line of column names, or give the header's line as `header`."
        )
    return place


def _frame(rows: list[list], dtype: type) -> pd.DataFrame:
    """Build a DataFrame in which equal cells share one object, to save memory."""
    columns = (pd.factorize(np.array(cells, object)) for cells in zip(*rows, strict=True))
    arrays = (pd.Series(values, dtype=dtype).take(codes).array for codes, values in columns)
    return pd.DataFrame(dict(enumerate(arrays)))


def sheet_of_rows(rows: Rows, origin: str, line: int | None, dialect: Dialect | None) -> Sheet:
    """Build a `Sheet` from a file's rows, without titles and empty rows.

    `line` is the header's line number, if the user gave it.
    """
    # The first cell settles it for nearly every row, and costs far less than all of them.
    rows = ((number, row) for number, row in rows if _filled(row[:1]) or _filled(row))
    if not (head := list(islice(rows, LINES_SEEN + (line or 0)))):
        raise InputError(f"{origin} is empty.")
    notices: tuple[str, ...] = ()
    if not line and _lacks_header(head, origin):
        width = max(len(row) for _, row in head)
        head.insert(0, (head[0][0], [*map(UNNAMED.format, range(width))]))
        notices = (f"{origin} has no header, so its columns are called x0, x1 and so on.",)
    place = _header(head, origin, line)
    header = head[place][1]
    width = _filled(header)[-1] + 1
    remedy = ", or if that line is not the header, name the one that is with `header`"
    check_header([name for name in map(tidy, header) if name], origin, remedy)
    body = ((number, row) for number, row in chain(head[place + 1 :], rows) if row != header)
    for number, row in head[place + 1 : place + 2] if width > 1 else ():
        refuse_dashes(row, f"Line {number} of {origin}")
    frames, lines = [], []
    while chunk := list(islice(body, CHUNK // width)):
        for number, row in (each for each in chunk if len(each[1]) != width):
            if _filled(row)[-1] >= width or (dialect and len(row) < width):
                raise InputError(
                    f"Line {number} of {origin} has {len(row)} cells, and the header on line "
                    f"{head[place][0]} has {width}: correct it, or give `header` or `delimiter`."
                )
            row[:] = (row + [""] * width)[:width]
        lines.append(np.array([number for number, _ in chunk]))
        frames.append(_frame([row for _, row in chunk], str if dialect else object))
    if not frames:
        raise InputError(f"{origin} has a header, and no rows.")
    cells, names = pd.concat(frames, ignore_index=True), [*map(tidy, header[:width])]
    used = [i for i, name in enumerate(names) if name or _filled([*cells[i].unique()])]
    cells = cells[used].set_axis([names[i] for i in used], axis=1)
    titles = tuple(tidy(row[_filled(row)[0]]) for _, row in head[:place])
    return Sheet(cells, origin, np.concatenate(lines), dialect, notices=notices, titles=titles)
