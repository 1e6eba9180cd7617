"""The probability-flow ODE, solved to a tolerance."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level
from undiffuse.core.ode import integrate
from undiffuse.sampling.loop import Solver, Walk


@dataclass(frozen=True)
class Adaptive(Solver):
    """Each item takes as many calls as it needs between two levels.

    On the levels of unit norm, dy / d log(sigma / alpha) = alpha sigma (alpha noise - sigma clean).
    """

    tolerance: float = 1e-4
    calls: ClassVar[int] = 0  # Not fixed.

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        def slope(log_ratio: Tensor, y: Tensor, rows: Tensor) -> Tensor:
            alpha, sigma = (-2 * log_ratio).sigmoid().sqrt(), (2 * log_ratio).sigmoid().sqrt()
            condition = None if walk.condition is None else walk.condition[rows]
            pair = walk.denoiser(y.reshape(-1, *x.shape[1:]), Level(alpha, sigma), condition)
            return Level(-alpha * sigma**2, alpha**2 * sigma).mix(*pair).flatten(1)

        start, stop = float(level.ratio.log()), float(target.ratio.log())
        y = integrate(slope, x.flatten(1) / level.norm, start, stop, self.tolerance)
        return target.norm * y.reshape(x.shape)
