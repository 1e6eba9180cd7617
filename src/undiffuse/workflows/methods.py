"""The methods that make a few-step generator, with their defaults."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from undiffuse import distillation
from undiffuse.core import Denoiser, FlowMap, Spectrum
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.objectives import LogNormal
from undiffuse.storage.config import Config, Sampler, Student
from undiffuse.training.muon import optimisers
from undiffuse.workflows.recipes import centre

MOST_STEPS = 8
UNTAUGHT_KNEE = 15.0  # Without a teacher errors are mostly noise, and a low knee drops small modes.


@dataclass(frozen=True)
class Method:
    """`steps` is the default count, if training fixes it. `rate` is Adam's, from a teacher.

    A target that moves with the student swings under much momentum.
    """

    objective: Callable[..., nn.Module]
    aimed: bool = False
    gamma: float = 1.0
    steps: int | None = None
    rate: float = 1e-3
    momentum: float = 0.5
    knee: float = 0.3


METHODS = {
    "vsd": Method(distillation.Variational, steps=2, rate=4e-4),
    "kd": Method(distillation.Knowledge, steps=1, momentum=0.95),
    "progressive": Method(distillation.Progressive, gamma=0.0, steps=1, momentum=0.9),
    "consistency": Method(distillation.Consistency),
    "continuous": Method(distillation.Continuous, knee=1.0),
    "ctm": Method(distillation.Trajectory, aimed=True, gamma=0.0),
    "meanflow": Method(distillation.MeanFlow, aimed=True, gamma=0.0),
}
UNTAUGHT = ("consistency", "continuous", "meanflow")


def studying(
    config: Config, name: str, prior: Spectrum, steps: int | None = None, clusters: int = 0
) -> Config:
    """The config of a student that is built like the model of `config`."""
    method, (low, high) = METHODS[name], config.sampler.span
    if steps and steps != method.steps and name not in ("vsd", "progressive"):
        how = "takes one step" if method.steps else "takes any count when it samples"
        raise InputError(f"A student of {name} {how}: leave --steps out.")
    if (steps := steps or method.steps or 2) > MOST_STEPS:
        raise InputError(f"--steps can be distilled up to {MOST_STEPS}, not {steps}.")
    if method.aimed and config.network["kind"] == "custom":
        raise InputError(f"A custom network cannot see a target, as {name} needs: use consistency.")
    span = low, min(high, max(10.0, 1.5 * prior.largest, 5 * low))
    student = Student(name, method.aimed, method.gamma, steps=[steps] if method.steps else None)
    if name == "vsd":  # It starts where the teacher's estimates already differ from one another.
        # The more of the item that a cluster settles, the lower that can be.
        top = min(span[1], max(max(2.5, prior.largest / 2) * max(1, clusters) ** -0.17, 3 * low))
        lowest = 0.4 if clusters > 20 else 0.2
        ratios = [max(low, top * lowest ** (i / max(1, steps - 1))) for i in range(steps)]
        student = replace(student, ratios=ratios, steps=[*range(1, steps + 1)], clusters=clusters)
    sampler = Sampler("hop", steps if name == "progressive" else 1, "ladder", span, clip=False)
    return replace(config, student=student, sampler=sampler, calibrations=[])


def lesson(
    config: Config,
    head: Head,
    teacher: Denoiser | None,
    rate: float | None,
    precision: torch.dtype,
) -> tuple[nn.Module, list[torch.optim.Optimizer]]:
    """The objective that trains `head` as `config` describes, and its optimisers."""
    assert config.student
    name, span = config.student.method, config.sampler.span
    method, student = METHODS[name], FlowMap(head, config.student.aimed)
    brisk = (
        2.5 if name == "vsd" and config.network["kind"] == "mlp" else 1
    )  # Its batches are large.
    rate = rate or (brisk * method.rate if teacher else 1.5e-3)
    steppers = optimisers(head, rate, precision, method.momentum)
    arguments: tuple[Any, ...] = span, method.knee if teacher else UNTAUGHT_KNEE
    if name == "progressive":
        arguments += (config.sampler.steps,)
    if teacher and (ratios := config.student.ratios):
        fakes = [copy.deepcopy(head) for _ in ratios]
        levels = LogNormal((max(span[0], 0.02), span[1]), centre(teacher.prior) + 0.6, 1.3)
        arguments = fakes, ratios, levels
        for fake in fakes:
            steppers += optimisers(fake, 2 * rate, precision, method.momentum)
    # Without dropout, so that the student and its target are one function.
    return method.objective(student, teacher, *arguments).eval(), steppers
