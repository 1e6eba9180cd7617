"""Exponential multistep solvers: one call a step, and higher order from the calls before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from undiffuse.core import Level, Prediction
from undiffuse.errors import InputError
from undiffuse.sampling.loop import Solver, Visit, Walk

# Twelve Gauss-Legendre nodes are exact to degree 23: ample for a parabola times an exponential.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


def polynomial_mean(
    places: Sequence[float], values: Sequence[Tensor], start: float, stop: float, tilt: float = 0.0
) -> Tensor:
    """Average the polynomial p through `values` over an interval, with an exponential weight.

        integral of p(u) exp(tilt u) du / integral of exp(tilt u) du

    Args:
        places: The K distinct values of u at which p is known.
        values: p at those places, each (B, ...).
        start: One end of the interval.
        stop: The other end.
        tilt: The rate of the weight. 0 gives the plain mean.

    Returns:
        The mean, (B, ...).
    """
    points, length = (_NODES + 1) / 2, stop - start
    density = _WEIGHTS * np.exp(tilt * length * points)
    moments = density @ np.vander(points, len(places)) / density.sum()
    weights = np.linalg.solve(np.vander((np.array(places) - start) / length).T, moments).tolist()
    mean = weights[0] * values[0]
    for weight, value in zip(weights[1:], values[1:], strict=True):
        mean = mean.add(value, alpha=weight)
    return mean


def log_ratios(visits: Sequence[Visit], start: Visit, target: Level) -> list[float]:
    """Give log(sigma / alpha) at each of `visits`, then at `start`, then at `target`."""
    levels = (*(visit.level for visit in visits), start.level, target)
    return [float(level.ratio.log()) for level in levels]


def mean_pair(visits: Sequence[Visit], start: Visit, target: Level, eta: float = 0.0) -> Prediction:
    """Average the clean estimate over a step, and complete the pair at the step's start.

        c = the mean over log r of the polynomial through the estimates, weighted by r^-(1 + eta),
        noise = (x_t - alpha_t c) / sigma_t.

    A line is averaged without the weight, as in DPM-Solver++ 2M. That has the same order, and is
    steadier on long steps.

    Args:
        visits: The calls whose clean estimates the polynomial passes through.
        start: The call at which the step starts.
        target: The level at which it ends.
        eta: The share of fresh noise, as in `Multistep`.

    Returns:
        The pair of c and that noise, each (B, ...).
    """
    *nodes, log_r_t, log_r_s = log_ratios(visits, start, target)
    cleans = [visit.prediction.clean for visit in visits]
    tilt = -(1 + eta) if len(visits) > 2 else 0.0
    clean = polynomial_mean(nodes, cleans, log_r_t, log_r_s, tilt)
    return Prediction.from_clean(clean, start.x, start.level)


@dataclass(frozen=True)
class Multistep(Solver):
    """DPM-Solver++, which extrapolates the clean estimate from the last calls.

    The reverse process is linear but for the clean estimate, so

        x_s = alpha_s c + sigma_s (rho (x_t - alpha_t c) / sigma_t + sqrt(1 - rho^2) z),
        rho = (r_s / r_t)^eta,

    where c is that estimate's mean over the step, from `mean_pair`. Lu et al. 2022,
    arXiv:2211.01095: order 2 with eta = 0 is their algorithm 2, "2M".

    The first step has only one estimate, and its error, of order 2, would limit "3M" to that order.
    So the ODE's first step is taken again, along the line through the first two estimates, which
    costs no call.

    Attributes:
        order: How many estimates the polynomial passes through: 1, 2 or 3.
        eta: 0 is the probability-flow ODE, and 1 the reverse-time SDE.
    """

    order: int = 2
    eta: float = 0.0
    memory: ClassVar[int] = 3

    def __post_init__(self) -> None:
        if self.order not in (1, 2, 3):
            raise InputError(f"A multistep solver has order 1, 2 or 3, not {self.order}.")

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Take one step, with one new call."""
        walk.predict(x, level)
        if self.order == 3 and len(walk.past) == 2 and not self.eta:
            again = level.mix(*mean_pair(walk.past, walk.past[0], level))
            walk.past[-1] = walk.past[-1]._replace(x=again)
        mean, deviation = self.transition([*walk.past], target)
        return mean + deviation * walk.noise(x) if self.eta else mean

    def transition(self, visits: Sequence[Visit], target: Level) -> tuple[Tensor, Tensor]:
        """Return the mean, (B, ...), and the deviation of the step from the last of `visits`."""
        clean, noise = mean_pair(visits[-self.order :], visits[-1], target, self.eta)
        rho = (target.ratio / visits[-1].level.ratio) ** self.eta
        kept = rho * noise if self.eta else noise
        return target.mix(clean, kept), target.sigma * (1 - rho**2).sqrt()
