"""Filling a table's gaps. The network was trained with known cells, so it is simply told them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import mode
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.data.batches import spans
from undiffuse.data.sources import as_array
from undiffuse.errors import InputError
from undiffuse.model.generation import Generation
from undiffuse.sampling import solve
from undiffuse.settings import Filling, Sampling
from undiffuse.tables.columns import ORDERED
from undiffuse.tables.patching import patched

if TYPE_CHECKING:
    from undiffuse.model.table import TableModel

VOTES, VOTE_STEPS = 24, 8  # The samples behind a best guess, and the calls for each.


def uniform(draws: Draws, like: np.ndarray) -> np.ndarray:
    return torch.special.ndtr(draws.normal(torch.from_numpy(like))).numpy()


class Imputation:
    """One filling. Iterating gives batches of values, (B, draws, columns), for `table`."""

    def __init__(self, model: TableModel, data: Any, mask: Any, asked: Filling) -> None:
        model.density("Filling")
        model.labels(asked.label, 0)
        self.model, self.asked, self.rows = model, asked, model.read(data, asked)
        self.values, sheet = self.rows.arrays.copy(), self.rows.sheet
        if mask is not None:
            if (mask := as_array(mask) != 0).shape != sheet.cells.shape:
                raise InputError(
                    f"--mask has shape {mask.shape}, and the table {sheet.cells.shape}."
                )
            self.values[mask[:, [cells.place for cells in self.rows.cells]]] = np.nan
        self.gaps = np.isnan(self.values) & np.less(model.codec.gaps, 1)
        self.filled, self.notices = int(self.gaps.sum()), []
        self._ordered = np.array([column.kind in ORDERED for column in self.rows.spelt])
        self._unseen = ~np.isnan(self.values) & ~model.codec.usable(self.values)
        for cells, unseen, gaps in zip(self.rows.cells, self._unseen.T, self.gaps.T, strict=True):
            new, used = (
                np.isin(range(len(cells.distinct)), cells.codes[at]) for at in (unseen, ~gaps)
            )
            if new.any():
                self.notices.append(f"{cells.describe(new)}, is new: it is kept, and not used.")
            if (odd := used & cells.markers).any() and not gaps.any():
                self.notices.append(
                    f"{cells.describe(odd)}, is a category, unless --missing names it."
                )
        steps = asked.steps or (None if asked.draws else VOTE_STEPS)
        self._way = Generation(
            model, Sampling(steps=steps, solver=None if asked.draws else "dpm++2m")
        )

    @torch.no_grad()
    def _draw(self, batch: np.ndarray, draws: Draws, sign: int, votes: list[Tensor]) -> np.ndarray:
        """A sample. The first call's estimate, which sees only the known cells, joins `votes`."""
        codec, way, unknown = self.model.codec, self._way, np.isnan(batch)
        present = np.where(unknown, np.array(codec.low), batch)
        x = codec.spread(present, uniform(draws, batch)).to(self.model.device)
        condition = codec.condition(x, ~unknown, np.ones_like(unknown))
        start = way.denoiser.prior.colour(sign * draws.normal(x), way.levels[0])
        if not self.asked.draws and len(votes) < 4:
            votes.append(way.denoiser(start, way.levels[0], condition).clean)
        return codec.decode(
            solve(way.denoiser, start, way.levels, way.solvers, condition, draws), True
        )

    def _guess(self, batch: np.ndarray, rows: range) -> np.ndarray:
        """The likeliest category, and the mean number, from pairs of opposite noises."""
        codec, votes = self.model.codec, []  # type: ignore[var-annotated]
        keys = ((Draws([self.asked.seed, 7, i // 2], rows, 64), (-1) ** i) for i in range(VOTES))
        samples = np.stack([self._draw(batch, *key, votes) for key in keys])
        guess = codec.decode(torch.stack(votes).mean(0), whole=True)
        for place, own in enumerate(codec.marginals):
            if self._ordered[place]:
                guess[:, place] = own.rounded(samples[..., place].mean(0))
            elif len(getattr(own, "bases", ())) > 1:  # The likeliest digits may not go together.
                guess[:, place] = mode(samples[..., place]).mode
        return guess

    def __iter__(self) -> Iterator[np.ndarray]:
        wanting, count = np.flatnonzero(self.gaps.any(1)), self.asked.draws or 1
        for rows in spans(len(wanting), self.asked.batch_size or self.model.batch_size()):
            batch = np.where(self._unseen[wanting[rows]], np.nan, self.values[wanting[rows]])
            keys = (Draws([self.asked.seed, 7, draw], rows, 64) for draw in range(count))
            samples = (self._draw(batch, key, 1, []) for key in keys)
            yield np.stack([*samples] if self.asked.draws else [self._guess(batch, rows)], 1)

    def table(self, batches: list[np.ndarray], style: str) -> pd.DataFrame:
        values = self.values[:, None].repeat(self.asked.draws or 1, 1)
        if (wanting := self.gaps.any(1)).any():
            values[wanting] = np.where(
                self.gaps[wanting, None], np.concatenate(batches), values[wanting]
            )
        return patched(self.rows, values.reshape(-1, values.shape[2]), self.gaps, style)
