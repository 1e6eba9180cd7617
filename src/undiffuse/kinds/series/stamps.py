"""A table's column of times: reading it, and writing further times as it does."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns import clock, date_patterns, dtypes, periods
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import Column
from undiffuse.files.columns.dates import DateForm
from undiffuse.files.columns.inference import ordered_kind
from undiffuse.files.columns.numerals import NumberForm

# The patterns of a year and a period in it, by their digits, and the fewest periods of a year.
NUMBERED = {5: ("%Y%q", 4), 6: ("%G%V", 52), 7: ("%Y%j", 100)}
# A count of seconds or days is a time if it lies in 1979 to 2099. Round ones may start earlier.
COUNTED_SECONDS = (3e8, 4.1e9)


def _digit_pattern(cells: Cells) -> str | None:
    """Find the pattern of numbers that are times, as 20194 or a count of seconds since 1970 are."""
    texts = cells.texts[~cells.markers]
    if texts.empty or not texts.str.fullmatch("-?[0-9.,]+").all():
        return None
    for pattern in periods.EPOCH, periods.SERIAL:
        times = pd.Series(periods.seconds(texts, pattern))
        recent = times.between(*COUNTED_SECONDS)
        if recent.all() or (pattern == periods.EPOCH and recent.any() and (times % 900 == 0).all()):
            return pattern
    pattern, fewest = NUMBERED.get(texts.str.len().max(), ("", 0))
    if not pattern or texts.str.len().nunique() > 1:
        return None
    if not date_patterns.plausible(periods.seconds(texts, pattern)).all():
        return None
    whole = texts.str[:4].nunique() == 1 or texts.str[4:].astype(int).max() >= fewest
    return pattern if whole else None


def _refuse_restarts(cells: Cells, numbers: np.ndarray) -> None:
    """Raise an InputError for numbers whose last digits restart each year, such as 2019.4.

    One such jump is enough after what looks like a year, and otherwise it takes two.
    """
    distinct = np.unique(numbers)
    apart = np.diff(distinct)
    for unit in 10 ** np.arange(5):
        years = distinct // unit
        new, needed = np.diff(years) > 0, 1 if 1700 <= years[0] <= years[-1] < 2200 else 2
        if needed <= new.sum() <= len(new) / 2 and apart[new].min() > 1.5 * apart[~new].max():
            raise InputError(
                f"Column {cells.name!r} seems to count periods within years or days, as it jumps "
                f"from {distinct[:-1][new][0]:.12g} to {distinct[1:][new][0]:.12g}: write them as "
                "dates, or as in 2019Q4, 2019-W52 or 2019-12."
            )


def _refuse_year_first(cells: Cells, pattern: str, times: np.ndarray) -> None:
    """Raise an InputError if dates such as 23/12/05 make more sense with the year first."""
    if cells.reading.dates or not (found := re.match("%d(.)%m.%y", pattern)):
        return
    swapped = found[1].join(["%y", "%m", "%d"]) + pattern[found.end() :]
    others = clock.seconds(pd.to_datetime(cells.texts, format=swapped, errors="coerce"))
    falls = [min((np.diff(x) < 0).sum(), (np.diff(x) > 0).sum()) for x in (others, times)]
    if falls[0] < falls[1] and np.ptp(others) < np.ptp(times):
        raise InputError(
            f"{cells.text(0)!r} in column {cells.name!r} may have its year first: write the years "
            'with four digits, or if the day is first, give `dates="dmy"`.'
        )


@dataclass(frozen=True)
class Timestamps:
    """Each row's time, in seconds since 1970; or its number, if the column only counts.

    Attributes:
        wall: The local times, as the clocks showed them.
        universal: The times in UTC. Without a time zone, they equal `wall`.
        column: How the times are written.
    """

    cells: Cells
    wall: np.ndarray
    universal: np.ndarray
    column: Column

    @staticmethod
    def read(cells: Cells, kind: str | None = None) -> "Timestamps":
        """Read a column of times or counts. `kind` says which it holds, if that is known."""
        if (
            kind is None
            and (kind := ordered_kind(cells)) != "date"
            and (digits := _digit_pattern(cells))
        ):
            kind, cells = "date", Cells(cells.sheet, cells.place, cells.reading, DateForm(digits))
        if kind in ("number", "integer"):
            parsed = NumberForm.choose(cells, [])
            _require_all(cells, parsed.invalid, parsed.valid, "a number")
            kind = "number" if (parsed.values % 1).any() else "integer"
            form = NumberForm.fit(cells, parsed, parsed.valid)
            column = Column(dtypes.plain(cells.name), kind, form=form, **_dtype(cells))
            numbers = cells.spread(parsed.values)
            _refuse_restarts(cells, numbers)
            return Timestamps(cells, numbers, numbers, column)
        parsed = DateForm.choose(cells, [])
        _require_all(cells, parsed.invalid, parsed.valid, "a date or a time")
        dates = DateForm.fit(cells, parsed, parsed.valid)
        _refuse_year_first(cells, dates.pattern, parsed.values)
        wall, universal = cells.spread(parsed.values), cells.spread(parsed.universal)
        if cells.native and dates.region:
            wall = clock.local(universal, dates.region)
        if dates.zone_varies:  # No rule says when it changes next, so the last one holds.
            dates = replace(dates, zone=parsed.zones[cells.codes[universal.argmax()]])
        column = Column(dtypes.plain(cells.name), "date", form=dates, **_dtype(cells))
        return Timestamps(cells, wall, universal, column)

    @property
    def dated(self) -> bool:
        """Whether the column holds dates or times, and not plain numbers."""
        return self.column.kind == "date"

    def on_wall(self, universal: np.ndarray) -> np.ndarray:
        """Convert UTC to local times, by the time zone or else by the preceding row's offset."""
        if region := region_of(self.column):
            return clock.local(universal, region)
        order = self.universal.argsort()
        rows = order[(np.searchsorted(self.universal[order], universal, "right") - 1).clip(0)]
        return universal + (self.wall - self.universal)[rows]


def _dtype(cells: Cells) -> dict:
    described = dtypes.describe(cells, np.ones(len(cells.distinct), bool))
    return {"dtype": described["level_dtype"]} if "levels" in described else described


def _require_all(cells: Cells, strays: np.ndarray, valid: np.ndarray, what: str) -> None:
    if strays.any():
        raise InputError(
            f"{cells.describe(strays)}, is not {what}, as the `time` of a row must be."
        )
    if (lacking := ~np.append(valid, False)[cells.codes]).any():
        place = cells.sheet.place(int(lacking.argmax()))
        raise InputError(f"Column {cells.name!r} has no time on {place}: give it one, or drop it.")


def region_of(column: Column) -> str:
    """Return the time zone whose rules the column's times follow, or "" if it names none."""
    form = column.form
    return form.region if isinstance(form, DateForm) and not form.zone else ""


def format_times(column: Column, times: np.ndarray, universal: bool, style: str) -> pd.Series:
    """Format times as cells of `column`, in a table format's `style`.

    The times are in UTC if `universal`, and otherwise local.
    """
    if isinstance(form := column.form, DateForm):
        region, offset = region_of(column), clock.offset(form.zone)
        if universal and form.local:
            times = clock.local(times, region) if region else times + offset
        elif not (universal or form.local):
            times = clock.universal(times, region) if region else times - offset
    if style == "typed":
        return column.typed(times, False)
    return column.texts(times) if style == "text" else column.objects(times)
