"""Predictor-corrector solvers: order 3 for one call a step.

A line through the last two estimates predicts the next state. The call made there is needed for the
following step anyway, so a parabola through it redoes the step for free.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level
from undiffuse.sampling.loop import Solver, Visit, Walk
from undiffuse.sampling.multistep import log_ratios, mean_pair, polynomial_mean


class _Correcting(Solver):
    memory: ClassVar[int] = 3

    @abstractmethod
    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        """Carry `start` to `target`, by the polynomial through `visits`."""

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        walk.predict(x, level)
        if len(walk.past) > 1:
            corrected = self._advance([*walk.past][-3:], walk.past[-2], level)
            walk.past[-1] = walk.past[-1]._replace(x=corrected)
        return self._advance([*walk.past][-2:], walk.past[-1], target)


@dataclass(frozen=True)
class UniPC(_Correcting):
    """The polynomial follows the clean estimate (Zhao et al., 2023)."""

    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        return target.mix(*mean_pair(visits, start, target))


@dataclass(frozen=True)
class DEIS(_Correcting):
    """The polynomial, in log r, follows the noise estimate (after Zhang and Chen, 2023).

    With r = sigma / alpha, the ODE is d(x / alpha) = noise dr.
    """

    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        *places, here, there = log_ratios(visits, start, target)
        noises = [visit.prediction.noise for visit in visits]
        noise = polynomial_mean(places, noises, here, there, tilt=1)
        change = target.alpha * (target.ratio - start.level.ratio)
        return Level(target.alpha / start.level.alpha, change).mix(start.x, noise)
