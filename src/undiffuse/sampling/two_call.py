"""Solvers that call the denoiser twice in a step."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level, forward_step
from undiffuse.sampling.dynamics import langevin_step
from undiffuse.sampling.loop import Solver, Walk


@dataclass(frozen=True)
class Heun(Solver):
    """The trapezoid rule on dx = clean d alpha + noise d sigma. Order 2.

    With eta > 0 this is EDM's churn (Karras et al., 2022): each step first goes back up the forward
    chain, by eta times its own length in log(sigma / alpha), and by a factor of sqrt(2) at most.
    """

    eta: float = 0.0
    calls: ClassVar[int] = 2

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        room = walk.denoiser.span[1] / float(level.ratio)
        factor = min(float(level.ratio / target.ratio) ** self.eta, math.sqrt(2), room)
        if self.eta and factor > 1 + 1e-9:
            raised = Level(level.alpha, factor * level.sigma)
            x, level = forward_step(x, level, raised).draw(walk.noise(x)), raised
        start = walk.predict(x, level)
        end = walk.predict(target.mix(*start), target)
        change = Level(target.alpha - level.alpha, target.sigma - level.sigma)
        return x + change.mix(start.clean + end.clean, start.noise + end.noise) / 2


@dataclass(frozen=True)
class Corrected(Solver):
    """A DDIM step, then a Langevin step at the new level (Song et al., 2021).

    The Langevin step's size is eta h sigma^2, with h the step's length in log(sigma / alpha), and
    sigma^2 / 4 at most. It does not depend on the batch, and its bias vanishes with h.
    """

    eta: float = 0.5
    calls: ClassVar[int] = 2

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        x = target.mix(*walk.predict(x, level))
        size = (self.eta * (level.ratio / target.ratio).log()).clamp(max=0.25) * target.sigma**2
        return langevin_step(x, walk.predict(x, target).score(target), size, walk.noise(x))
