"""Find rows of totals, statistics or notes, which would otherwise be learned as data."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.numerals import NumberForm

LAST_ROWS = 8  # The number of rows at the end of a table that are examined.
FEWEST_UNDER_HEADER = 30  # In a shorter table, words that occur only once are no surprise.
TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|totale|totaal|合计|合計):?", re.I)
# These labels may also be data, such as a rating, so the row's numbers must confirm them.
STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    r"average|avg|mean|mittelwert|durchschnitt|moyenne": np.mean,
    r"median": np.median,
    r"count": len,
}
# A row that holds one of these statistics in every column is a summary, whatever its label.
UNLABELLED_STATISTICS = (np.mean, np.median, np.std, partial(np.std, ddof=1))
# A sorted table ends on its extremes, so the row's label must name these statistics too.
EXTREMES = {r"max(imum)?": np.max, r"min(imum)?": np.min}
BY_CHANCE, NAMED_BY_CHANCE = 1e-5, 0.02  # A match that is likelier than this proves nothing.

Pairs = list[tuple[float, np.ndarray]]  # For each column: a row's number, and those of the data.


def _numbers(table: list[Cells]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the position of each numeric column, and its value in each row."""
    for place, cells in enumerate(table):
        if cells.native in (None, "number") and (parsed := NumberForm.suggested(cells)):
            yield place, cells.spread(np.where(parsed.valid, parsed.values, np.nan))


def _texts(table: list[Cells], row: int) -> list[str]:
    return [cells.text(cells.codes[row]) if cells.codes[row] >= 0 else "" for cells in table]


def _is_sum(value: float, others: np.ndarray, fewest: int) -> bool:
    """Return whether `value` is the sum of `others`, up to rounding, and well outside them."""
    if np.count_nonzero(others) < fewest or not abs(value) > 1.2 * np.abs(others).max():
        return False
    return bool(np.isclose(value, others.sum(), rtol=1e-4 if (others % 1).any() else 0, atol=1e-9))


def _chance(pairs: Pairs, statistic: Callable[[np.ndarray], Any]) -> float:
    """Return the chance that a row of data matches `statistic` to the digits that this row shows.

    The chance is 1 unless the row has several numbers and all of them match.
    """
    chance = 1.0
    for value, others in pairs:
        decimals = next((digits for digits in range(9) if round(value, digits) == value), 9)
        slack = 0.5 * 10.0**-decimals + 1e-6 * abs(value)
        if not abs(value - statistic(others)) <= slack:
            return 1.0
        alike = float(np.mean(np.abs(others - value) <= slack))
        chance *= max(alike, 2 * slack / max(float(np.ptp(others)), 2 * slack))
    return chance if len(pairs) > 1 else 1.0


def _starts_with(label: str, words: str) -> bool:
    return bool(re.match(rf"({words})(?!\w)", label, re.I))


def _is_statistic(label: str, pairs: Pairs) -> bool:
    """Return whether all of a row's numbers are the same statistic of their columns."""
    named = (statistic for words, statistic in EXTREMES.items() if _starts_with(label, words))
    if any(_chance(pairs, statistic) < NAMED_BY_CHANCE for statistic in named):
        return True
    return any(_chance(pairs, statistic) < BY_CHANCE for statistic in UNLABELLED_STATISTICS)


def _is_date(cells: Cells, row: int) -> bool:
    """Return whether a row's cell is a date, which labels data rather than a note or a total."""
    if cells.native:
        return cells.native == "date"
    parsed = DateForm.suggested(cells)
    return bool(parsed and parsed.valid[cells.codes[row]])


def _is_total_or_note(table: list[Cells], row: int) -> bool:
    """Return whether a line is labelled as a total, or is the last and holds only a note."""
    texts = _texts(table, row)
    first = next((place for place, text in enumerate(texts) if text), None)
    if first is None:
        return False
    label, cells = texts[first], table[first]
    if cells.sheet.lines is None or cells.counts[cells.codes[row]] > 1:
        return False
    note = first == 0 and not any(texts[1:]) and len(texts) > 2 and label.count(" ") > 1
    last = row == len(cells.codes) - 1
    return bool(TOTAL.fullmatch(label)) or (note and last and not _is_date(cells, row))


def _classify_row(
    table: list[Cells], numbers: dict[int, np.ndarray], row: int, data: slice
) -> Literal["summary", "doubtful", "data"]:
    """Decide from its label and its numbers whether a row summarises the rows `data`."""
    if _is_total_or_note(table, row):
        return "summary"
    texts = _texts(table, row)
    held = {place: x for place, x in numbers.items() if not np.isnan(x[row])}
    first = next((place for place, text in enumerate(texts) if text and place not in held), None)
    label = "" if first is None else texts[first]
    alone = first is None or table[first].counts[table[first].codes[row]] == 1
    pairs = [(float(x[row]), x[data][~np.isnan(x[data])]) for x in held.values()]
    pairs = [(value, others) for value, others in pairs if len(others) > 1]
    if alone and row > 0 and _is_statistic(label, pairs):
        return "data" if first is not None and _is_date(table[first], row) else "summary"
    # One column may match by chance, above all in the first row of a sorted table.
    blank, total = "" in texts, _starts_with(label, TOTAL.pattern)
    named = [statistic for words, statistic in STATISTICS.items() if _starts_with(label, words)]
    if alone and named:
        matches = sum(np.isclose(x, named[0](rest), rtol=5e-3, atol=0.05) for x, rest in pairs)
        one_suffices, one_counts = blank, True
    else:
        matches = sum(_is_sum(x, rest, 3 if total or blank else 8) for x, rest in pairs)
        one_counts = alone and row > 0 and len(pairs) <= 2
        one_suffices = total or (one_counts and blank and not label)
    if matches > 1 or (matches and one_suffices):
        return "summary"
    return "doubtful" if matches and one_counts else "data"


def _subtotal(cells: Cells) -> int | None:
    """Return the first row that is labelled as a subtotal, or None."""
    if cells.native:
        return None
    found = cells.texts.str.fullmatch(r"(?i)sub-?total\b.*|zwischensumme").to_numpy(bool)
    return int(np.argmax(cells.codes == found.argmax())) if found.any() else None


def _is_second_header(table: list[Cells]) -> bool:
    """Return whether the first row is a second header, such as a row of units.

    Such a row holds only words or dashes that no other row has. In at least two columns, it must be
    the only row of that sort.
    """
    sheet, alone = table[0].sheet, 0
    if sheet.lines is None or len(sheet) < FEWEST_UNDER_HEADER:
        return False
    filled = [(cells, text) for cells, text in zip(table, _texts(table, 0), strict=True) if text]
    if any(re.search(r"\d", text) or cells.counts[cells.codes[0]] > 1 for cells, text in filled):
        return False
    for cells, text in filled:
        words = (cells.counts == 1) & ~cells.texts.str.contains(r"\d|^$").to_numpy(bool)
        alone += words.sum() == 1 and (text == "-" or not cells.markers[cells.codes[0]])
    return alone > 1


def _describe_row(table: list[Cells], row: int) -> str:
    return f"{next(filter(None, _texts(table, row)))[:60]!r} on {table[0].sheet.place(row)}"


def refuse_summaries(table: list[Cells]) -> list[str]:
    """Refuse a total, average or note in the last rows, and a total or units in the first row.

    Returns:
        A notice for each row that may be either a summary or data.
    """
    sheet, count = table[0].sheet, len(table[0].sheet)
    if count < 3:
        return []
    if _is_second_header(table):
        raise InputError(
            f"{_describe_row(table, 0)} looks like part of a second header, and not like data: "
            "remove that line, or if it names the columns, give it as `header`."
        )
    numbers = dict(_numbers(table))
    candidates = [(row, slice(row)) for row in range(max(2, count - LAST_ROWS), count)]
    candidates.append((0, slice(1, None)))
    verdicts = {row: _classify_row(table, numbers, row, data) for row, data in candidates}
    row = next((row for row, verdict in verdicts.items() if verdict == "summary"), None)
    if row is None and sheet.lines is not None:
        row = _subtotal(table[0])
    if row is not None:
        raise InputError(
            f"{_describe_row(table, row)} looks like a total or a note, and not like data: "
            "remove that line, and any others like it."
        )
    return [
        f"{_describe_row(table, row)} is learned as data. If it is a total of others, remove it."
        for row, verdict in verdicts.items()
        if verdict == "doubtful"
    ]
