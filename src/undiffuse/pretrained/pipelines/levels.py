"""Translating a checkpoint's diffusers scheduler into our schedule, levels and solver."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Linear, Schedule
from undiffuse.errors import InputError
from undiffuse.parts.samplers import Plan, Solving
from undiffuse.parts.samplers.solving import spacing_or_ratios
from undiffuse.pretrained.configs import HEADS
from undiffuse.pretrained.families.base import Family
from undiffuse.sampling import DDIM, given
from undiffuse.sampling.loop import Walk
from undiffuse.settings import Sampling
from undiffuse.settings.shared import MOST_STEPS

GRID = "checkpoint"
FLOW_SCHEDULER = "FlowMatchEulerDiscreteScheduler"
# Euler's step in sigma / alpha, and in the time of a straight path, are both DDIM's.
SOLVERS = {
    FLOW_SCHEDULER: "ddim",
    "DDIMScheduler": "ddim",
    "EulerDiscreteScheduler": "ddim",
    "DDPMScheduler": "ancestral",
    "EulerAncestralDiscreteScheduler": "ancestral",
    "KDPM2AncestralDiscreteScheduler": "ancestral",
    "DPMSolverMultistepScheduler": "dpm++2m",
    "DPMSolverSinglestepScheduler": "dpm++2m",
    "PNDMScheduler": "dpm++2m",
    "LMSDiscreteScheduler": "dpm++2m",
    "HeunDiscreteScheduler": "dpm++2m",
    "KDPM2DiscreteScheduler": "dpm++2m",
    "UniPCMultistepScheduler": "unipc",
    "DEISMultistepScheduler": "deis",
}
PURE_NOISE = 1e9  # The sigma / alpha that stands for alpha = 0. Float32 cannot tell the two apart.
# Both are hand-set. No polynomial is laid through a call above the first. The named grids start at
# the second, as calls above it would be wasted.
MULTISTEP_LIMIT, HIGHEST = 1e3, 200.0


def faults(family: Family) -> Iterator[str]:
    """Yield each reason why the checkpoint's scheduler cannot be followed."""
    name = family.checkpoint.class_name("scheduler")
    if name not in SOLVERS or family.flow != (name == FLOW_SCHEDULER):
        yield f"its scheduler is a {name}"
    config = family.scheduler().config
    for key in "use_flow_sigmas", "invert_sigmas", "stochastic_sampling":
        if config.get(key):
            yield f"its scheduler has {key}"
    if config.get("prediction_type", "epsilon") not in HEADS:
        yield f"it predicts {config.prediction_type}"
    if not 1 < config.num_train_timesteps <= MOST_STEPS:
        yield f"its timesteps are not from 2 to {MOST_STEPS:,}"


def solver_for(scheduler: Any) -> str:
    stochastic = str(scheduler.config.get("algorithm_type")).startswith("sde")
    return "dpm++2m-sde" if stochastic else SOLVERS[type(scheduler).__name__]


def betas_of(scheduler: Any) -> list[float]:
    """Return the betas of the scheduler's products, which may end at zero SNR (Lin et al. 2024)."""
    signal = scheduler.alphas_cumprod.double().clamp(min=PURE_NOISE**-2)
    return (1 - signal / torch.cat([signal.new_ones(1), signal[:-1]])).tolist()


def prior_std(scheduler: Any) -> float:
    """Return the data's standard deviation that the first state assumes: 0 if it is noise alone."""
    scales = float(getattr(scheduler, "init_noise_sigma", 1)) != 1
    return 0.0 if scales and scheduler.config.get("timestep_spacing") != "leading" else 1.0


def _ratios(scheduler: Any, schedule: Schedule) -> Tensor:
    """Return sigma / alpha at each of the scheduler's calls, and then at its end."""
    if isinstance(schedule, Linear):
        return schedule.level(scheduler.sigmas.double()).ratio.clamp(max=PURE_NOISE)
    if hasattr(scheduler, "sigmas"):
        return scheduler.sigmas.double()
    times = (scheduler.timesteps.double() + 1) / scheduler.config.num_train_timesteps
    short = float(getattr(scheduler, "final_alpha_cumprod", 1) < 1)  # It ends at the first step.
    last = times.new_tensor([short / scheduler.config.num_train_timesteps])
    return schedule.level(torch.cat([times, last]).clamp(max=1)).ratio


def published_levels(family: Family, schedule: Schedule, timing: dict[str, Any]) -> list[Level]:
    """Return the levels that the pipeline passes through. The last may keep some noise."""
    scheduler = family.scheduler(skip_prk_steps=True)
    try:
        scheduler.set_timesteps(**timing)
    except ValueError as error:
        raise InputError(f"The checkpoint's scheduler has no such `steps`: {error}") from error
    ratios = _ratios(scheduler, schedule).unique_consecutive()
    levels = given(ratios[ratios > 0], schedule)
    return levels[:-1] if ratios[-1] > 0 and len(ratios) > 1 else levels


@dataclass(frozen=True)
class StepFromPureNoise(DDIM):
    """DDIM's step from pure noise, which later steps forget: its log(sigma / alpha) is infinite."""

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        x = super().step(walk, x, level, target)
        walk.past.clear()
        return x


@dataclass(frozen=True, kw_only=True)
class CheckpointSampler(Solving):
    """A sampler that solves on a checkpoint's own levels, unless `grid` asks for others.

    Attributes:
        levels: A function from the number of steps to the checkpoint's levels.
    """

    levels: Callable[[int], list[Level]]

    def plan(self, denoiser: Denoiser, schedule: Schedule, settings: Sampling) -> Plan:
        wanted = spacing_or_ratios(self.grid if settings.grid is None else settings.grid)
        if not isinstance(wanted, str):
            wanted = [denoiser.span[1] if ratio == math.inf else ratio for ratio in wanted]
        own = wanted == GRID
        usual = "ddim" if self.solver == "ancestral" and settings.stated("eta") else self.solver
        settings = replace(settings, solver=settings.solver or usual)
        _, levels, solvers = super().plan(
            denoiser, schedule, replace(settings, grid="karras" if own else wanted)
        )
        if own and solvers[0].calls:
            levels = self.levels(len(solvers))
            solvers = solvers[: len(levels) - 1]
        opening = [StepFromPureNoise()] if levels[0].ratio > MULTISTEP_LIMIT else solvers[:1]
        return Plan(denoiser, levels, [*opening, *solvers[1:]])
