"""The interface of a method of distillation, and the registry of those methods."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from undiffuse.core import Denoiser, FlowMap, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.distillation import Clusters
from undiffuse.errors import InputError
from undiffuse.parts.samplers import Student
from undiffuse.recipes.levels import sampled_span
from undiffuse.recipes.starting import StartingPrior, fit_starting_prior
from undiffuse.recipes.teacher import Teacher
from undiffuse.registry import Registry
from undiffuse.training.muon import optimisers
from undiffuse.training.update import Batch


@dataclass(frozen=True)
class Method:
    """A method is one way to train a few-step generator. Its numbers are hand-set defaults.

    Attributes:
        name: The method's name in `METHODS`.
        loss: The class of its objective, in `undiffuse.distillation`.
        aimed: Whether the student's network is given the level that it jumps to.
        gamma: The share of fresh noise that is added between the student's steps.
        steps: The student's NFE, if training fixes it.
        rate: Adam's learning rate.
        momentum: The optimisers' momentum. With much of it, a target that moves with the student
            oscillates.
        knee: The root mean square error at which the pseudo-Huber loss turns from quadratic to
            linear.
        resolved: The `share` for `fit_starting_prior`, which decides how low the student starts.
    """

    name: str
    loss: Callable[..., nn.Module]
    aimed: bool = False
    gamma: float = 1.0
    steps: int | None = None
    rate: float = 1e-3
    momentum: float = 0.5
    knee: float = 0.2
    resolved: float = 0.4

    def check(self, steps: int | None) -> None:
        """Raise an InputError for a step count that the method cannot train for."""
        if steps and steps != self.steps:
            how = "takes one step" if self.steps else "takes any count when it samples"
            raise InputError(f"A student of {self.name} {how}: leave `steps` out.")

    def starting_prior(self, teacher: Teacher) -> StartingPrior | None:
        """Fit a prior for the student that is nearer to the data than the teacher's Gaussian.

        A mixture can be conditioned only on labels. Under any other condition it would start the
        flow in the wrong place, so the result is then None.
        """
        told = (
            teacher.generation.model.config.condition or teacher.generation.teaching.draw_condition
        )
        return None if told or teacher.teaches_known_values else self._mixture(teacher)

    def _mixture(self, teacher: Teacher) -> StartingPrior | None:
        config = teacher.generation.model.config
        return fit_starting_prior(
            *teacher.examples, len(config.classes), config.sampler.span, self.resolved
        )

    def student(
        self, span: Span, spectrum: Spectrum, steps: int | None, start: StartingPrior | None = None
    ) -> Student:
        """Return the sampler for the student of a teacher that samples over `span`."""
        low, high = sampled_span(span, spectrum)
        student = Student(
            method=self.name,
            steps=1,
            span=(low, min(high, start.ratio) if start and start.ratio else high),
            aimed=self.aimed,
            gamma=self.gamma,
            counts=[self.steps] if self.steps else None,
        )
        return student.starting_from(start.prior) if start else student

    def huber_scale(self, flow: FlowMap) -> float:
        """Return `knee` as a Euclidean norm over a whole item."""
        gaussian = flow.prior.offsets if isinstance(flow.prior, Clusters) else flow.gaussian_prior
        return self.knee * math.sqrt(gaussian.mean.numel())

    def objective(self, flow: FlowMap, teacher: Denoiser, student: Student) -> nn.Module:
        """Build the loss, as a module whose submodule `student` is `flow`."""
        return self.loss(flow, teacher, self.huber_scale(flow))

    def objective_with_data(self, flow: FlowMap, teacher: Teacher, student: Student) -> nn.Module:
        """Build `objective`, with any further loss that the teacher's model and data allow."""
        return self.objective(flow, teacher.generation.guided, student)

    def default_rate(self, rate_factor: float) -> float:
        """Return the learning rate, given the backbone's factor for it."""
        return self.rate

    def optimisers(
        self, objective: nn.Module, rate: float, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        """Build the optimisers of the objective's trainable networks."""
        return optimisers(objective.get_submodule("student"), rate, precision, self.momentum)

    def batches(self, teacher: Teacher, flow: FlowMap, student: Student) -> Callable[[int], Batch]:
        """Return the training batches: of the user's items, or else of the teacher's samples."""
        return teacher.batches(teacher.data or teacher.minibatches(teacher.synthetic_data))


_NAMES = "vsd kd progressive consistency continuous ctm meanflow"
METHODS: Registry[Method] = Registry(
    "method",
    "undiffuse.methods",
    {name: f"undiffuse.recipes.{name}:METHOD" for name in _NAMES.split()},
)
"""The methods of distillation by name. The setting `method` picks one."""
