"""Synthetic rows, which keep the table's rules and any conditions on their cells."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.kinds.table.cascade.drawing import CascadeSampler
from undiffuse.kinds.table.codec import TableCodec
from undiffuse.kinds.table.drawing.given import Given
from undiffuse.kinds.table.drawing.request import Request
from undiffuse.kinds.table.drawing.sampler import CheckedRows, RowSampler
from undiffuse.kinds.table.frames import frame
from undiffuse.kinds.table.onehot.drawing import OneHotSampler
from undiffuse.kinds.table.writer import RowWriter
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation, Start, Teaching, Writer
from undiffuse.settings import Sampling

TableModel = ModelParts[TableCodec]
ROW_SAMPLERS: dict[str, type[RowSampler]] = {"cascade": CascadeSampler, "mixed": OneHotSampler}
MOST_ATTEMPTS = 4096  # The most times that one row is drawn.


class RowGeneration(Generation[TableCodec]):
    """Synthetic rows. `n` cycles through a table of conditions, and each gets `draws` rows.

    Attributes:
        given: The conditions on the rows' cells.
        row_sampler: The sampler for this model's head, which also checks rows against the rules.
    """

    def __init__(
        self, model: TableModel, settings: Sampling, always_labelled: bool = False
    ) -> None:
        # The shares of the categories were balanced at the precision "auto".
        settings = replace(settings, precision=settings.precision or "auto")
        super().__init__(model, settings, always_labelled)
        codec, stated = model.codec, cast(Any, settings.given)
        self.row_sampler = ROW_SAMPLERS[codec.head](model, self.plan)
        self.given = stated if isinstance(stated, Given) else Given(codec, stated)
        if self.given.request.fixed.any() and not model.config.known_cells:
            raise InputError(
                "This generator was not trained with known cells, which `given` needs: distil it "
                "again, or sample from its teacher."
            )
        if stated is not None:
            self.settings = replace(self.settings, given=cast(Any, self.given))
        self.default_count = len(self.given.sheet) if self.given.sheet else None
        self.default_batch_size = self.row_sampler.batch_size
        self.teaching = Teaching(
            draw_known_values=lambda x, rng: codec.random_cells(x, codec.decode_wide(x), rng)
        )

    def _request(self, rows: range) -> Request:
        request = self.given.request
        return request[self.condition_numbers(rows) % len(request)]

    def start(self, rows: range) -> Start:
        seed = self.settings.seed
        quasi_random = (seed, rows) if len(self.given.request) == 1 else None
        has_categories = self.model.codec.layout.numbers < self.layout.size
        draws = Draws([seed], rows, 256) if has_categories else self.draws(rows)
        return self.row_sampler.start(self._request(rows), draws, quasi_random)

    def first_attempt(self, rows: range) -> CheckedRows:
        """Draw the rows numbered `rows` once, and check them against the rules."""
        return self.row_sampler.attempt(self._request(rows), self.start(rows))

    def accepted(self) -> np.ndarray:
        """Draw all rows once, and return those that keep the rules."""
        attempts = map(self.first_attempt, spans(self.count, self.batch_size))
        return np.concatenate([each.values[each.good] for each in attempts])

    def decode_batch(self, rows: range) -> np.ndarray:
        key, request = [self.settings.seed, 8], self._request(rows)
        first = self.first_attempt(rows)
        result = self.row_sampler.redraw(request, first, key, rows, MOST_ATTEMPTS, fail_fast=True)
        if not result.good.all():
            row = int(result.good.argmin())
            where = self.given.where(self.condition_numbers(rows)[row] % len(self.given.request))
            asked = self.settings.given is not None
            fault = self.row_sampler.fault(result.faults[:, row])
            remedy = "ask for less" if asked else "train for longer, or with `rules=False`"
            raise InputError(
                f"No row{f' for `given`{where}' * asked} satisfied {fault} in {MOST_ATTEMPTS:,} "
                f"attempts: {remedy}."
            )
        return result.values[:, : self.model.codec.ruleset.shown]

    def writer(self) -> Writer:
        return RowWriter(self.batches(), self.count, self.model.codec, self.settings)

    def preview(self, path: Path, batch_size: int) -> None:
        """Save a .csv. Rows that break a rule are left out: redrawing them could take long."""
        codec, rows = self.model.codec, self.with_settings(n=100).accepted()
        rows = frame(codec, rows[:, : codec.ruleset.shown], 0, "text")
        rows.to_csv(path.with_suffix(".csv"), index=False)
