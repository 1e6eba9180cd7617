"""What a student can learn from: its teacher's samples, or the user's items."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.batches.dropout import drop_out
from undiffuse.batches.rows import batch_rows, spans
from undiffuse.core import Condition, Draws
from undiffuse.core.devices import send
from undiffuse.generation import Conditions, Generation
from undiffuse.training.loop import Batch

FEWEST_POOLED, MOST_POOLED_ITEMS, MOST_POOLED_VALUES = 8, 2**17, 2**26
ROUGH_CALLS = 10  # For samples that are only learned from.


class Pool(NamedTuple):
    """Encoded items, and what each was given."""

    items: Tensor
    condition: Condition

    @staticmethod
    def join(parts: list["Pool"]) -> "Pool":
        items, conditions = zip(*parts, strict=True)
        return Pool(torch.cat(items), Condition.join(conditions))


Source = Callable[[int, Draws], Pool]  # From a batch's number, and draws for its conditions.


class Teacher:
    """A model that is being distilled.

    Args:
        generation: Its samples, under the guidance that is to be distilled in.
        conditions: Those that the student is for.
        calls: On how many items the whole budget could call it.
        batch_size: Of the student's batches.
        seed: Of the run.

    Attributes:
        reference: Finely solved samples, against which the student is measured.
        data: The user's items, if they are of use.
        teaches_cells: Whether the student learns to be told some of an item's values.
    """

    def __init__(
        self,
        generation: Generation,
        conditions: Conditions,
        calls: float,
        batch_size: int,
        seed: int,
    ) -> None:
        self.generation, self._conditions, self._calls = generation, conditions, calls
        self.batch_size, self._seed = batch_size, seed
        self.data: Source | None = None
        self.teaches_cells = False
        most = 512 if generation.layout.spatial else 2000
        self.reference = self._pool(generation, 0.04, most).items

    def afforded(self, share: float, calls: int, most: int = MOST_POOLED_ITEMS) -> list[range]:
        """Batches of as many samples, of `calls` each, as that share of the budget pays for."""
        passes = 2 if self.generation.guidance else 1
        most = min(most, MOST_POOLED_VALUES // self.generation.layout.size)
        count = min(most, int(share * self._calls / calls / passes))
        return list(spans(max(FEWEST_POOLED, count), self.generation.batch_size))

    def _pool(self, generation: Generation, share: float, most: int) -> Pool:
        batches = self.afforded(share, len(generation.plan.solvers), most)
        parts = [Pool(generation.encoded(r), generation.start(r).condition) for r in batches]
        return Pool.join(parts)

    def samples(self, share: float, most: int = MOST_POOLED_ITEMS) -> Pool:
        """Roughly solved samples, from other noise than the reference's."""
        steps = ROUGH_CALLS if self.generation.layout.spatial else None
        seed = self.generation.settings.seed ^ 3 << 61
        return self._pool(self.generation.varied(steps=steps, seed=seed), share, most)

    def rows(self, count: int, number: int) -> np.ndarray:
        """Which of `count` items the batch `number` holds."""
        return batch_rows(np.arange(count), self.batch_size, self._seed, number)

    def pooled(self, pool: Pool) -> Source:
        """Batches of a pool."""

        def source(number: int, draws: Draws) -> Pool:
            rows = send(torch.from_numpy(self.rows(len(pool.items), number)), pool.items.device)
            return Pool(pool.items[rows], pool.condition[rows])

        return source

    def drawn_conditions(self, number: int, draws: Draws) -> Condition:
        """Labels and conditions for a batch that no item decides."""
        stated = self._conditions.items
        condition = self._conditions(self.rows(len(stated) if stated else 1, number))
        if condition.label:
            condition |= self._conditions.drawn_labels(draws.uniform())
        if self.generation.draws_own:
            like = self.reference[:1].expand(self.batch_size, *self.reference.shape[1:])
            condition = self.generation.completed(condition, draws.normal(like))
        return condition

    def shown(self, pool: Pool, number: int, draws: Draws) -> Condition:
        """What the student is told of some items: not all of their condition, and some cells."""
        condition = drop_out(pool.condition, draws.uniform)
        if not self.teaches_cells:
            return condition
        rng = np.random.default_rng([self._seed, number, 4])
        return condition | self.generation.cells_to_teach(pool.items, rng)

    def batches(self, source: Source, as_given: bool = False) -> Callable[[int], Batch]:
        """The student's batches. Unless `as_given`, their conditions are what `shown` makes."""
        size, device = self.batch_size, self.generation.model.device

        def batch(number: int) -> Batch:
            noises, choices = (
                Draws([self._seed, number, k], range(size), size, device) for k in (2, 3)
            )
            pool = source(number, choices)
            condition = pool.condition if as_given else self.shown(pool, number, choices)
            return Batch(pool.items, condition, noises)

        return batch
