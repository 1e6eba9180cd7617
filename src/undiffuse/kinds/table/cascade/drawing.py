"""Draw rows from a `Cascade`: the chain draws their states, and the solver places their numbers."""

from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.files.columns.column import ORDERED
from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.kinds.table.cascade.conditioning import propose
from undiffuse.kinds.table.cascade.head import Cascade, normal_score
from undiffuse.kinds.table.cascade.made import MADE
from undiffuse.kinds.table.cascade.scoring import cell_surprises, chances_of_gaps, score
from undiffuse.kinds.table.drawing.randomness import AttemptDraws, sobol_points, uniform
from undiffuse.kinds.table.drawing.request import Request
from undiffuse.kinds.table.drawing.sampler import CheckedRows, RowSampler, RowScores, commonest
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Start
from undiffuse.runtime.devices import send

# These constants are heuristic. Importance weights raised to a power below 1 vary less, which is
# worth the bias in a best guess.
PROPOSALS, GUESS_SAMPLES, WEIGHT_POWER = 12, 32, 0.5


class CascadeSampler(RowSampler[CascadeCodec]):
    """The row sampler for a cascade, which meets conditions by importance sampling."""

    guess_solver = "angular", 3

    @cached_property
    def head(self) -> Cascade:
        assert isinstance(self.model.denoiser, Cascade)
        return self.model.denoiser

    @cached_property
    def chain(self) -> MADE:
        assert isinstance(self.head.chain, MADE)
        return self.head.chain

    @property
    def batch_size(self) -> int:
        """The default batch size, which is large since the chain does many small operations."""
        values = 2**21 if self.model.device.type == "cpu" else 2**23
        return max(256, min(2**15, values // len(self.chain.degree)))

    def _start(
        self, values: np.ndarray, known: np.ndarray, states: Tensor, leftover: Tensor, draws: Draws
    ) -> Start:
        """Build a start whose noise is the remainder of the uniforms that chose the states."""
        codec, channels = self.codec, self.head.channels_of(states)
        normals = normal_score(leftover[:, self.head.variable])
        told = torch.zeros_like(normals)
        if known.any():
            x = codec.encode_wide(values, uniform(draws, values.shape))
            told = send(x[:, : codec.layout.numbers], self.model.device)
        condition = codec.cells(torch.cat([told, channels], 1), known, np.ones_like(known))
        return Start(torch.cat([normals, 0 * channels], 1), condition, draws)

    def _resampled(self, request: Request, draws: Draws) -> Start:
        """Make several proposals for each row, and pick one by weight with the Gumbel-max trick."""
        count, rows, parts = len(self.codec.owners), np.arange(len(request)), []
        numbers = uniform(draws, (len(rows), PROPOSALS, count + request.values.shape[1] + 1))
        gumbel = -np.log(-np.log(numbers[..., -1].clip(1e-12, 1 - 1e-12)))
        for part in spans(len(rows), max(1, self.batch_size // PROPOSALS)):
            own = numbers[part].reshape(len(part) * PROPOSALS, -1)
            many = request[rows[part].repeat(PROPOSALS)]
            values, known, drawn, weight = propose(
                self.codec, self.chain, many, *np.split(own, [count], 1)
            )
            best = (weight.cpu().numpy().reshape(-1, PROPOSALS) + gumbel[part]).argmax(1)
            best += PROPOSALS * np.arange(len(part))
            chosen = send(torch.from_numpy(best), self.model.device)
            parts.append((values[best], known[best], drawn.states[chosen], drawn.leftover[chosen]))
        told, cells, states, leftover = zip(*parts, strict=True)
        return self._start(
            np.vstack(told), np.vstack(cells), torch.cat(states), torch.cat(leftover), draws
        )

    def start(
        self, request: Request, draws: Draws, quasi_random: tuple[int, range] | None = None
    ) -> Start:
        if request.asks:
            return self._resampled(request, draws)
        count = len(self.codec.owners)
        points = (
            sobol_points(*quasi_random, count)
            if quasi_random
            else uniform(draws, (len(request), count))
        )
        levels = send(torch.from_numpy(points.astype(np.float32)), self.model.device)
        drawn = self.chain.draw(levels.long(), levels < 0, levels, {})
        return self._start(request.values, request.fixed, drawn.states, drawn.leftover, draws)

    def values(self, end: Tensor, condition: Condition, request: Request) -> np.ndarray:
        cells = condition.cells
        assert cells is not None
        return self.codec.decode_wide(cells.values.where(cells.given, end))

    def guess(self, request: Request, seed: int, rows: range) -> CheckedRows:
        """Guess the commonest category and the mean number, from weighted samples.

        Where those together break a rule, the guess is the heaviest sample that obeys the rules.
        """
        codec, count = self.codec, len(self.codec.owners)
        shift = AttemptDraws([seed, 7], np.asarray(rows), 0).uniforms(count)
        attempted, logs = [], []
        for number, point in enumerate(sobol_points(seed, range(GUESS_SAMPLES), count), 1):
            draws = AttemptDraws([seed, 7], np.asarray(rows), number)
            values, known, drawn, log = propose(
                codec, self.chain, request, (shift + point) % 1, shift
            )
            start = self._start(values, known, drawn.states, drawn.leftover, draws)
            attempted.append(self.attempt(request, start))
            logs.append(WEIGHT_POWER * log.cpu().numpy().astype(float))
        samples, faults = (np.stack(parts) for parts in zip(*attempted, strict=True))
        weights = softmax(np.stack(logs) - 1e5 * faults.any(1), 0)
        guess = np.empty(samples.shape[1:])
        for place, column in enumerate(codec.ruleset.columns):
            own = samples[..., place]
            if column.kind in ORDERED:
                guess[:, place] = self.mean(own, place, weights)
            else:
                guess[:, place] = commonest(own, weights)
        best, first = self.check(request, guess), (weights.argmax(0), np.arange(len(guess)))
        return CheckedRows(
            np.where(best.good[:, None], best.values, samples[first]),
            faults.transpose(0, 2, 1)[first].T & ~best.good,
        )

    def score(self, values: np.ndarray, strata: int, draws: Draws) -> RowScores:
        return score(self.codec, self.head, values, strata, draws)

    def cell_surprises(self, values: np.ndarray, suspect: np.ndarray) -> np.ndarray:
        return cell_surprises(self.codec, self.chain, values, suspect)

    def chances_of_gaps(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        return chances_of_gaps(self.codec, self.chain, values, known)
