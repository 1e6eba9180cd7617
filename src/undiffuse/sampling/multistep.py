"""Exponential multistep solvers: one call a step, and higher order from the calls before it.

With r = sigma / alpha and h = log(r_t / r_s), the reverse process is linear but for the clean
estimate, so that

    x_s = alpha_s c + sigma_s (rho (x_t - alpha_t c) / sigma_t + sqrt(1 - rho^2) z),

where rho = exp(-eta h), and c is the mean of the clean estimate over the step, weighted by
r^-(1 + eta). eta = 0 is the probability-flow ODE, and eta = 1 the reverse-time SDE. The solvers
take that mean of the polynomial in log r through the estimates that they have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor

from undiffuse.core import Level, Prediction
from undiffuse.errors import InputError
from undiffuse.sampling.loop import Solver, Visit, Walk

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


def polynomial_mean(
    places: Sequence[float], values: Sequence[Tensor], start: float, stop: float, tilt: float = 0.0
) -> Tensor:
    """The mean from `start` to `stop` of the polynomial through `values` at `places`.

    The weight of a point u is exp(tilt u).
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
    """log r at each visit, and then at the step's two ends."""
    levels = (*(visit.level for visit in visits), start.level, target)
    return [float(level.ratio.log()) for level in levels]


def mean_pair(visits: Sequence[Visit], start: Visit, target: Level, eta: float = 0.0) -> Prediction:
    """c, and the noise that goes with it at `start`.

    A line is averaged evenly: that is as accurate in order, and steadier on long steps.
    """
    *places, here, there = log_ratios(visits, start, target)
    cleans, tilt = [visit.prediction.clean for visit in visits], -(1 + eta) * (len(visits) > 2)
    clean = polynomial_mean(places, cleans, here, there, tilt)
    return Prediction.from_clean(clean, start.x, start.level)


@dataclass(frozen=True)
class Multistep(Solver):
    """DPM-Solver++ (Lu et al., 2022), through the last `order` estimates.

    Its first step has only one, so order 3 needs a grid whose first steps matter little, as they do
    from pure noise.
    """

    order: int = 2
    eta: float = 0.0
    memory: ClassVar[int] = 3

    def __post_init__(self) -> None:
        if self.order not in (1, 2, 3):
            raise InputError(f"A multistep solver has order 1, 2 or 3, not {self.order}.")

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        walk.predict(x, level)
        clean, noise = mean_pair([*walk.past][-self.order :], walk.past[-1], target, self.eta)
        if self.eta:
            rho = (target.ratio / level.ratio) ** self.eta
            noise = rho * noise + (1 - rho**2).sqrt() * walk.noise(x)
        return target.mix(clean, noise)
