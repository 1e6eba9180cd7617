"""Draw rows, check them against the rules, and redraw those that fail, for any head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.kinds.table.codec import TableCodec
from undiffuse.kinds.table.drawing.randomness import AttemptDraws
from undiffuse.kinds.table.drawing.request import FREE, Request
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Start
from undiffuse.parts.generation.loop import final_state, require_finite
from undiffuse.parts.samplers import Plan

CodecT = TypeVar("CodecT", bound=TableCodec)
MOST_AT_ONCE = 2048  # The most further attempts in one batch, for all rows together.
# After this many attempts, conditions may take a row outside the range that a rule has seen.
PATIENCE = 32


class CheckedRows(NamedTuple):
    """Wide rows, and a mask of their `faults`, of shape (rules + 2, B).

    The mask has one row for each rule. The next marks an unmet range or set, and the last a value
    outside what the data has for a rule.
    """

    values: np.ndarray
    faults: np.ndarray

    @property
    def good(self) -> np.ndarray:
        """A mask of the rows without any fault."""
        return np.logical_not(self.faults.any(0))


class RowScores(NamedTuple):
    """The scores of rows: log p of independent cells, the model's gain, and its standard error."""

    independent: np.ndarray
    gain: np.ndarray
    error: np.ndarray


class RowSampler(ABC, Generic[CodecT]):
    """The source of one model's rows, under one sampling plan. A subclass handles one head.

    Attributes:
        guess_solver: The solver and its NFE for each of the samples behind a best guess.
    """

    guess_solver: ClassVar[tuple[str, int]]

    def __init__(self, model: ModelParts[CodecT], plan: Plan) -> None:
        self.model, self.codec, self.plan = model, model.codec, plan

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The default number of rows to draw at once."""

    @abstractmethod
    def start(
        self, request: Request, draws: Draws, quasi_random: tuple[int, range] | None = None
    ) -> Start:
        """Return the starting noise and the condition for the requested rows.

        If all rows have the same request, `quasi_random` holds a seed and the rows' indices, for
        quasi-random sampling.
        """

    @abstractmethod
    def guess(self, request: Request, seed: int, rows: range) -> CheckedRows:
        """Fill the cells that are not fixed with the likeliest category or the mean number."""

    @abstractmethod
    def score(self, values: np.ndarray, strata: int, draws: Draws) -> RowScores:
        """Score wide rows, with `strata` noise levels for their numbers."""

    @abstractmethod
    def cell_surprises(self, values: np.ndarray, suspect: np.ndarray) -> np.ndarray:
        """Return each cell's surprise in nats, given the row's cells that are not `suspect`."""

    def chances_of_gaps(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the chance that each cell of wide rows is empty, given the `known` ones."""
        return np.broadcast_to(self.codec.gaps, values.shape)

    @abstractmethod
    def values(self, end: Tensor, condition: Condition, request: Request) -> np.ndarray:
        """Decode the end of a solve to wide rows."""

    def check(self, request: Request, drawn: np.ndarray) -> CheckedRows:
        """Put in the fixed cells, enforce the rules, and mark what is still wrong."""
        rules, (low, high) = self.codec.ruleset, self.codec.extremes
        drawn = np.where(request.fixed, request.values, drawn)
        values = rules.enforce(drawn, request.fixed, high - low)
        outside = ((values != drawn) & ((values < low) | (values > high)))[:, : rules.shown]
        outside = outside.any(1) | rules.lacks_distance(values)
        for rule in rules.rules:
            outside |= rule.unsupported(values, request.fixed)
        faults = [rules.rejected(values, request.fixed), request.unmet(values), outside]
        return CheckedRows(values, np.vstack(faults))

    @torch.no_grad()
    def attempt(self, request: Request, start: Start) -> CheckedRows:
        """Solve from `start` once, and check the rows."""
        end = require_finite(final_state(self.plan, start))
        return self.check(request, self.values(end, start.condition, request))

    def redraw(
        self,
        request: Request,
        first: CheckedRows,
        key: Sequence[int],
        rows: range,
        most: int,
        fail_fast: bool,
    ) -> CheckedRows:
        """Replace each faulty row of `first` by the first good one of up to `most` new attempts.

        Each attempt has its own random key, so the result does not depend on the batch. Rows get
        ever more attempts at once. If `fail_fast`, the first faulty row runs ahead of the others,
        and the work stops as soon as one row has used up its attempts.
        """
        values, faults = first.values.copy(), first.faults.copy()
        made, steered = (
            np.zeros(len(values), int),
            (request.fixed | (request.chosen != FREE)).any(1),
        )
        while len(left := np.flatnonzero(faults.any(0) & (made < most))):
            counts = 1 + 3 * made[left]
            counts[0] *= 16 if fail_fast else 1
            counts = np.minimum(counts, most - made[left])
            taken = max(1, int(np.searchsorted(counts.cumsum(), MOST_AT_ONCE, "right")))
            left, counts = left[:taken], counts[:taken]
            owner, starts = left.repeat(counts), counts.cumsum() - counts
            numbers = made[owner] + np.arange(len(owner)) - starts.repeat(counts)
            again, draws = request[owner], AttemptDraws(key, rows.start + owner, numbers)
            new = self.attempt(again, self.start(again, draws))
            new.faults[-1] &= ~(steered[owner] & (numbers >= PATIENCE))
            best = np.minimum.reduceat(np.where(new.good, range(len(owner)), len(owner)), starts)
            best = np.where(best < len(owner), best, starts)
            values[left], faults[:, left] = new.values[best], new.faults[:, best]
            made[left] += counts
            if fail_fast and (faults.any(0) & (made >= most)).any():
                faults[:, made < most] = False
                break
        return CheckedRows(values, faults)

    def fault(self, faults: np.ndarray) -> str:
        """Describe the first of one row's faults, for a message."""
        texts = [f"the rule {rule.text!r}" for rule in self.codec.rules]
        return [*texts, "all conditions at once", "the range that the data has for a rule"][
            faults.argmax()
        ]

    def mean(self, samples: np.ndarray, place: int, weights: np.ndarray) -> np.ndarray:
        """Average one column's samples, (samples, rows).

        A far-off or missing value is the result only if most samples have one.
        """
        odd = np.isin(samples, self.codec.peaks[place].far) | np.isnan(samples)
        usual = (weights * ~odd).sum(0)
        mean = np.where(odd, 0, weights * samples).sum(0) / usual.clip(1e-12)
        rounded = self.codec.marginals[place].rounded(mean)
        return np.where(usual < weights.sum(0) / 2, commonest(samples, weights), rounded)


def commonest(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the value with the most weight in each column of (samples, rows). Ties go low."""
    order = samples.argsort(0)
    values, weights = (np.take_along_axis(each, order, 0) for each in (samples, weights))
    codes = np.nan_to_num(values, nan=np.inf)
    totals = np.stack([(weights * (codes == each)).sum(0) for each in codes])
    return values[totals.argmax(0), np.arange(values.shape[1])]
