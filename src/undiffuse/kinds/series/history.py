"""Reading a table of series into a `Panel`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.column import NAMED, UNSEEN, Column
from undiffuse.files.columns.rows import Rows, read_rows
from undiffuse.files.items import Items
from undiffuse.files.tables.formats import read_sheet
from undiffuse.files.tables.sheet import Sheet, find_columns, tidy
from undiffuse.kinds.series import outliers
from undiffuse.kinds.series.calendar import Calendar
from undiffuse.kinds.series.codec import SeriesCodec, Variable
from undiffuse.kinds.series.cycles import YEAR
from undiffuse.kinds.series.frequency import monthly_rule
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.stamps import Timestamps, region_of
from undiffuse.kinds.series.timeline import Timeline, lay_out, require_step
from undiffuse.settings import Reading

SPARSEST = 20  # A table may span at most this many slots for each row that it has.


def sheet_of(source: Any, time: Any, reading: Reading) -> Sheet:
    """Read a table of series. A time index needs no name, and a pandas Series is one column."""
    if isinstance(source, pd.Series):
        source = source.to_frame("value" if source.name is None else source.name)
    timed = isinstance(getattr(source, "index", None), pd.DatetimeIndex | pd.PeriodIndex)
    if timed and source.index.name is None and time not in source.columns:
        source = source.rename_axis(time)
    return read_sheet(source, reading)


def named_places(sheet: Sheet, wanted: Any) -> list[int]:
    """Find the columns that a setting names, in a list or parted by commas, in any letter case."""
    names = [*map(tidy, sheet.cells.columns)]
    if wanted is None:
        return []
    if isinstance(wanted, str) and tidy(wanted).lower() not in map(str.lower, names):
        wanted = wanted.split(",")
    listed = wanted if isinstance(wanted, list | tuple) else [wanted]
    return find_columns([*map(tidy, listed)], names, sheet.origin)


def _group_numbers(table: list[Cells], rows: int, caseless: bool) -> np.ndarray:
    """Number the distinct rows of these columns, in the order in which they first come."""
    numbers = np.zeros(rows, np.int64)
    for cells in table:
        codes = pd.factorize(cells.texts.str.casefold() if caseless else cells.texts)[0]
        numbers = pd.factorize(numbers * (codes.max() + 1) + codes[cells.codes])[0]
    return numbers


@dataclass
class History:
    """A table of series, with the time and the series of each row.

    Attributes:
        id_places: The indices of the columns that tell series apart.
        series: The number of each row's series.
        first_rows: One row of each series.
        codec: The model's codec, adapted to this table, if the table was read for a model.
    """

    sheet: Sheet
    stamps: Timestamps
    id_places: list[int]
    series: np.ndarray
    first_rows: np.ndarray
    notices: list[str] = field(default_factory=list)
    codec: SeriesCodec = field(init=False)

    @staticmethod
    def of(stamps: Timestamps, id_places: list[int]) -> "History":
        """Group rows by id. Ids that differ only in letter case and share no time are merged."""
        sheet, notices = stamps.cells.sheet, []
        table = [Cells(sheet, place, Reading()) for place in id_places]
        for cells in table:
            if (lacking := np.append(cells.texts == "", True)[cells.codes]).any():
                raise InputError(
                    f"Column {cells.name!r} is empty on {sheet.place(int(lacking.argmax()))}, so "
                    "that row is of no series."
                )
        # Ids that differ only in letter case, and never share a time, are one series.
        series, merged = (_group_numbers(table, len(sheet), caseless) for caseless in (False, True))
        fewer = series.max() - merged.max()
        if fewer and not pd.MultiIndex.from_arrays([merged, stamps.universal]).has_duplicates:
            series = merged
            notices.append(
                f"{fewer:,} id(s) differ from another in letter case alone, and join it."
            )
        first_rows = np.unique(series, return_index=True)[1]
        return History(sheet, stamps, id_places, series, first_rows, notices)

    def ids(self, series: np.ndarray) -> pd.DataFrame:
        """Return the id cells of each of the numbered `series`."""
        named = self.sheet.cells.iloc[self.first_rows[series], self.id_places]
        return named.reset_index(drop=True)

    def name(self, series: int | np.integer) -> str:
        """Describe a series for a message."""
        cells = ", ".join(map(tidy, self.ids(np.array([series])).iloc[0]))
        return f"series {cells!r} of {self.sheet.origin}" if cells else self.sheet.origin

    def assign_places(self, calendar: Calendar, beyond: int, absent: str | None) -> None:
        """Give each row its place in a panel in which each series has `beyond` further slots.

        If `absent` rows are zeros, every series lasts until the table's last time.
        """
        self._zeros, self._seasons = absent == "zero", calendar.seasons
        if self.stamps.dated:
            self._seasons.append(round(calendar.open_share * YEAR / calendar.seconds))
        self.timeline: Timeline
        self.timeline, slots = lay_out(self.stamps, self.series, calendar, beyond)
        grouped = pd.Series(slots).groupby(self.series)
        self._first, last = grouped.min().to_numpy(), grouped.max().to_numpy()
        last = np.full_like(last, last.max()) if self._zeros else last
        times = self.stamps.universal if calendar.universal else self.stamps.wall
        off = pd.Series(times - self.timeline.times[slots]).groupby(self.series)
        self._offsets = off.min().where(off.min() == off.max(), 0).to_numpy()
        spanned = int((last - self._first + 1).sum())
        if spanned > SPARSEST * len(slots):
            raise InputError(
                f"{self.sheet.origin} has {len(slots):,} rows for {spanned:,} steps, {calendar}, "
                f"and needs one in {SPARSEST}: is a time mistyped? If not, resample it."
            )
        self.bounds = np.append(0, (last - self._first + 1 + beyond).cumsum())
        self.places = self.bounds[self.series] + slots - self._first[self.series]
        self.has_row = np.zeros(self.bounds[-1], bool)
        self.has_row[self.places] = True
        self.stops = self.bounds[1:] - beyond  # The place after each series' last row.
        if twice := len(slots) - int(self.has_row.sum()):
            self.notices.append(
                f"{twice:,} time(s) come twice in a night when clocks go back, and count once, "
                "with their mean."
            )

    def by_place(self, values: np.ndarray) -> np.ndarray:
        """Turn a value for each row into one for each place, averaging rows that share one."""
        known, size = ~np.isnan(values), self.bounds[-1]
        counts = np.bincount(self.places, known, size)
        totals = np.bincount(self.places, np.where(known, values, 0), size)
        return np.where(counts > 0, totals / counts.clip(1), np.nan)

    def panel(self, targets: Sequence[np.ndarray], encoded: Sequence[np.ndarray]) -> Panel:
        """Build the panel from targets, each (rows,), and known inputs, each (rows, width)."""
        known = np.full(
            (self.bounds[-1], sum(each.shape[1] for each in encoded)), np.nan, np.float32
        )
        known[self.places] = np.concatenate([known[self.places, :0], *encoded], 1)
        values = np.empty((self.bounds[-1], len(targets)))
        for place, column in enumerate(targets):
            values[:, place] = self.by_place(column)
        panel = Panel(values, known, self.bounds, self._first, self.timeline, self._offsets)
        if self._zeros and not np.isnan(values).all():
            slots = panel.slots_of(np.arange(len(values)))
            values[~self.has_row & (slots <= slots[~np.isnan(values).all(1)].max())] = 0
        return panel

    def _name_outliers(
        self, column: Column, values: np.ndarray, found: np.ndarray, real: bool = False
    ) -> None:
        """Add a notice of the rows in the mask `found`, the latest first."""
        rows = np.flatnonzero(found)
        rows = rows[np.argsort(-self.stamps.universal[rows], kind="stable")]
        places = [self.sheet.place(int(row)) for row in rows[: outliers.NAMED]]
        self.notices += outliers.notices(str(column.name), values[rows], places, real)

    def without_outliers(self, panel: Panel, columns: Sequence[Column]) -> Panel:
        """Return the panel with fill values and spikes hidden from its windows, with notices."""
        found = np.zeros((2, *panel.values.shape), bool)
        for place, column in enumerate(columns):
            values = panel.values[:, place]
            for start, stop in pairwise(self.bounds):
                own = outliers.find_outliers(
                    values[start:stop], self._seasons, panel.known[start:stop]
                )
                found[:, start:stop, place] = own & self.has_row[start:stop]
            for real, mask in zip((False, True), found[:, self.places, place], strict=True):
                self._name_outliers(column, values[self.places], mask, real)
        return replace(panel, outliers=outliers.Outliers(*found)) if found.any() else panel

    def without_markers(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Replace fill values such as -999 in a known column by NaN, and add a notice."""
        found = outliers.markers(values) & (column.kind not in NAMED)
        self._name_outliers(column, values, found)
        return np.where(found, np.nan, values)

    def items(self, panel: Panel) -> Items:
        """Wrap the panel's values, so that a digest can be taken of them."""
        return Items(panel.values, self.sheet.origin)


def _mismatch_notices(history: History, codec: SeriesCodec, rows: Rows) -> Iterator[str]:
    """Say how a table differs from the model's. A report shows these, so they quote no cell."""
    sheet, count = history.sheet, len(codec.targets)
    used = {history.stamps.cells.place, *history.id_places, *(cells.place for cells in rows.cells)}
    others = [tidy(name) for place, name in enumerate(sheet.cells.columns) if place not in used]
    if others:
        yield (
            f"{sheet.origin} has {len(others)} column(s) that the model did not learn, and that "
            f"are left alone: {', '.join(map(repr, others[:6]))}{' and more' * (len(others) > 6)}."
        )
    for variable, values in zip(codec.known, rows.arrays.T[count:], strict=True):
        if variable.column.kind in NAMED and (new := values == UNSEEN).any():
            yield (
                f"Column {variable.column.name!r} has a new category on "
                f"{sheet.place(int(new.argmax()))}, which has no effect of its own."
            )
    regions = region_of(codec.time), region_of(history.stamps.column)
    if regions[0] and regions[0] != regions[1] and codec.calendar_features:
        yield f"The model learned the clocks of {regions[0]}: convert the times to that zone."


def _allowing_fractions(variable: Variable, values: np.ndarray) -> Variable:
    """Stop treating a column as whole numbers if these values have fractions."""
    fractions = np.nan_to_num(values % 1).any()
    return (
        replace(variable, column=replace(variable.column, kind="number")) if fractions else variable
    )


def read_history(source: Any, codec: SeriesCodec, reading: Reading) -> tuple[History, Panel]:
    """Read a table that has a model's columns and frequency."""
    sheet = sheet_of(source, codec.time.name, reading)
    variables: list[Variable] = codec.targets + codec.known
    rows = read_rows(sheet, [variable.column for variable in variables], reading)
    (time,) = named_places(sheet, [codec.time.name])
    stamps = Timestamps.read(Cells(sheet, time, reading, codec.time.form), codec.time.kind)
    history = History.of(stamps, named_places(sheet, codec.ids))
    require_step(codec.calendar, stamps, history.series)
    calendar = codec.calendar
    if calendar.unit == "month" and (own := monthly_rule(stamps.wall, history.series)):
        kept = len(sheet) < 12 and own.day == calendar.day  # Too few dates may meet no weekend.
        calendar = calendar if kept else replace(calendar, day=own.day, roll=own.roll)
    history.assign_places(calendar, codec.horizon, codec.absent)
    history.codec = replace(
        codec, targets=[*map(_allowing_fractions, codec.targets, rows.arrays.T)]
    )
    count = len(codec.targets)
    history.notices += _mismatch_notices(history, codec, rows)
    inputs = zip(codec.known, rows.arrays[:, count:].T, strict=True)
    encoded = [v.as_inputs(history.without_markers(v.column, x)) for v, x in inputs]
    panel = history.panel(list(rows.arrays[:, :count].T), encoded)
    return history, history.without_outliers(panel, [v.column for v in codec.targets])
