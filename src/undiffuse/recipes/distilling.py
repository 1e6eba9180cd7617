"""What a recipe for learning from a teacher is, and the table of their names."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from undiffuse.core import Denoiser, FlowMap, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.errors import InputError
from undiffuse.parts.samplers import Student
from undiffuse.recipes.levels import sampled_span
from undiffuse.recipes.starting import Opening, opening
from undiffuse.recipes.teacher import Teacher
from undiffuse.registry import Registry
from undiffuse.training.loop import Batch
from undiffuse.training.muon import optimisers


@dataclass(frozen=True)
class Method:
    """One way to train a few-step generator. The numbers of each are hand-set defaults.

    Attributes:
        name: Its name in `METHODS`.
        loss: Its class in `undiffuse.distillation`.
        aimed: Whether the student is told its target level.
        gamma: The share of fresh noise between the student's steps.
        steps: The student's count of calls, if training fixes it.
        rate: Adam's.
        momentum: A target that moves with the student swings under much of it.
        knee: Where the loss turns from the square of an error to its norm, as the root mean square
            of that error.
        resolved: The `share` of `opening`, which decides how low the student starts.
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
        """Refuse a count of steps that it cannot train for."""
        if steps and steps != self.steps:
            how = "takes one step" if self.steps else "takes any count when it samples"
            raise InputError(f"A student of {self.name} {how}: leave `steps` out.")

    def opening(self, teacher: Teacher) -> Opening | None:
        """A prior for the student that is better than the teacher's own.

        A mixture knows only labels. From any other condition it would start the flow astray.
        """
        told = (
            teacher.generation.model.config.condition or teacher.generation.teaching.draw_condition
        )
        return None if told or teacher.teaches_cells else self._mixture(teacher)

    def _mixture(self, teacher: Teacher) -> Opening | None:
        config = teacher.generation.model.config
        return opening(*teacher.examples, len(config.classes), config.sampler.span, self.resolved)

    def student(
        self, span: Span, spectrum: Spectrum, steps: int | None, start: Opening | None = None
    ) -> Student:
        """The sampler of a student of a teacher that samples over `span`."""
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

    def knee_of(self, flow: FlowMap) -> float:
        """As a norm."""
        return self.knee * math.sqrt(flow.prior.mean.numel())

    def objective(self, flow: FlowMap, teacher: Denoiser, student: Student) -> nn.Module:
        """A module with `flow` as its `student`."""
        return self.loss(flow, teacher, self.knee_of(flow))

    def taught(self, flow: FlowMap, teacher: Teacher, student: Student) -> nn.Module:
        """`objective`, with any help that a whole model and its data can give."""
        return self.objective(flow, teacher.generation.guided, student)

    def default_rate(self, rate_factor: float) -> float:
        """`rate_factor` is the backbone's."""
        return self.rate

    def optimisers(
        self, objective: nn.Module, rate: float, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        return optimisers(objective.get_submodule("student"), rate, precision, self.momentum)

    def batches(self, teacher: Teacher, flow: FlowMap, student: Student) -> Callable[[int], Batch]:
        """The user's items, or else the teacher's samples."""
        return teacher.batches(teacher.data or teacher.pooled(teacher.stand_ins))


_NAMES = "vsd kd progressive consistency continuous ctm meanflow"
METHODS: Registry[Method] = Registry(
    "method",
    "undiffuse.methods",
    {name: f"undiffuse.recipes.{name}:METHOD" for name in _NAMES.split()},
)
"""The methods of distillation by name. The setting `method` picks one."""
