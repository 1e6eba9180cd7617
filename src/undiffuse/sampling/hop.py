"""Sampling with a flow map: one call carries x the whole way to the next level."""

from dataclasses import dataclass
from typing import cast

from torch import Tensor

from undiffuse.core import FlowMap, Level
from undiffuse.core.denoiser import uncompiled
from undiffuse.errors import InputError
from undiffuse.sampling.loop import Solver, Walk


@dataclass(frozen=True)
class Hop(Solver):
    """Gamma-sampling with a flow map Phi: jump past the target, and add fresh noise up to it.

        x_s = Phi(x_t, t, (alpha_s, sqrt(1 - gamma^2) sigma_s)) + gamma sigma_s z

    Kim et al. 2024, arXiv:2310.02279. The denoiser must be a `FlowMap`.

    Attributes:
        gamma: 0 follows the ODE. 1 goes by clean data, as a consistency model must (Song et al.
            2023, arXiv:2303.01469, algorithm 1).
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.gamma <= 1:
            raise InputError(f"`gamma` must be from 0 to 1, not {self.gamma}.")

    def land(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Jump to `target`, with no fresh noise."""
        if not isinstance(uncompiled(walk.denoiser), FlowMap):
            raise InputError("Hop is the solver of a FlowMap, and this denoiser is none.")
        return cast(FlowMap, walk.denoiser).jump(x, level, target, walk.condition)

    def step(self, walk: Walk, x: Tensor, level: Level, target: Level) -> Tensor:
        """Jump below `target`, and add the noise that is missing."""
        below = Level(target.alpha, (1 - self.gamma**2) ** 0.5 * target.sigma)
        x = self.land(walk, x, level, below)
        return x + self.gamma * target.sigma * walk.noise(x) if self.gamma else x
