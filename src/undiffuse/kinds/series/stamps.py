"""A table's column of times: reading it, and writing further times as it does."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.kinds.table import clock, date_patterns, dtypes, periods
from undiffuse.kinds.table.cells import Cells
from undiffuse.kinds.table.columns import Column
from undiffuse.kinds.table.dates import DateForm
from undiffuse.kinds.table.inference import ordered_kind
from undiffuse.kinds.table.numerals import NumberForm

# The patterns of a year and a period in it, by their digits, and the fewest periods of a year.
NUMBERED = {5: ("%Y%q", 4), 6: ("%G%V", 52), 7: ("%Y%j", 100)}
COUNTED_SECONDS = (3e8, 4.1e9)  # A count of seconds or days is a time if it lies in 1979 to 2099.


def _digit_pattern(cells: Cells) -> str | None:
    """Find the pattern of numbers that are times, as 20194 or a count of seconds since 1970 are."""
    texts = cells.texts[~cells.markers]
    if texts.empty or not texts.str.fullmatch("[0-9.,]+").all():
        return None
    for pattern in periods.EPOCH, periods.SERIAL:
        if pd.Series(periods.seconds(texts, pattern)).between(*COUNTED_SECONDS).all():
            return pattern
    pattern, fewest = NUMBERED.get(texts.str.len().max(), ("", 0))
    if not pattern or texts.str.len().nunique() > 1:
        return None
    if not date_patterns.plausible(periods.seconds(texts, pattern)).all():
        return None
    whole = texts.str[:4].nunique() == 1 or texts.str[4:].astype(int).max() >= fewest
    return pattern if whole else None


def _refuse_restarts(cells: Cells, numbers: np.ndarray) -> None:
    """Refuse numbers that are a year and then a count which starts again, as 2019.4 or 201913."""
    distinct = np.unique(numbers)
    if len(distinct) < 3 or distinct[0] < 1700:
        return
    years = distinct // 10 ** (np.floor(np.log10(distinct[0])) - 3)
    apart, new = np.diff(distinct), np.diff(years) > 0
    if years[-1] < 2200 and 0 < new.mean() <= 0.5 and apart[new].min() > 1.5 * apart[~new].max():
        raise InputError(
            f"Column {cells.name!r} seems to count periods within years, as it jumps from "
            f"{distinct[:-1][new][0]:.12g} to {distinct[1:][new][0]:.12g}: write them as dates, or "
            "as in 2019Q4, 2019-W52 or 2019-12."
        )


@dataclass(frozen=True)
class Stamps:
    """Each row's time, in seconds since 1970; or its number, if the column only counts.

    Attributes:
        wall: What the clocks showed.
        universal: The same in UTC. Without a time zone, the two are equal.
        column: How the times are written.
    """

    cells: Cells
    wall: np.ndarray
    universal: np.ndarray
    column: Column

    @staticmethod
    def read(cells: Cells, kind: str | None = None) -> "Stamps":
        """`kind` is that of the column, if it is known."""
        if (
            kind is None
            and (kind := ordered_kind(cells)) != "date"
            and (digits := _digit_pattern(cells))
        ):
            kind, cells = "date", Cells(cells.sheet, cells.place, cells.reading, DateForm(digits))
        if kind in ("number", "integer"):
            parsed = NumberForm.choose(cells, [])
            _require_all(cells, parsed.strays, parsed.valid, "a number")
            kind = "number" if (parsed.values % 1).any() else "integer"
            form = NumberForm.fit(cells, parsed, parsed.valid)
            column = Column(dtypes.plain(cells.name), kind, form=form, **_dtype(cells))
            numbers = cells.spread(parsed.values)
            _refuse_restarts(cells, numbers)
            return Stamps(cells, numbers, numbers, column)
        parsed = DateForm.choose(cells, [])
        _require_all(cells, parsed.strays, parsed.valid, "a date or a time")
        dates = DateForm.fit(cells, parsed, parsed.valid)
        wall, universal = cells.spread(parsed.values), cells.spread(parsed.universal)
        if cells.native and dates.region:
            wall = clock.local(universal, dates.region)
        if dates.zone_varies:  # No rule says when it changes next, so the last one holds.
            dates = replace(dates, zone=parsed.zones[cells.codes[universal.argmax()]])
        column = Column(dtypes.plain(cells.name), "date", form=dates, **_dtype(cells))
        return Stamps(cells, wall, universal, column)

    @property
    def dated(self) -> bool:
        return self.column.kind == "date"

    def on_wall(self, universal: np.ndarray) -> np.ndarray:
        """Other times as the clocks show them: by the region, or by the last row before each."""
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
    """The time zone with whose rules the column's times change, if it names one."""
    form = column.form
    return form.region if isinstance(form, DateForm) and not form.zone else ""


def written(column: Column, times: np.ndarray, universal: bool, style: str) -> pd.Series:
    """Times, in UTC or else on the wall, as cells of `column` in the style of a table's format."""
    if isinstance(form := column.form, DateForm):
        region, offset = region_of(column), clock.offset(form.zone)
        if universal and form.local:
            times = clock.local(times, region) if region else times + offset
        elif not (universal or form.local):
            times = clock.universal(times, region) if region else times - offset
    if style == "typed":
        return column.typed(times, False)
    return column.texts(times) if style == "text" else column.objects(times)
