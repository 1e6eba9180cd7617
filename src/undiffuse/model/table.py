"""A model of a table: a DataFrame or a file goes in, and a DataFrame comes out."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from undiffuse.core import Draws, processes
from undiffuse.core.mixed import Mixed
from undiffuse.data.batches import spans
from undiffuse.errors import InputError, choose
from undiffuse.likelihood import dependence
from undiffuse.model.imputation import Imputation, uniform
from undiffuse.model.model import Model
from undiffuse.model.scoring import Scores
from undiffuse.settings import Filling, Reading, Sampling, Scoring
from undiffuse.tables.codec import TableCodec, learned
from undiffuse.tables.marginals import Discrete
from undiffuse.tables.rows import Rows, frame, read_rows
from undiffuse.tables.sheet import Sheet, tidy

STRATA = 32


class TableModel(Model):
    codec: TableCodec
    denoiser: Mixed

    def batch_size(self, backward: bool = False) -> int:
        return max(2 * super().batch_size(backward), 256)

    def needs_arrays(self, what: str) -> None:
        raise InputError(f"{what} is for models of images and arrays, and this one is of a table.")

    def read(
        self, data: Any, reading: Reading | None = None, shaped: bool = True, labels: Any = None
    ) -> Rows:
        if isinstance(data, Rows):
            return data
        return read_rows(data, learned(self.codec.columns), reading or Reading())

    def _given(self, given: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """A row of values, and which of them are given."""
        columns = learned(self.codec.columns)
        values, chosen = np.full(len(columns), np.nan), np.zeros(len(columns), bool)
        places = {tidy(column.name): place for place, column in enumerate(columns)}
        for name, cell in given.items():
            place = choose(places, tidy(name), "column in --given")
            column, own = columns[place], self.codec.marginals[place]
            sheet = Sheet(pd.DataFrame({column.name: [cell]}), "--given")
            value = values[place] = read_rows(sheet, [column], Reading()).arrays[0, 0]
            low, high, listed = (
                self.codec.low[place],
                self.codec.high[place],
                isinstance(own, Discrete),
            )
            on_step = (
                listed
                or not column.step
                or abs(value / column.step - np.round(value / column.step)) < 1e-3
            )
            seen = value in own.values if listed else low <= value <= high and on_step
            if not (seen or (np.isnan(value) and self.codec.gaps[place])):
                texts = column.texts(np.array(own.values[:20] if listed else [low, high]))
                had = ", ".join(texts) if listed else " to ".join(texts)
                steps = "" if on_step else f" in steps of {column.step:g}"
                raise InputError(
                    f"--given {name}={cell} is not in the training data, which has {had}{steps}."
                )
            chosen[place] = True
        return values, chosen

    def known_cells(self, given: Mapping[str, Any], draws: Draws) -> Tensor:
        """The condition that says these cells, for each item of `draws`."""
        batch, flags = (np.tile(each, (len(draws.places), 1)) for each in self._given(given))
        x = self.codec.spread(batch, uniform(draws, batch))
        return self.codec.condition(x, flags & ~np.isnan(batch), flags).to(self.device)

    def conditions(self, asked: Sampling | Scoring) -> None:
        if asked.condition is not None:
            raise InputError("A table takes no --condition: sample with --given COLUMN=VALUE.")
        if getattr(asked, "given", None):
            self.density("--given")

    def arrays(
        self, n: int | None = None, *, noise: Any = None, **settings: Any
    ) -> Iterator[np.ndarray]:
        if noise is not None:
            self.needs_arrays("--noise")
        values, chosen = self._given(settings.get("given") or {})
        return (np.where(chosen, values, batch) for batch in super().arrays(n, **settings))

    def stream(
        self, n: int | None = None, *, style: str = "typed", **settings: Any
    ) -> Iterator[Any]:
        """The rows of `sample`, a batch at a time. `style` "text" spells them as the data did."""
        done, waiting = 0, []
        for batch in self.arrays(n, **settings):
            waiting.append(batch)
            if (count := sum(map(len, waiting))) >= 2**14 or done + count == n:
                yield frame(self.codec, np.concatenate(waiting), done, style)
                done, waiting = done + count, []

    def sample(self, n: int | None = None, **settings: Any) -> Any:
        """A DataFrame of `n` new rows. `given={"sex": "Female"}` fixes some of their cells."""
        return pd.concat(self.stream(n, **settings))

    def fill(self, data: Any, mask: Any = None, **settings: Any) -> Any:
        """The table with a best guess in each gap; or with `draws`, as many samples of each row."""
        job = Imputation(self, data, mask, Filling(**settings))
        for notice in job.notices:
            warnings.warn(notice, stacklevel=2)
        return job.table(list(job), "typed")

    def scores(self, data: Any, **settings: Any) -> Iterator[Scores]:
        asked, codec = Scoring(**settings), self.codec
        self.density("A likelihood")
        self.labels(asked.label, 0)
        self.conditions(asked)
        if asked.method not in (None, "elbo") or asked.variance or asked.probes or asked.tolerance:
            raise InputError("Categories have no density for an ODE: a table takes only --steps.")
        values = self.read(data, asked).arrays

        def score(rows: range) -> Scores:
            batch, draws = values[rows], Draws([asked.seed, 3], rows, 64)

            def encode() -> Tensor:
                return codec.spread(batch, uniform(draws, batch)).to(self.device)

            seen = codec.condition(encode(), codec.usable(batch), np.ones(batch.shape, bool))
            found = dependence.of_numbers(self.denoiser, seen, encode, asked.steps or STRATA, draws)
            gain, error = torch.stack(found).cpu().numpy()
            gain += dependence.of_categories(self.denoiser, seen, codec.order).cpu().numpy()
            own, bits = codec.log_independent(batch), batch.shape[1] * math.log(2)
            terms = {"independent": -own / bits, "dependence": -gain / bits}
            return Scores("elbo", own + gain, -(own + gain) / bits, error, terms)

        return processes.shared(score, spans(len(values), asked.batch_size or self.batch_size()))

    def info(self) -> dict[str, Any]:
        about = {k: v for k, v in super().info().items() if k not in ("shape", "dtype", "range")}
        return {"columns": {str(column.name): column.kind for column in self.codec.columns}} | about
