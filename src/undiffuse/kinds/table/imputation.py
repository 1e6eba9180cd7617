"""Fill a table's missing cells with values that obey its rules."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.files.columns.patching import with_filled_cells
from undiffuse.files.columns.rows import read_rows
from undiffuse.files.sources import as_array
from undiffuse.files.tables import formats
from undiffuse.kinds.table.codec import learned_columns
from undiffuse.kinds.table.drawing.request import Request
from undiffuse.kinds.table.generation import ROW_SAMPLERS, RowGeneration, TableModel
from undiffuse.kinds.table.rules.combinations import Gap
from undiffuse.kinds.table.rules.learning import describe_breach
from undiffuse.parts.batches import memory
from undiffuse.parts.batches.rows import spans
from undiffuse.runtime.progress import Track, track
from undiffuse.settings import Filling, Sampling

# If the chance that a cell has a value is below the first of these, it may be meant to be empty.
# Below the second it surely is. Both are heuristic.
UNLIKELY, VERY_UNLIKELY = 0.2, 0.07
MOST_ATTEMPTS = 256  # The most times that one row is drawn.
COPIES = 3  # The result is held as numbers, as cells and as a table.


class Imputation:
    """The `FillingJob` for a table.

    Iterating over it yields batches of values, of shape (B, draws, columns), for the rows that have
    missing cells.
    """

    def __init__(self, model: TableModel, data: Any, settings: Filling) -> None:
        model.require_score("Filling")
        self.model, self.settings = model, settings
        solver, steps = (
            (None, None) if settings.draws else ROW_SAMPLERS[model.codec.head].guess_solver
        )
        sampling = Sampling(
            label=settings.label,
            batch_size=settings.batch_size,
            steps=settings.steps or steps,
            solver=solver,
        )
        self._generation = RowGeneration(model, sampling)
        self._rows = read_rows(data, learned_columns(model.codec.columns), settings)
        self._values = self._rows.arrays.copy()
        memory.require_for_draws(settings.draws, COPIES * self._values.nbytes)
        asked = np.zeros(self._values.shape, bool)
        if settings.mask is not None:
            sheet, mask = self._rows.sheet, as_array(settings.mask) != 0
            shape = (len(sheet), sheet.cells.shape[1] - sheet.levels)
            if mask.shape != shape:
                raise InputError(f"`mask` has shape {mask.shape}, and the table {shape}.")
            mask = np.pad(mask, [(0, 0), (sheet.levels, 0)])  # An index has no place in a mask.
            asked = mask[:, [cells.place for cells in self._rows.cells]]
            self._values[asked] = np.nan
        self._gaps = np.isnan(self._values) & np.less(model.codec.gaps[: self._values.shape[1]], 1)
        model.require_memory(min(int(self._gaps.any(1).sum()), self._generation.batch_size))
        self._expected = self._expected_gaps() & ~asked
        self._gaps &= ~self._expected
        self._unseen = ~np.isnan(self._values) & ~model.codec.usable(self._values)
        self._shown = [column.zone_of is None for column in self._rows.columns]
        self.count, self.filled = len(self._rows), int(self._gaps[:, self._shown].sum())
        self._unmet: dict[int, str] = {}
        self.notices = list(self._notices())

    def _expected_gaps(self) -> np.ndarray:
        """Mark the cells that the rest of their row says should be empty.

        An example is a living patient's cause of death. A column's doubtful cells follow the
        majority, so that similar rows are treated alike.
        """
        codec, filled = self.model.codec, np.ones(self._gaps.shape, np.float32)
        usual = 1 - np.array(codec.gaps[: filled.shape[1]])
        incomplete = np.flatnonzero((self._gaps & (usual < 1)).any(1))
        for rows in (
            incomplete[part] for part in spans(len(incomplete), self._generation.batch_size)
        ):
            wide = codec.ruleset.widened(self._values[rows])
            empty = self._generation.row_sampler.chances_of_gaps(wide, ~np.isnan(wide))
            filled[rows] = 1 - empty[:, : len(usual)]
        doubtful = self._gaps & (filled < np.minimum(UNLIKELY, usual / 2))
        sure = doubtful & (filled < np.minimum(VERY_UNLIKELY, usual / 4))
        expected = sure | (doubtful & (2 * sure.sum(0) > doubtful.sum(0)))
        for rule in (rule for rule in codec.rules if isinstance(rule, Gap)):
            (target, source), broken = rule.places, rule.broken(self._values)
            expected[:, target] &= ~broken | self._gaps[:, source]
        return expected

    def _notices(self) -> Iterator[str]:
        rules = self.model.codec.rules
        ruled = {rule.places[0] for rule in rules if isinstance(rule, Gap) and rule.exact}
        for place, count in enumerate(self._expected.sum(0)):
            if count and place not in ruled:
                yield (
                    f"{count:,} cell(s) of column {self._rows.cells[place].name!r} stay empty, as "
                    "they do in nearly all such rows. To fill them, mark them in `mask`."
                )
        every = self._gaps | self._expected
        for cells, unseen, gaps in zip(self._rows.cells, self._unseen.T, every.T, strict=True):
            distinct = range(len(cells.distinct))
            new, kept = (
                np.isin(distinct, cells.codes[unseen]),
                np.isin(distinct, cells.codes[~gaps]),
            )
            if new.any():
                yield f"{cells.describe(new)}, is new: it is kept, and not used."
            like_gaps = kept & cells.markers
            if like_gaps.any() and not gaps.any():
                yield f"{cells.describe(like_gaps)}, is a category, unless `missing` names it."
        for rule in self.model.codec.rules:
            broken = rule.broken(self._values) & ~self._gaps[:, rule.places].any(1)
            if broken.any():
                breach = describe_breach(rule, broken, self._rows.sheet.places)
                yield f"The rule {breach}. Known cells are not changed."

    def _completed(self, numbers: np.ndarray, rows: range, draw: int | None) -> np.ndarray:
        """Complete rows with draw number `draw`, or with a best guess if that is None.

        A row for which no attempt obeys the rules keeps its missing cells.
        """
        rules, row_sampler, seed = (
            self.model.codec.ruleset,
            self._generation.row_sampler,
            self.settings.seed,
        )
        values, known = self._values[numbers], ~self._gaps[numbers]
        request = Request.of(rules.widened(values), rules.widened_mask(known), whole=True)
        if draw is None:
            first = row_sampler.guess(request, seed, rows)
        else:
            first = row_sampler.attempt(
                request, row_sampler.start(request, Draws([seed, 7, draw], rows, 64))
            )
        key = [seed, 8, draw or 0]
        result = row_sampler.redraw(request, first, key, rows, MOST_ATTEMPTS, fail_fast=False)
        for row in np.flatnonzero(~result.good):
            self._unmet.setdefault(int(numbers[row]), row_sampler.fault(result.faults[:, row]))
        return np.where(result.good[:, None], result.values[:, : rules.shown], values)

    def __iter__(self) -> Iterator[np.ndarray]:
        incomplete, draws = np.flatnonzero(self._gaps.any(1)), self.settings.draws
        for rows in spans(len(incomplete), self._generation.batch_size):
            each = range(draws) if draws else [None]
            yield np.stack([self._completed(incomplete[rows], rows, draw) for draw in each], 1)

    def _table(self, style: str, track: Track) -> pd.DataFrame:
        values, incomplete = (
            self._values[:, None].repeat(self.settings.draws or 1, 1),
            self._gaps.any(1),
        )
        if incomplete.any():
            sampled = np.concatenate(list(track(self, int(incomplete.sum()))))
            values[incomplete] = np.where(self._gaps[incomplete, None], sampled, values[incomplete])
        self.filled = int((self._gaps & ~np.isnan(values).all(1))[:, self._shown].sum())
        if rows := sorted(self._unmet):
            warnings.warn(
                f"{len(rows):,} row(s) keep their gaps, as {MOST_ATTEMPTS} attempts found no "
                f"values for them. The first is {self._rows.sheet.place(rows[0])}, where none "
                f"satisfied {self._unmet[rows[0]]}.",
                stacklevel=2,
            )
        return with_filled_cells(self._rows, values.reshape(-1, values.shape[2]), self._gaps, style)

    def result(self) -> pd.DataFrame:
        return self._table("typed", track)

    def write(self, paths: dict[str, Path], track: Track) -> None:
        path = paths["values"]
        style = formats.output_format(path, self.count * (self.settings.draws or 1)).style
        formats.write(path, [self._table(style, track)], self._rows.sheet.dialect)
