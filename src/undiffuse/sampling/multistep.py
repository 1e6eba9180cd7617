"""Exponential multistep solvers (DPM-Solver++; Lu et al., 2022).

With r = sigma / alpha and h = log(r_t / r_s), the reverse process is linear but for the clean
estimate. If that is held at some value c over the step, the solution is exact:

    x_s = alpha_s c + sigma_s (rho (x_t - alpha_t c) / sigma_t + sqrt(1 - rho^2) z),

with rho = exp(-eta h). eta = 0 is the probability-flow ODE, and eta = 1 the reverse-time SDE.
"""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level, Prediction
from undiffuse.sampling.loop import Walk


@dataclass(frozen=True)
class Multistep:
    """c is the line through the last two clean estimates, at the step's middle. Order 2."""

    eta: float = 0.0
    memory: ClassVar[int] = 2

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        clean = walk.predict(x, level).clean
        h = (level.ratio / target.ratio).log()
        if len(walk.past) > 1:
            before = walk.past[-2]
            slope = (clean - before.prediction.clean) / (before.level.ratio / level.ratio).log()
            clean = clean + slope * h / 2
        noise = Prediction.from_clean(clean, x, level).noise
        if self.eta:
            rho = (-self.eta * h).exp()
            noise = rho * noise + (1 - rho**2).sqrt() * walk.noise(x)
        return target.mix(clean, noise)
