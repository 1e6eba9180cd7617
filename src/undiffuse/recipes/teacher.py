"""What a student can learn from: its teacher's samples, or the user's items."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.parts.batches.dropout import drop_out
from undiffuse.parts.batches.rows import batch_rows, spans
from undiffuse.parts.generation import Conditions, Generation
from undiffuse.runtime.devices import send
from undiffuse.training.loop import Batch

FEWEST_POOLED, MOST_POOLED_ITEMS, MOST_POOLED_VALUES = 8, 2**17, 2**26
MOST_MEASURED = 2**21  # Values in the samples of each measurement.
MEASURED_VECTORS = 2000  # The items that a generator is measured on, unless they are grids.
ROUGH_CALLS = 10  # For samples that are only learned from.
SAMPLED_SHARE = 0.15  # Of the budget, for the teacher's samples that stand in for data.


class Pool(NamedTuple):
    """Encoded items, and what each was given."""

    items: Tensor
    condition: Condition

    def head(self, count: int) -> "Pool":
        return Pool(self.items[:count], self.condition[:count])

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
        wanted: How many items the run can afford to fit a prior to.

    Attributes:
        data: Batches of the user's items, if those come with all that the teacher is given.
        real: A sample of the user's items, if the student is to be like them.
        perception: The features that it was trained in, if the student is to use them.
        teaches_cells: Whether the student learns to be told some of an item's values.
    """

    def __init__(
        self,
        generation: Generation,
        conditions: Conditions,
        calls: float,
        batch_size: int,
        seed: int,
        wanted: int,
    ) -> None:
        self.generation, self._conditions, self._calls = generation, conditions, calls
        self.batch_size, self._seed = batch_size, seed
        self.data: Source | None = None
        self.real: Pool | None = None
        self.perception: Callable[[Tensor], list[Tensor]] | None = None
        self.teaches_cells, self.wanted = False, wanted

    @cached_property
    def reference(self) -> Tensor:
        """What the student is measured against: real items, or else finely solved samples."""
        layout = self.generation.layout
        grids = max(128, min(512, MOST_MEASURED // layout.size))
        most = grids if layout.spatial else MEASURED_VECTORS
        return (self.real or self._pool(self.generation, 0.04, most)).items[:most]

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
        return self._pool(self.generation.with_settings(steps=steps, seed=seed), share, most)

    @cached_property
    def stand_ins(self) -> Pool:
        """As many rough samples as stand in for data."""
        return self.samples(SAMPLED_SHARE)

    @property
    def examples(self) -> Pool:
        """What the student's samples are to be like: `real`, or else the teacher's samples."""
        return self.real or self.stand_ins.head(self.wanted)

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
        if draw_condition := self.generation.teaching.draw_condition:
            like = self.reference[:1].expand(self.batch_size, *self.reference.shape[1:])
            condition = draw_condition(condition, draws.normal(like))
        return condition

    def shown(self, pool: Pool, number: int, draws: Draws) -> Condition:
        """What the student is told of some items: not all of their condition, and some cells."""
        condition = drop_out(pool.condition, draws.uniform)
        draw_known_values = self.generation.teaching.draw_known_values
        if not (self.teaches_cells and draw_known_values):
            return condition
        rng = np.random.default_rng([self._seed, number, 4])
        return condition | draw_known_values(pool.items, rng)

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
