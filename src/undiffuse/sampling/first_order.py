"""Solvers that use one prediction for each step."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from undiffuse.core import Level, forward_step, posterior
from undiffuse.errors import choose
from undiffuse.sampling.loop import Walk


@dataclass(frozen=True)
class DDIM:
    """Mix the same pair at the target level (Song, Meng and Ermon, 2021). Order 1."""

    memory: ClassVar[int] = 1

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        return target.mix(*walk.predict(x, level))


@dataclass(frozen=True)
class Ancestral:
    """DDPM's reverse chain (Ho et al., 2020): draw from q(x_s | x_t, predicted clean).

    The variance is that posterior's, which is exact for a single item, or the forward step's beta,
    which is exact for standard normal data.
    """

    variance: str = "posterior"
    memory: ClassVar[int] = 1

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        reverse = posterior(x, walk.predict(x, level).clean, target, level)
        choices = {"posterior": reverse, "beta": forward_step(x, target, level)}
        variance = choose(choices, self.variance, "variance").variance
        return reverse.mean + variance.sqrt() * walk.noise(x)
