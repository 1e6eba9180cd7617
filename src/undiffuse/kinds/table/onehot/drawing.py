"""Draw rows from a `OneHotHead`, which was trained with known cells and is simply told them."""

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.files.columns.column import ORDERED
from undiffuse.kinds.table.dependence import number_dependence
from undiffuse.kinds.table.drawing.randomness import uniform
from undiffuse.kinds.table.drawing.request import Request
from undiffuse.kinds.table.drawing.sampler import CheckedRows, RowSampler, RowScores, commonest
from undiffuse.kinds.table.marginals.distributions import Discrete
from undiffuse.kinds.table.onehot.codec import OneHotCodec
from undiffuse.kinds.table.onehot.dependence import category_dependence
from undiffuse.kinds.table.onehot.head import OneHotHead
from undiffuse.parts.generation import Start

GUESS_SAMPLES = 24
FIRST_CALLS = 4  # The number of those samples whose first call decides which category is likeliest.


class OneHotSampler(RowSampler[OneHotCodec]):
    """The row sampler for a one-hot model. It meets a range or a set only by drawing again."""

    guess_solver = "dpm++2m", 8

    @property
    def batch_size(self) -> int:
        """The default batch size, which is large since the head does many small operations."""
        return max(2 * self.model.batch_size(), 256)

    def _condition(self, request: Request, draws: Draws) -> Condition:
        codec, values = self.codec, request.values
        known = request.fixed & codec.usable(values)
        if request.whole:
            values = np.where(known, values, codec.extremes[0])
        x = codec.encode_wide(values, uniform(draws, values.shape)).to(self.model.device)
        return Condition(cells=codec.cells(x, known, request.fixed | request.whole))

    def start(
        self, request: Request, draws: Draws, quasi_random: tuple[int, range] | None = None
    ) -> Start:
        """Return the starting noise and the condition, drawn in the same order as in format 1."""
        like = torch.empty(len(request), self.codec.layout.size, device=self.model.device)
        if request.whole:
            condition = self._condition(request, draws)
            return Start(draws.normal(like), condition, draws)
        noise = draws.normal(like)
        if not request.fixed.any():
            draws.uniform()
            return Start(noise, Condition(), draws)
        return Start(noise, self._condition(request, draws), draws)

    def values(self, end: Tensor, condition: Condition, request: Request) -> np.ndarray:
        return self.codec.decode_wide(end, request.whole)

    @torch.no_grad()
    def guess(self, request: Request, seed: int, rows: range) -> CheckedRows:
        """Guess the likeliest category and the mean number, from antithetic pairs of samples."""
        (denoiser, levels, _), codec, first_calls, solved = self.plan, self.codec, [], []
        for number in range(GUESS_SAMPLES):
            start = self.start(request, Draws([seed, 7, number // 2], rows, 64))
            start = start._replace(noise=(-1) ** number * start.noise)
            if number < FIRST_CALLS:  # At the top level, the estimate sees only the known cells.
                x = denoiser.prior.start(start.noise, levels[0])
                first_calls.append(denoiser(x, levels[0], start.condition).clean)
            solved.append(self.attempt(request, start).values)
        samples, guess = np.stack(solved), codec.decode_wide(torch.stack(first_calls).mean(0), True)
        equal = np.ones(samples.shape[:2])
        for place, marginal in enumerate(codec.marginals):
            if codec.ruleset.columns[place].kind in ORDERED:
                guess[:, place] = self.mean(samples[..., place], place, equal)
            elif isinstance(marginal, Discrete) and len(marginal.bases) > 1:
                # The likeliest digits may not go together.
                guess[:, place] = commonest(samples[..., place], equal)
        return self.check(request, guess)

    def cell_surprises(self, values: np.ndarray, suspect: np.ndarray) -> np.ndarray:
        """Rate each cell alone: a number by the share of its tail, and a category by its share."""
        chances = np.ones(values.shape)
        for place, marginal in enumerate(self.codec.marginals):
            cells = values[:, place]
            if isinstance(marginal, Discrete):
                own = np.exp(marginal.log_probability(cells, self.codec.rows))
                own /= max(marginal.shares)
            else:
                low, high = marginal.interval(cells)
                own = 2 * np.minimum(high, 1 - low)
            chances[:, place] = np.where(np.isnan(cells), self.codec.gaps[place] or 1, own)
        return -np.log(chances.clip(1e-9, 1))

    def score(self, values: np.ndarray, strata: int, draws: Draws) -> RowScores:
        head, codec = self.model.denoiser, self.codec
        assert isinstance(head, OneHotHead)

        def encode() -> Tensor:
            return codec.encode_wide(values, uniform(draws, values.shape)).to(self.model.device)

        cells = codec.cells(encode(), codec.usable(values), np.ones(values.shape, bool))
        of_numbers = number_dependence(head, cells, encode, strata, draws)
        gain, error = torch.stack(of_numbers).cpu().numpy()
        gain += category_dependence(head, cells, codec.order).cpu().numpy()
        return RowScores(codec.log_independent(values), gain, error)
