"""The one sampling loop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

from torch import Tensor

from undiffuse.core import Denoiser, Draws, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.draws import Randomness, as_draws


class Visit(NamedTuple):
    """One call of the denoiser.

    Attributes:
        x: Its input, (B, ...).
        level: The level of x.
        prediction: Its output.
    """

    x: Tensor
    level: Level
    prediction: Prediction


class State(NamedTuple):
    """The batch and its level at the end of a step.

    Attributes:
        x: The batch, (B, ...).
        level: The level of x.
    """

    x: Tensor
    level: Level


@dataclass
class Walk:
    """The context of one solve, which the loop hands to every step.

    Attributes:
        denoiser: The model.
        condition: What the denoiser is told about each item.
        draws: The source of fresh noise.
        past: The latest calls of the denoiser, oldest first.
    """

    denoiser: Denoiser
    condition: Conditioning
    draws: Draws
    past: deque[Visit]

    def predict(self, x: Tensor, level: Level) -> Prediction:
        """Call the denoiser on x (B, ...), and record the call in `past`."""
        self.past.append(Visit(x, level, self.denoiser(x, level, self.condition)))
        return self.past[-1].prediction

    def noise(self, like: Tensor) -> Tensor:
        """Draw standard normal noise in the shape of `like`."""
        return self.draws.step_noise(like)


class Solver(ABC):
    """A rule for one step between two levels. A subclass implements `step`.

    Attributes:
        calls: How many calls of the denoiser a step makes, or 0 if that varies.
        memory: How many of the latest calls `step` reads from `walk.past`.
        spacing: The name of the grid that suits it.
        long_steps: Whether it is made for only a few calls.
    """

    calls: ClassVar[int] = 1
    memory: ClassVar[int] = 1
    spacing: ClassVar[str] = "auto"
    long_steps: ClassVar[bool] = False

    @abstractmethod
    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Carry x from `level` to `target`.

        Args:
            walk: The denoiser, its latest calls, and fresh noise.
            x: The batch, (B, ...).
            level: The level of x, one for the whole batch.
            target: The level to reach, with sigma above 0.

        Returns:
            The batch at `target`, (B, ...).
        """

    def land(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Take the step to sigma = 0 in place of `step`: one call gives alpha_s clean."""
        return target.mix(*walk.predict(x, level))


def trajectory(
    denoiser: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    solver: Solver | Sequence[Solver],
    condition: Conditioning = None,
    generator: Randomness = None,
) -> Iterator[State]:
    """Carry a batch through a grid of levels, and yield each step.

    Args:
        denoiser: The model.
        x: The batch at the first of `levels`, (B, ...).
        levels: The grid. Rising levels run an ODE solver from data towards noise.
        solver: One solver for all steps, or one for each.
        condition: What the denoiser is told about each item.
        generator: The source of a stochastic solver's noise. By default, PyTorch's global one.

    Yields:
        The state at each level after the first.
    """
    solvers = [solver] * (len(levels) - 1) if isinstance(solver, Solver) else solver
    memory = max((rule.memory for rule in solvers), default=1)
    walk = Walk(denoiser, condition, as_draws(generator, x), deque(maxlen=memory))
    for rule, (level, target) in zip(solvers, pairwise(levels), strict=True):
        step = rule.step if target.sigma > 0 else rule.land
        x = step(walk, x, level, target)
        yield State(x, target)


def solve(
    denoiser: Denoiser,
    x: Tensor,
    levels: Sequence[Level],
    solver: Solver | Sequence[Solver],
    condition: Conditioning = None,
    generator: Randomness = None,
) -> Tensor:
    """Carry a batch through a grid of levels, and return where `trajectory` ends.

    Args:
        denoiser: The model.
        x: The batch at the first of `levels`, (B, ...).
        levels: The grid. Rising levels run an ODE solver from data towards noise.
        solver: One solver for all steps, or one for each.
        condition: What the denoiser is told about each item.
        generator: The source of a stochastic solver's noise. By default, PyTorch's global one.

    Returns:
        The batch at the last level, (B, ...).
    """
    for state in trajectory(denoiser, x, levels, solver, condition, generator):
        x = state.x
    return x
