"""The tool's one sampling loop: from a start, along a plan, to encoded samples."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.errors import InputError
from undiffuse.parts.samplers import Plan
from undiffuse.runtime import progress
from undiffuse.sampling import trajectory
from undiffuse.sampling.loop import State


class Start(NamedTuple):
    """The noise and the condition that a batch of samples starts from.

    Attributes:
        noise: Standard normal noise: (B, C, *spatial).
        condition: What the denoiser is given for each sample.
        draws: The source of any further noise.
        originals: For editing, the encoded items that are noised to the first level. Without
            them, sampling starts from the denoiser's prior.
    """

    noise: Tensor
    condition: Condition
    draws: Draws
    originals: Tensor | None = None


def first_state(plan: Plan, start: Start) -> Tensor:
    """Return a batch at the plan's first level."""
    if start.originals is None:
        return plan.denoiser.start(start.noise, plan.levels[0], start.condition)
    return plan.levels[0].mix(start.originals, start.noise)


@torch.no_grad()
def states(plan: Plan, start: Start) -> Iterator[State]:
    """Yield every state of a batch, from the one at the first level to the clean one."""
    (denoiser, levels, solvers), x = plan, first_state(plan, start)
    yield State(x, levels[0])
    yield from trajectory(denoiser, x, levels, solvers, start.condition, start.draws)


def final_state(plan: Plan, start: Start) -> Tensor:
    """Run the loop to its end, and return the encoded samples."""
    (end,) = deque(progress.steps(states(plan, start), len(plan.levels)), maxlen=1)
    return end.x


def require_finite(samples: Tensor) -> Tensor:
    """Return `samples`, or raise an InputError if any value is NaN or infinite."""
    if not samples.isfinite().all():
        raise InputError("The samples are not finite: use more `steps`, or train again.")
    return samples
