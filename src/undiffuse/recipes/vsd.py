"""Variational score distillation (Yin et al. 2024, arXiv:2311.18828), which is the default."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import nn

from undiffuse.core import Condition, Denoiser, Draws, FlowMap, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.distillation import Matching, Variational
from undiffuse.distillation.clusters import Clusters
from undiffuse.objectives import LogNormal
from undiffuse.parts.samplers import Student
from undiffuse.recipes import features
from undiffuse.recipes.distilling import Method
from undiffuse.recipes.levels import SPREAD, centre
from undiffuse.recipes.starting import StartingPrior
from undiffuse.recipes.teacher import Examples, Teacher
from undiffuse.training.muon import optimisers
from undiffuse.training.update import Batch

MOST_CLUSTERS, CLUSTER_SIZE = 512, 20
CLUSTERED_SHARE = 0.08  # The share of the budget that is spent on samples to cluster.
USUAL_STEPS = 2
MATCHED = 1.0  # The weight of the loss in features: about twice that of the scores.


class ScoreDistillation(Method):
    """This method trains a generator on the gap between the teacher's score and its own."""

    def check(self, steps: int | None) -> None:
        """Accept any step count. The student learns every count up to it."""

    def starting_prior(self, teacher: Teacher) -> StartingPrior | None:
        """Fit a mixture as the student's prior, even for a model that draws its own condition.

        This student can learn to adapt its start to such a condition. A student that is given known
        values starts from plain clusters, which are many and small. So does the student of a
        teacher of grids that has no data, as the run affords too few samples to estimate
        covariances.
        """
        config = teacher.generation.model.config
        if config.condition:
            return None
        scarce = teacher.generation.layout.spatial and teacher.real is None and not config.classes
        if not teacher.teaches_known_values and not scarce:
            return self._mixture(teacher)
        if config.classes:
            return None
        items = teacher.samples(CLUSTERED_SHARE, CLUSTER_SIZE * MOST_CLUSTERS).items.cpu()
        return StartingPrior(Clusters.around(items, max(1, len(items) // CLUSTER_SIZE)))

    def student(
        self, span: Span, spectrum: Spectrum, steps: int | None, start: StartingPrior | None = None
    ) -> Student:
        """Choose the level of each of the student's steps.

        Unless the prior sets the first level, it is one at which the teacher's estimates already
        differ from each other. The more of an item a cluster determines, the lower that can be. The
        constants are hand-set.
        """
        student, steps = super().student(span, spectrum, steps), steps or USUAL_STEPS
        student = student.starting_from(start.prior) if start else student
        low, high = student.span
        unsettled = max(2.5, spectrum.largest / 2) * max(1, student.clusters) ** -0.17
        first = min(high, max((start and start.ratio) or unsettled, 3 * low))
        fall = (
            0.4 if student.rank or student.clusters > 20 else 0.2
        )  # The last level over the first.
        ratios = [max(low, first * fall ** (step / max(1, steps - 1))) for step in range(steps)]
        return replace(student, ratios=ratios, counts=[*range(1, steps + 1)])

    def objective(
        self,
        flow: FlowMap,
        teacher: Denoiser,
        student: Student,
        matchings: Sequence[Matching] = (),
        scored: bool = True,
    ) -> nn.Module:
        """Build the VSD loss, with one fake score for each step, which starts as the teacher.

        A mixture prior has already decided what the high levels would, so the scores are then
        compared at lower levels.
        """
        assert student.ratios
        fakes = [copy.deepcopy(flow.head) for _ in student.ratios if scored]
        low, high = student.span
        middle = centre(teacher.gaussian_prior) + (0 if student.rank else 0.6)
        levels = LogNormal((max(low, 0.02), high), middle, SPREAD)
        return self.loss(flow, teacher, fakes, levels, matchings=matchings)

    def objective_with_data(self, flow: FlowMap, teacher: Teacher, student: Student) -> nn.Module:
        """Add a loss that matches the moments of real items in the teacher's own features.

        A teacher that was trained with a perceptual loss gives no true score, and its difference
        from a fake score only adds grain. Its student learns from the perceptual features alone.
        """
        generation, model = teacher.generation, teacher.generation.model
        perceive = teacher.perception
        found = features.hidden(model.denoiser) if teacher.real else None
        if perceive:
            found = features.perceived(perceive)
        if found is None:
            return super().objective_with_data(flow, teacher, student)
        classes = len(model.config.classes)
        layers = features.moments(found, teacher.examples, classes, generation.batch_size)
        matchings = [Matching(found, copy.deepcopy(layers), MATCHED) for _ in student.ratios or ()]
        return self.objective(flow, generation.guided, student, matchings, scored=not perceive)

    def default_rate(self, rate_factor: float) -> float:
        return rate_factor * self.rate

    def optimisers(
        self, objective: nn.Module, rate: float, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        """Add optimisers for the fake scores, at twice the rate so that they keep up."""
        steppers = super().optimisers(objective, rate, precision)
        for fake in objective.get_submodule("fakes").children():
            steppers += optimisers(fake, 2 * rate, precision, self.momentum)
        return steppers

    def batches(self, teacher: Teacher, flow: FlowMap, student: Student) -> Callable[[int], Batch]:
        """Return batches whose items give only the shape, and any known values."""
        examples = teacher.minibatches(Examples(teacher.reference, Condition()))

        def source(number: int, draws: Draws) -> Examples:
            return Examples(examples(number, draws).items, teacher.drawn_conditions(number, draws))

        return teacher.batches(source)


METHOD = ScoreDistillation("vsd", Variational, rate=4e-4, resolved=0.9)
