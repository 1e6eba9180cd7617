"""A noise level is a pair, and so is a prediction: x = alpha * clean + sigma * noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from undiffuse.errors import InputError


def require(holds: Tensor, message: str) -> None:
    """Fail unless `holds` is true throughout, without waiting for an accelerator."""
    if holds.device.type == "cuda" or torch.compiler.is_compiling():
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        raise InputError(message)


def exact(value: Tensor | float) -> Tensor:
    """A tensor as it is, and a Python number in float64."""
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


def per_item(value: Tensor, x: Tensor) -> Tensor:
    """Shape one value, or one for each item, to broadcast against the batch x: (B, ...)."""
    if value.ndim == 0:
        return value
    return value.to(x.device, torch.promote_types(x.dtype, torch.float32)).reshape(
        -1, *[1] * (x.ndim - 1)
    )


@dataclass(frozen=True)
class Level:
    """The scales of signal and noise. Each has shape (), or (B,) for a level for each item."""

    alpha: Tensor
    sigma: Tensor

    @staticmethod
    def of(alpha: Tensor | float, sigma: Tensor | float) -> Level:
        """A level from numbers or tensors."""
        pair = exact(alpha), exact(sigma)
        device = max(pair, key=Tensor.dim).device
        return Level(*torch.broadcast_tensors(*(each.to(device) for each in pair)))

    @staticmethod
    def unit(ratio: Tensor | float) -> Level:
        """The level of norm 1 with this sigma / alpha."""
        alpha = (1 + exact(ratio) ** 2).rsqrt()
        return Level(alpha, ratio * alpha)

    @property
    def ratio(self) -> Tensor:
        """sigma / alpha, which alone decides how much of the data is left."""
        return self.sigma / self.alpha

    @property
    def norm(self) -> Tensor:
        """sqrt(alpha^2 + sigma^2): the standard deviation of x, for data of unit variance."""
        return (self.alpha**2 + self.sigma**2).sqrt()

    def like(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """alpha and sigma, shaped to broadcast against x."""
        return per_item(self.alpha, x), per_item(self.sigma, x)

    def mix(self, clean: Tensor, noise: Tensor) -> Tensor:
        """alpha * clean + sigma * noise."""
        alpha, sigma = self.like(clean)
        return alpha * clean + sigma * noise


CLEAN = Level.of(1.0, 0.0)


class Prediction(NamedTuple):
    """E[clean | x] and E[noise | x]. Mixed at the level of x, they give x back."""

    clean: Tensor
    noise: Tensor

    @staticmethod
    def from_clean(clean: Tensor, x: Tensor, level: Level) -> Prediction:
        """Complete the pair: noise = (x - alpha clean) / sigma."""
        require(level.sigma > 0, "The clean data does not determine the noise at sigma = 0.")
        alpha, sigma = level.like(x)
        return Prediction(clean, (x - alpha * clean) / sigma)

    def score(self, level: Level) -> Tensor:
        """The gradient of log p(x), which is -noise / sigma."""
        require(level.sigma > 0, "A prediction has no score at sigma = 0.")
        return -self.noise / per_item(level.sigma, self.noise)

    def velocity(self, rate: Level) -> Tensor:
        """dx/dt = alpha' clean + sigma' noise, where `rate` is a schedule's (alpha', sigma')."""
        require(rate.sigma.isfinite(), "The velocity is infinite at this end of the schedule.")
        return rate.mix(*self)
