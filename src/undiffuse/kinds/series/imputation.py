"""Imputation: filling the missing values of series from both sides.

A block around each gap is sampled given the steps before and after it. Kriging then conditions it
on the values that are known inside it, in all columns. A long gap takes several blocks in turn.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns.patching import with_filled_cells
from undiffuse.files.columns.rows import read_rows
from undiffuse.files.limits import MOST_HELD
from undiffuse.files.sources import as_array
from undiffuse.files.tables import formats
from undiffuse.files.tables.sheet import Sheet
from undiffuse.kinds.series.forecast import side_by_side
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.kriging import through
from undiffuse.kinds.series.panel import Panel
from undiffuse.kinds.series.paths import PathSampler, SeriesModel
from undiffuse.kinds.series.stamps import format_times
from undiffuse.kinds.series.timeline import at_change_of_clocks
from undiffuse.runtime.progress import Track, track
from undiffuse.settings import Filling

GUESS_PATHS = 8  # The paths that are averaged when no draws are asked for.
ITERATIONS = 300  # The most iterations of conjugate gradients in kriging.


def blocks_in_rounds(gaps: np.ndarray, panel: Panel, horizon: int) -> list[np.ndarray]:
    """Return the origins of blocks that cover the `gaps`, (places, C), in rounds to fill in turn.

    A block waits for the one before it if a gap runs through both.
    """
    wanting, turns = np.flatnonzero(gaps.any(1)), list[list[int]]()
    starts, at, stop, turn = panel.starts[panel.series_of(wanting)], 0, -1, 0
    while at < len(wanting):
        first = wanting[at]
        turn = turn + 1 if first == stop and (gaps[first - 1] & gaps[first]).any() else 0
        length = gaps[first : first + horizon].any(1).cumprod().sum()
        origin = max(starts[at], first - min(2, (horizon - length) // 2) * (turn == 0))
        turns += [[]] * (turn == len(turns))
        turns[turn].append(origin)
        stop = origin + horizon
        at = int(np.searchsorted(wanting, stop))
    return [np.array(origins) for origins in turns]


class SeriesImputation:
    """The job that fills a series' missing values, and adds a row for each time without one."""

    def __init__(self, model: SeriesModel, data: Any, settings: Filling) -> None:
        self._settings = settings
        self._paths = PathSampler(model, settings.seed, settings.steps, settings.batch_size)
        history, panel = read_history(data, model.codec, settings)
        self._history, self._codec = history, history.codec
        self._columns = [variable.column for variable in self._codec.targets]
        if settings.mask is not None:
            panel.values[history.places] += np.where(self._masked(history.sheet), np.nan, 0)
        every = np.arange(len(panel.values))
        wanted = every < history.stops[panel.series_of(every)]
        added = np.flatnonzero(wanted & ~history.has_row)
        if history.has_row.sum() < len(history.places):  # Clocks that go back also skip an hour.
            added = added[~at_change_of_clocks(panel.times_of(added), model.codec.calendar)]
        self._panel, self._added, self._gaps = (
            panel,
            added,
            np.isnan(panel.values) & wanted[:, None],
        )
        self._places = np.append(history.places, added)
        self.count, self.filled = len(self._places), int(self._gaps[self._places].sum())
        if (held := self.count * len(self._columns) * (settings.draws or 1)) > MOST_HELD // 16:
            raise InputError(f"The result has {held:,} values: the limit is {MOST_HELD // 16:,}.")
        self.notices = history.notices
        if len(added):
            self.notices.append(f"{len(added):,} time(s) had no row, and get one.")

    def _masked(self, sheet: Sheet) -> np.ndarray:
        """Read the user's mask as a flag for each row and target."""
        mask, shape = (
            as_array(self._settings.mask) != 0,
            (len(sheet), sheet.cells.shape[1] - sheet.levels),
        )
        if mask.shape != shape:
            raise InputError(f"`mask` has shape {mask.shape}, and the table {shape}.")
        places = [cells.place for cells in read_rows(sheet, self._columns, self._settings).cells]
        return np.pad(mask, [(0, 0), (sheet.levels, 0)])[:, places]

    def _fill(self, values: np.ndarray, turns: list[np.ndarray], draw: int) -> Iterator[range]:
        """Write into the gaps of `values`, and yield the blocks that are done.

        Draws are widened as forecasts are, but never narrowed: a trend that forecasts overrate is
        pinned between two sides.
        """
        codec, paths, panel = self._codec, self._paths, self._panel.with_values(values)
        count = 1 if self._settings.draws else GUESS_PATHS
        for origins in turns:
            blocks = []
            for rows in paths.groups(len(origins), count):
                frame = paths.frame(panel.windows(origins[rows], codec.steps), later=True)
                drawn = paths.sample(frame, origins[rows] + draw * len(values), count, paired=True)
                errors = drawn.widened(max(1, codec.inflation) if count == 1 else 1).mean(0)
                kriged = through(errors, frame.true_errors, paths.linear.bridge, ITERATIONS)
                blocks.append(codec.rounded_values(frame.to_values(kriged), whole=True))
                yield rows
            places = origins[:, None] + np.arange(codec.horizon)
            new = np.concatenate(blocks).swapaxes(1, 2)
            values[places] = np.where(self._gaps[places], new, values[places])

    def _completed(self) -> tuple[Sheet, np.ndarray]:
        """Return the table with the added rows in order, and each row's place in the panel."""
        history, sheet, added = self._history, self._history.sheet, self._added
        if not len(added):
            return sheet, self._places
        style = "typed" if sheet.lines is None else "text" if sheet.dialect else "cells"
        times, stamps = self._panel.times_of(self._places), history.stamps
        cells = format_times(
            stamps.column, times[-len(added) :], self._codec.calendar.universal, style
        )
        new = history.ids(self._panel.series_of(added))
        new[stamps.cells.name] = cells if sheet.lines is None else cells.astype(object)
        table = pd.concat([sheet.cells, new], ignore_index=True)
        if sheet.lines is not None:
            table = table.fillna("").astype(str if sheet.dialect else object)
        steps, series = np.diff(times[: len(sheet)]), self._panel.series_of(self._places)
        times = -times if (steps < 0).sum() > (steps > 0).sum() else times
        interleaved = (np.diff(history.series) != 0).sum() > 2 * len(history.first_rows)
        order = np.lexsort([series, times] if interleaved else [times, series])
        lines = sheet.lines if sheet.lines is None else np.pad(sheet.lines, (0, len(added)))[order]
        table = table.take(order).reset_index(drop=True)
        return replace(sheet, cells=table, lines=lines), self._places[order]

    def _table(self, style: str, track: Track) -> pd.DataFrame:
        turns, draws = (
            blocks_in_rounds(self._gaps, self._panel, self._codec.horizon),
            self._settings.draws,
        )
        filled = [self._panel.values.copy() for _ in range(draws or 1)]
        work = (
            rows for draw, values in enumerate(filled) for rows in self._fill(values, turns, draw)
        )
        for _ in track(work, len(filled) * sum(map(len, turns))):
            pass
        sheet, places = self._completed()
        rows = read_rows(sheet, self._columns, self._settings)
        gaps = np.isnan(rows.arrays) | self._gaps[places]
        tables = [
            with_filled_cells(rows, np.where(gaps, x[places], rows.arrays), gaps, style)
            for x in filled
        ]
        if not draws:
            return tables[0]
        table = pd.concat(tables)
        numbered = side_by_side({"draw": np.repeat(range(draws), len(places))}, table)
        return numbered.set_axis(table.index) if sheet.levels else numbered

    def result(self) -> pd.DataFrame:
        """Return the filled table as a DataFrame."""
        return self._table("typed", track)

    def write(self, paths: dict[str, Path], track: Track) -> None:
        """Write the filled table, in the dialect of the input."""
        path = paths["values"]
        style = formats.output_format(path, self.count * (self._settings.draws or 1)).style
        formats.write(path, [self._table(style, track)], self._history.sheet.dialect)
