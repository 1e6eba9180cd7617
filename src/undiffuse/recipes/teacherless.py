"""Training a few-step generator from scratch, with the data in the teacher's place."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import nn

from undiffuse.core import FlowMap, Prior
from undiffuse.core.heads import Head
from undiffuse.parts.samplers import Sampler
from undiffuse.recipes.base import Profile, Recipe
from undiffuse.recipes.distilling import Method
from undiffuse.recipes.starting import StartingPrior, fit_starting_prior
from undiffuse.training.update import Batch

KNEE = 15.0  # Without a teacher errors are mostly noise, and a low knee drops small modes.
RATE = 1.5e-3  # The default learning rate.


@dataclass(frozen=True)
class Teacherless(Recipe):
    """This recipe trains a few-step generator from the data alone, by `method`."""

    method: Method
    start: StartingPrior | None = None
    student: Sampler | None = None

    compilable = False
    judged_by_loss = False
    any_head = True

    @staticmethod
    def of(method: Method) -> "Teacherless":
        """Return the recipe that trains by `method` without a teacher."""
        return Teacherless("edm", "ve", "ladder", "v", method)

    def fitted(self, examples: Callable[[], Batch], classes: int, data: Profile) -> Self:
        clean, condition, _ = examples()
        start = fit_starting_prior(clean, condition, classes, self.span(data), self.method.resolved)
        return replace(self, start=start)

    def resumed(self, sampler: Sampler) -> Self:
        return replace(self, student=sampler)

    def prior(self, data: Profile) -> Prior:
        return self.start.prior if self.start else data.spectrum

    def sampler(self, data: Profile) -> Sampler:
        return self.student or self.method.student(self.span(data), data.spectrum, None, self.start)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        """Build the loss without dropout, so that student and target are one function."""
        flow = FlowMap(denoiser, self.method.aimed, self.sampler(data).span)
        return self.method.loss(flow, None, max(KNEE, self.method.huber_scale(flow)))

    def optimisers(
        self, objective: nn.Module, rate: float | None, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        return self.method.optimisers(objective, rate or RATE, precision)
