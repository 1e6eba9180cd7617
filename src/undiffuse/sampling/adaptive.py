"""The probability-flow ODE, solved to a tolerance."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level
from undiffuse.core.denoiser import on_rows
from undiffuse.core.ode import integrate
from undiffuse.sampling.loop import Solver, Walk


@dataclass(frozen=True)
class Adaptive(Solver):
    """Solve the probability-flow ODE to a tolerance, with separate step sizes for each item.

    On the levels of unit norm, with y = x / sqrt(alpha^2 + sigma^2), the ODE is

        dy / d log r = alpha sigma (alpha noise - sigma clean).

    That is Song et al. 2021, arXiv:2011.13456, eq. 13, in other variables. `core.ode.integrate`
    solves it by Adams's predictor and corrector.

    Attributes:
        tolerance: The error allowed in one inner step, relative to 1 + |y|. The default is set by
            hand. A lower one costs more calls.
    """

    tolerance: float = 1e-4
    calls: ClassVar[int] = 0  # Not fixed.
    spacing: ClassVar[str] = "log-snr"  # Its two levels are then the ends of the span.

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Integrate from `level` to `target`, in as many calls as each item needs."""
        predict = on_rows(walk.denoiser, walk.condition, len(x))

        def slope(log_ratio: Tensor, y: Tensor, rows: Tensor) -> Tensor:
            alpha, sigma = (-2 * log_ratio).sigmoid().sqrt(), (2 * log_ratio).sigmoid().sqrt()
            pair = predict(y.reshape(-1, *x.shape[1:]), Level(alpha, sigma), rows)
            return Level(-alpha * sigma**2, alpha**2 * sigma).mix(*pair).flatten(1)

        start, stop = float(level.ratio.log()), float(target.ratio.log())
        y = integrate(slope, x.flatten(1) / level.norm, start, stop, self.tolerance)
        return target.norm * y.reshape(x.shape)
