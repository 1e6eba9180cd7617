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
from undiffuse.recipes.starting import Opening
from undiffuse.recipes.teacher import Pool, Teacher
from undiffuse.training.loop import Batch
from undiffuse.training.muon import optimisers

MOST_CLUSTERS, CLUSTER_SIZE = 512, 20
CLUSTERED_SHARE = 0.08  # Of the budget, for the samples that are clustered.
USUAL_STEPS = 2
MATCHED = 1.0  # The weight of the loss in features: about twice that of the scores.


class ScoreDistillation(Method):
    def check(self, steps: int | None) -> None:
        """It trains for every count up to any."""

    def opening(self, teacher: Teacher) -> Opening | None:
        """It learns to suit a start to the condition that a model draws for itself.

        Known cells choose among plain clusters, which are many and small. So does the noise of a
        teacher of grids that has no data, as it affords too few samples for covariances.
        """
        config = teacher.generation.model.config
        if config.condition:
            return None
        scarce = teacher.generation.layout.spatial and teacher.real is None and not config.classes
        if not teacher.teaches_cells and not scarce:
            return self._mixture(teacher)
        if config.classes:
            return None
        items = teacher.samples(CLUSTERED_SHARE, CLUSTER_SIZE * MOST_CLUSTERS).items.cpu()
        return Opening(Clusters.around(items, max(1, len(items) // CLUSTER_SIZE)))

    def student(
        self, span: Span, spectrum: Spectrum, steps: int | None, start: Opening | None = None
    ) -> Student:
        """Unless its prior decides, it starts where the teacher's estimates already differ.

        The more of the item that a cluster settles, the lower that can be. The constants are
        hand-set.
        """
        student, steps = super().student(span, spectrum, steps), steps or USUAL_STEPS
        student = student.starting_from(start.prior) if start else student
        low, high = student.span
        unsettled = max(2.5, spectrum.largest / 2) * max(1, student.clusters) ** -0.17
        first = min(high, max((start and start.ratio) or unsettled, 3 * low))
        fall = 0.4 if student.rank or student.clusters > 20 else 0.2  # To the last call's level.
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
        """Each stop has a fake score, which starts as the teacher.

        A mixture has settled what the high levels decide, so the scores are then compared lower.
        """
        assert student.ratios
        fakes = [copy.deepcopy(flow.head) for _ in student.ratios if scored]
        low, high = student.span
        middle = centre(teacher.prior) + (0 if student.rank else 0.6)
        levels = LogNormal((max(low, 0.02), high), middle, SPREAD)
        return self.loss(flow, teacher, fakes, levels, matchings=matchings)

    def taught(self, flow: FlowMap, teacher: Teacher, student: Student) -> nn.Module:
        """Real items are matched in the teacher's own features.

        A teacher that was trained in another network's features is no score, and its difference
        from a fake score only adds grain. Its student learns in those features alone.
        """
        generation, model = teacher.generation, teacher.generation.model
        perceive = teacher.perception
        found = features.hidden(model.denoiser) if teacher.real else None
        if perceive:
            found = features.perceived(perceive)
        if found is None:
            return super().taught(flow, teacher, student)
        classes = len(model.config.classes)
        layers = features.moments(found, teacher.examples, classes, generation.batch_size)
        matchings = [Matching(found, copy.deepcopy(layers), MATCHED) for _ in student.ratios or ()]
        return self.objective(flow, generation.guided, student, matchings, scored=not perceive)

    def default_rate(self, rate_factor: float) -> float:
        return rate_factor * self.rate

    def optimisers(
        self, objective: nn.Module, rate: float, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        """The fake scores keep up with the student by twice its rate."""
        steppers = super().optimisers(objective, rate, precision)
        for fake in objective.get_submodule("fakes").children():
            steppers += optimisers(fake, 2 * rate, precision, self.momentum)
        return steppers

    def batches(self, teacher: Teacher, flow: FlowMap, student: Student) -> Callable[[int], Batch]:
        """The items give only a shape, and any cells that the student is told."""
        examples = teacher.pooled(Pool(teacher.reference, Condition()))

        def source(number: int, draws: Draws) -> Pool:
            return Pool(examples(number, draws).items, teacher.drawn_conditions(number, draws))

        return teacher.batches(source)


METHOD = ScoreDistillation("vsd", Variational, rate=4e-4, resolved=0.9)
