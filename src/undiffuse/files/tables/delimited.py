"""Read and write CSV and other delimited text, as rows of strings with their line numbers."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO

import pandas as pd
from pandas.io.common import get_handle

from undiffuse.errors import InputError
from undiffuse.files.limits import FREE_BYTES, refuse_unpacking
from undiffuse.files.tables.endings import ending_of
from undiffuse.settings import Reading

DELIMITERS = ",;\t|"
LINES_SEEN = 200  # How many lines are examined to find the delimiter and the header.
# A row as np.savetxt writes it by default.
SPACED_FLOATS = re.compile(r"(-?(\d\.\d+e[-+]\d+|nan|inf)( |\r?\n|$)){2,}")
Rows = Iterator[tuple[int, list]]  # Each row's line number, from 1, and its cells.


@dataclass(frozen=True)
class Dialect:
    """The conventions of a text file, kept so that output can be written in the same way."""

    delimiter: str = ","
    encoding: str = "utf-8"
    newline: str = "\n"


def _encoding(reading: Reading) -> str:
    """Return the codec to read with. The codec for UTF-8 skips a byte-order mark."""
    try:
        name = codecs.lookup(reading.encoding or "utf-8").name
    except LookupError as error:
        raise InputError(f"`encoding={reading.encoding!r}` is unknown: try cp1252.") from error
    return "utf-8-sig" if name == "utf-8" else name


@contextmanager
def opened(path: Path, mode: str, encoding: str) -> Iterator[IO[str]]:
    """Open a text file, compressed as its ending says. Line ends are left as they are."""
    try:
        handles = get_handle(path.absolute(), mode, encoding=encoding, compression="infer")
    except ImportError as error:
        raise InputError(f"{path.name} needs another package: pip install zstandard.") from error
    with handles:
        yield handles.handle


def _lines(path: Path, reading: Reading) -> Iterator[str]:
    remedy = 'name its encoding, as in `encoding="cp1252"` or `encoding="utf-16"`'
    try:
        with opened(path, "r", _encoding(reading)) as file:
            size = 0
            for number, line in enumerate(iter(lambda: file.readline(FREE_BYTES), ""), 1):
                if (size := size + len(line)) >= FREE_BYTES:
                    refuse_unpacking(size + 1, path)
                if "\0" in line:
                    raise InputError(
                        f"Line {number} of {path} holds zero bytes, which text does not: remove "
                        f"them, or {remedy}."
                    )
                yield line
    except UnicodeError as error:
        raise InputError(f"{path} is not {reading.encoding or 'UTF-8'} text: {remedy}.") from error


def _delimiter_score(lines: list[str], delimiter: str) -> tuple[float, int]:
    """Return the share of rows that have the commonest number of cells, and that number."""
    rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if row]
    if not rows:
        return 0, 0
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if width < 2 or count < 2:  # A delimiter must split at least two rows alike.
        return 0, 0
    return count / len(rows), width


def _delimiter(lines: list[str], path: Path, candidates: str) -> str:
    """Return the candidate that splits the most lines into the same number of cells."""
    scores = {candidate: _delimiter_score(lines, candidate) for candidate in candidates}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    share, _ = scores[best]
    if share and scores[best] == scores[second]:
        raise InputError(f"{path} splits at {best!r} as well as at {second!r}: give `delimiter`.")
    if not share and lines and all(map(SPACED_FLOATS.fullmatch, lines)):
        return " "
    if not share and lines:
        return max(candidates, key=lines[0].count)
    return best


def read_rows(path: Path, reading: Reading) -> tuple[Rows, Dialect]:
    """Read a file's rows lazily, and return them with its dialect.

    The delimiter is detected unless it is given.
    """
    lines = _lines(path, reading)
    head = list(islice(lines, LINES_SEEN))
    delimiter = "\t" if reading.delimiter in ("tab", r"\t") else reading.delimiter
    # Excel may name the delimiter on the first line, as in "sep=;".
    if head and head[0].startswith("sep=") and len(head[0].rstrip("\r\n")) == len("sep=;"):
        delimiter = delimiter or head[0][len("sep=")]
        head[0] = "\n"  # Blank, not removed, so that line numbers stay right.
    head_text = "".join(head)
    if delimiter is None:
        candidates = DELIMITERS
        if reading.decimal == "," and '"' not in head_text:
            candidates = DELIMITERS.replace(",", "")  # Without quotes, a comma cannot be both.
        try:
            delimiter = _delimiter(head, path, candidates)
        except csv.Error as error:
            raise InputError(f"{path} is not a table: {error}.") from error
    elif len(delimiter) != 1:
        raise InputError(f"`delimiter` must be one character, or tab, and not {delimiter!r}.")

    # Spaces before a cell's opening quote, as in: 1, "a, b". They would hide the quote from csv.
    padded = bool(re.search(f'(^|{re.escape(delimiter)}) +"', head_text, re.M))

    def rows() -> Rows:
        # A sentinel row follows the file, and a quote left open swallows it. Each row is yielded
        # one step late, so that the sentinel never is.
        with_sentinel = chain(head, lines, ["", "end"])
        reader = csv.reader(with_sentinel, delimiter=delimiter, skipinitialspace=padded)
        line = 1
        pending = None
        try:
            for row in reader:
                if pending:
                    yield pending
                pending = (line, row)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"Line {line} of {path} cannot be read: {error}.") from error
        if pending and pending[1] != ["end"]:
            raise InputError(f"Line {pending[0]} of {path} opens a quote that never closes.")

    with opened(path, "r", "latin-1") as file:
        has_bom = file.read(3).encode("latin-1") == codecs.BOM_UTF8
    encoding = "utf-8-sig" if has_bom else reading.encoding or "utf-8"
    newline = "\r\n" if any(line.endswith("\r\n") for line in head[:2]) else "\n"
    # Output has a header and may have empty cells, so a detected space becomes a comma.
    written = "," if delimiter == " " != reading.delimiter else delimiter
    return rows(), Dialect(written, encoding, newline)


def write(path: Path, frames: Iterable[pd.DataFrame], dialect: Dialect) -> None:
    """Write batches of rows under one header."""
    delimiter = "\t" if ending_of(path) == ".tsv" else dialect.delimiter
    options = {"sep": delimiter, "index": False, "lineterminator": dialect.newline}
    try:
        with opened(path, "w", dialect.encoding) as file:
            for number, frame in enumerate(frames):
                text = frame.to_csv(header=number == 0, **options)
                if "\r" in text.replace("\r\n", ""):  # csv would leave it bare, to end the row.
                    text = frame.to_csv(header=number == 0, quoting=csv.QUOTE_ALL, **options)
                file.write(text)
    except UnicodeError as error:
        raise InputError(f"{dialect.encoding} cannot hold the result: write .xlsx.") from error
