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


class PredictorCorrector(Solver):
    """A predictor-corrector solver. A subclass says in which quantity the polynomials are."""

    memory: ClassVar[int] = 3

    @abstractmethod
    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        """Carry `start` to `target`, by the polynomial through `visits`."""

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Correct the last step with the call at x, and predict the next state."""
        walk.predict(x, level)
        if len(walk.past) > 1:
            corrected = self._advance([*walk.past][-3:], walk.past[-2], level)
            walk.past[-1] = walk.past[-1]._replace(x=corrected)
        return self._advance([*walk.past][-2:], walk.past[-1], target)


@dataclass(frozen=True)
class UniPC(PredictorCorrector):
    """Predictor and corrector on a polynomial, in log r, through the clean estimates. Order 3.

        x_s = alpha_s c + (sigma_s / sigma_t) (x_t - alpha_t c),

    where c is the polynomial's mean over the step, as in `mean_pair`. The predictor's polynomial is
    a line, and the corrector's a parabola. Zhao et al. 2023, arXiv:2302.04867.
    """

    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        return target.mix(*mean_pair(visits, start, target))


@dataclass(frozen=True)
class DEIS(PredictorCorrector):
    """Predictor and corrector on a polynomial, in log r, through the noise estimates. Order 3.

    The ODE is d(x / alpha) = noise dr, so

        x_s = (alpha_s / alpha_t) x_t + alpha_s (r_s - r_t) n,

    where n is the polynomial's mean over r, from r_t to r_s. The predictor is after Zhang and Chen
    2023, arXiv:2204.13902. That paper has no corrector: this one reuses the next call, as `UniPC`
    does.
    """

    def _advance(self, visits: Sequence[Visit], start: Visit, target: Level) -> Tensor:
        *nodes, log_r_t, log_r_s = log_ratios(visits, start, target)
        noises = [visit.prediction.noise for visit in visits]
        noise = polynomial_mean(nodes, noises, log_r_t, log_r_s, tilt=1)
        change = target.alpha * (target.ratio - start.level.ratio)
        return Level(target.alpha / start.level.alpha, change).mix(start.x, noise)
