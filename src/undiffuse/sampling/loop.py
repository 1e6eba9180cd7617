"""The one sampling loop."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

from torch import Tensor

from undiffuse.core import Denoiser, Draws, Level, Prediction
from undiffuse.errors import InputError


class Visit(NamedTuple):
    """One call of the denoiser."""

    x: Tensor
    level: Level
    prediction: Prediction


class State(NamedTuple):
    """Where a step ended, and the latest estimate of the clean data."""

    x: Tensor
    level: Level
    clean: Tensor


@dataclass
class Walk:
    """What a solver has to hand: the denoiser, its latest calls, and fresh noise."""

    denoiser: Denoiser
    condition: Tensor | None
    draws: Draws | None
    past: deque[Visit]

    def predict(self, x: Tensor, level: Level) -> Prediction:
        self.past.append(Visit(x, level, self.denoiser(x, level, self.condition)))
        return self.past[-1].prediction

    def noise(self, like: Tensor) -> Tensor:
        if self.draws is None:
            raise InputError("A stochastic solver needs `draws`, its source of noise.")
        return self.draws.normal(like)


class Solver(Protocol):
    @property
    def memory(self) -> int:
        """How many of the latest calls `step` reads from `walk.past`."""

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Carry x from `level` to `target`."""


def trajectory(
    denoiser: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    solver: Solver,
    condition: Tensor | None = None,
    draws: Draws | None = None,
) -> Iterator[State]:
    """Carry x, which lies at the first of `levels`, through the rest, and yield each step.

    Whatever the solver, a step to sigma = 0 is one call that lands on the clean estimate.
    """
    walk = Walk(denoiser, condition, draws, deque(maxlen=solver.memory))
    for level, target in pairwise(levels):
        if target.sigma == 0:
            x = target.mix(*walk.predict(x, level))
        else:
            x = solver.step(walk, x, level, target)
        yield State(x, target, walk.past[-1].prediction.clean)


def solve(
    denoiser: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    solver: Solver,
    condition: Tensor | None = None,
    draws: Draws | None = None,
) -> Tensor:
    """Where `trajectory` ends."""
    for state in trajectory(denoiser, x, levels, solver, condition, draws):
        x = state.x
    return x
