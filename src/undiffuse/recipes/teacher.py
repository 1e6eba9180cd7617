"""The teacher of a distillation, and the examples that its student learns from."""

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
from undiffuse.training.update import Batch

FEWEST_SAMPLES, MOST_SAMPLES, MOST_VALUES = 8, 2**17, 2**26
MOST_MEASURED = 2**21  # The most values in the samples of one validation.
MEASURED_VECTORS = 2000  # The number of samples in one validation, unless they are grids.
ROUGH_CALLS = 10  # The NFE of samples that serve only as training data.
SAMPLED_SHARE = 0.15  # The share of the budget that is spent on synthetic data.


class Examples(NamedTuple):
    """Examples are encoded items with their conditions."""

    items: Tensor
    condition: Condition

    def head(self, count: int) -> "Examples":
        """Return the first `count` examples."""
        return Examples(self.items[:count], self.condition[:count])

    @staticmethod
    def join(parts: list["Examples"]) -> "Examples":
        """Concatenate several sets of examples."""
        items, conditions = zip(*parts, strict=True)
        return Examples(torch.cat(items), Condition.join(conditions))


# A source maps a batch's number, and the draws for its conditions, to the batch's examples.
Source = Callable[[int, Draws], Examples]


class Teacher:
    """A teacher is a model that is being distilled, with the data that its student may use.

    Args:
        generation: The source of its samples, under the guidance that the student is to learn.
        conditions: The conditions that the student is trained for.
        calls: The number of items on which the whole budget could call the teacher.
        batch_size: The student's batch size.
        seed: The run's seed.
        prior_items: The number of items that the run can afford to fit a prior to.

    Attributes:
        data: Batches of the user's items, if those come with the teacher's whole condition.
        real: A sample of the user's items, if the student's samples are to resemble them.
        perception: The features that the teacher was trained in, if the student is to use them.
        teaches_known_values: Whether the student learns to take some of an item's values as given.
    """

    def __init__(
        self,
        generation: Generation,
        conditions: Conditions,
        calls: float,
        batch_size: int,
        seed: int,
        prior_items: int,
    ) -> None:
        self.generation, self._conditions, self._calls = generation, conditions, calls
        self.batch_size, self._seed = batch_size, seed
        self.data: Source | None = None
        self.real: Examples | None = None
        self.perception: Callable[[Tensor], list[Tensor]] | None = None
        self.teaches_known_values, self.prior_items = False, prior_items

    @cached_property
    def reference(self) -> Tensor:
        """The items that validate the student: real ones, or else accurately solved samples."""
        layout = self.generation.layout
        grids = max(128, min(512, MOST_MEASURED // layout.size))
        most = grids if layout.spatial else MEASURED_VECTORS
        return (self.real or self._draw(self.generation, 0.04, most)).items[:most]

    def affordable_batches(self, share: float, calls: int, most: int = MOST_SAMPLES) -> list[range]:
        """Return batches of as many samples, at `calls` each, as `share` of the budget buys."""
        passes = 2 if self.generation.guidance else 1
        most = min(most, MOST_VALUES // self.generation.layout.size)
        count = min(most, int(share * self._calls / calls / passes))
        return list(spans(max(FEWEST_SAMPLES, count), self.generation.batch_size))

    def _draw(self, generation: Generation, share: float, most: int) -> Examples:
        batches = self.affordable_batches(share, len(generation.plan.solvers), most)
        parts = [Examples(generation.encoded(r), generation.start(r).condition) for r in batches]
        return Examples.join(parts)

    def samples(self, share: float, most: int = MOST_SAMPLES) -> Examples:
        """Draw samples in few steps, from other noise than the reference's."""
        steps = ROUGH_CALLS if self.generation.layout.spatial else None
        seed = self.generation.settings.seed ^ 3 << 61
        return self._draw(self.generation.with_settings(steps=steps, seed=seed), share, most)

    @cached_property
    def synthetic_data(self) -> Examples:
        """The teacher's samples that take the place of the user's data."""
        return self.samples(SAMPLED_SHARE)

    @property
    def examples(self) -> Examples:
        """The items that the student is to imitate: `real`, or else the teacher's samples."""
        return self.real or self.synthetic_data.head(self.prior_items)

    def rows(self, count: int, number: int) -> np.ndarray:
        """Return the indices, among `count` items, of those in the batch `number`."""
        return batch_rows(np.arange(count), self.batch_size, self._seed, number)

    def minibatches(self, examples: Examples) -> Source:
        """Return a source of shuffled batches of `examples`."""

        def source(number: int, draws: Draws) -> Examples:
            rows = send(
                torch.from_numpy(self.rows(len(examples.items), number)), examples.items.device
            )
            return Examples(examples.items[rows], examples.condition[rows])

        return source

    def drawn_conditions(self, number: int, draws: Draws) -> Condition:
        """Draw labels and conditions for a batch, independently of any items."""
        stated = self._conditions.items
        condition = self._conditions(self.rows(len(stated) if stated else 1, number))
        if condition.label:
            condition |= self._conditions.drawn_labels(draws.uniform())
        if draw_condition := self.generation.teaching.draw_condition:
            like = self.reference[:1].expand(self.batch_size, *self.reference.shape[1:])
            condition = draw_condition(condition, draws.normal(like))
        return condition

    def training_condition(self, examples: Examples, number: int, draws: Draws) -> Condition:
        """Apply condition dropout to some examples, and reveal some of their values if asked."""
        condition = drop_out(examples.condition, draws.uniform)
        draw_known_values = self.generation.teaching.draw_known_values
        if not (self.teaches_known_values and draw_known_values):
            return condition
        rng = np.random.default_rng([self._seed, number, 4])
        return condition | draw_known_values(examples.items, rng)

    def batches(self, source: Source, as_given: bool = False) -> Callable[[int], Batch]:
        """Return the function that gives each of the student's batches by its number.

        Their conditions pass through `training_condition`, unless `as_given` is true.
        """
        size, device = self.batch_size, self.generation.model.device

        def batch(number: int) -> Batch:
            noises, choices = (
                Draws([self._seed, number, k], range(size), size, device) for k in (2, 3)
            )
            examples = source(number, choices)
            condition = (
                examples.condition
                if as_given
                else self.training_condition(examples, number, choices)
            )
            return Batch(examples.items, condition, noises)

        return batch
