"""Synthetic rows: with given cells, as DataFrames, and in files of tables."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.errors import InputError
from undiffuse.files.tables import formats
from undiffuse.kinds.table.cascade.drawing import CascadeDrawer
from undiffuse.kinds.table.codec import TableCodec
from undiffuse.kinds.table.drawing.drawer import CheckedRows, Drawer
from undiffuse.kinds.table.drawing.given import Given
from undiffuse.kinds.table.drawing.request import Request
from undiffuse.kinds.table.frames import frame
from undiffuse.kinds.table.notices import lost_unit
from undiffuse.kinds.table.onehot.drawing import OneHotDrawer
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation
from undiffuse.parts.generation.generation import Start, require_finite
from undiffuse.runtime.progress import Track

TableModel = ModelParts[TableCodec]
DRAWERS: dict[str, type[Drawer]] = {"cascade": CascadeDrawer, "mixed": OneHotDrawer}
ROWS_IN_A_FRAME = 2**14  # Spelling values costs less in bulk.
MOST_ATTEMPTS = 4096  # For one row.


class RowGeneration(Generation[TableCodec]):
    usual_precision = "auto"  # As the shares of its categories were balanced in.

    @cached_property
    def drawer(self) -> Drawer:
        return DRAWERS[self.model.codec.head](self.model, self.plan)

    @property
    def usual_batch_size(self) -> int:
        return self.drawer.batch_size

    @property
    def block(self) -> int:
        return 256 if self.layout.numbers < self.layout.size else super().block

    @cached_property
    def given(self) -> Given:
        given = Given(self.model.codec, self.settings.given)
        if given.request.fixed.any() and not self.model.config.known_cells:
            raise InputError(
                "This generator was not trained with known cells, as `given` needs: make it anew, "
                "or sample its teacher."
            )
        return given

    def varied(self, **changes: Any) -> Self:
        """A table of conditions is read once."""
        varied = super().varied(**changes)
        if "given" not in changes:
            varied.given = self.given
        return varied

    @property
    def stated_count(self) -> int | None:
        """`n` cycles through a table of conditions, and each of those gets `draws` rows."""
        count = self.settings.n or (len(self.given.sheet) if self.given.sheet else None)
        return count and count * (self.settings.draws or 1)

    def _request(self, rows: range) -> Request:
        request = self.given.request
        return request[self.conditioned_by(rows) % len(request)]

    def start(self, rows: range) -> Start:
        seed = self.settings.seed
        evenly = (seed, rows) if len(self.given.request) == 1 else None
        return self.drawer.start(self._request(rows), Draws([seed], rows, self.block), evenly)

    def cells_to_teach(self, items: Tensor, rng: np.random.Generator) -> Condition:
        return self.model.codec.random_cells(items, self.model.codec.decode_wide(items), rng)

    def first_attempt(self, rows: range) -> CheckedRows:
        """The wide rows of those numbers, before any is drawn again."""
        return self.drawer.attempt(self._request(rows), self.start(rows))

    def accepted(self) -> np.ndarray:
        """Those of the first attempts that keep the rules."""
        attempts = map(self.first_attempt, spans(self.count, self.batch_size))
        return np.concatenate([each.values[each.good] for each in attempts])

    def decoded(self, rows: range) -> np.ndarray:
        key, request = [self.settings.seed, 8], self._request(rows)
        first = self.first_attempt(rows)
        result = self.drawer.redraw(request, first, key, rows, MOST_ATTEMPTS, hasty=True)
        if not result.good.all():
            row = int(result.good.argmin())
            where = self.given.where(self.conditioned_by(rows)[row] % len(self.given.request))
            asked, fault = self.settings.given is not None, self.drawer.fault(result.faults[:, row])
            remedy = "ask for less" if asked else "train for longer, or with `rules=False`"
            raise InputError(
                f"No row{f' for `given`{where}' * asked} kept to {fault} in {MOST_ATTEMPTS:,} "
                f"attempts: {remedy}."
            )
        return result.values[:, : self.model.codec.ruleset.shown]

    def rounded(self) -> Tensor:
        """As the network gives them: a student is judged before any rule mends its rows."""
        batches = map(self.encoded, spans(self.count, self.batch_size))
        return self.model.codec.rounded(require_finite(torch.cat(list(batches))))

    def stream(self) -> Iterator[pd.DataFrame]:
        done, waiting = 0, []
        for batch in self.batches():
            waiting.append(batch)
            count = sum(map(len, waiting))
            if count >= ROWS_IN_A_FRAME or done + count == self.count:
                values = np.concatenate(waiting)
                yield frame(self.model.codec, values, done, self.settings.style or "typed")
                done, waiting = done + count, []

    def samples(self) -> pd.DataFrame:
        self._refuse_too_many()
        return pd.concat(self.stream())

    def describe(self) -> dict[str, Any]:
        columns = sum(kind != "text" for kind in self.model.codec.describe()["columns"].values())
        draws = self.settings.draws
        rows = [self.count // draws, draws] if draws else [self.count]
        return {"shape": [*rows, columns], "dtype": None}

    def write(self, path: Path, track: Track) -> None:
        style = formats.output_format(path, self.count).style
        for column in () if style == "text" else self.model.codec.columns:
            if notice := lost_unit(column, style, path):
                warnings.warn(notice, stacklevel=2)
        formats.write(path, track(self.varied(style=style).stream(), self.count))

    def preview(self, path: Path, batch_size: int) -> None:
        """Rows that break a rule are left out, as an early model may give few others."""
        codec, rows = self.model.codec, self.varied(n=100).accepted()
        rows = frame(codec, rows[:, : codec.ruleset.shown], 0, "text")
        rows.to_csv(path.with_suffix(".csv"), index=False)
