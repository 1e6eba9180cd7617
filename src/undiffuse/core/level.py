"""A noise level is a pair, and so is a prediction: x = alpha * clean + sigma * noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from undiffuse.errors import InputError


def require(holds: Tensor, message: str) -> None:
    """Raise `InputError` unless `holds` is true throughout.

    On CUDA and under `torch.compile` it is an asynchronous assertion, so that nothing waits.
    """
    if holds.device.type == "cuda" or torch.compiler.is_compiling():
        torch._assert_async(holds.all(), message)
    elif not holds.all():
        raise InputError(message)


def exact(value: Tensor | float) -> Tensor:
    """Return a tensor as it is, and a Python number as a float64 tensor."""
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)


def per_item(value: Tensor, x: Tensor) -> Tensor:
    """Shape one value, or one for each item, to broadcast against the batch x: (B, ...)."""
    if value.ndim == 0:  # Times another tensor of no dimensions, float64 would stay float64.
        return value.float() if x.is_mps else value
    return value.to(x.device, torch.promote_types(x.dtype, torch.float32)).reshape(
        -1, *[1] * (x.ndim - 1)
    )


@dataclass(frozen=True)
class Level:
    """A noise level: the scales of signal and noise.

        x = alpha clean + sigma noise

    The notation is that of Kingma, Salimans, Poole and Ho 2021, arXiv:2107.00630, eq. 1.

    Attributes:
        alpha: The scale of the clean item: (), or (B,) for a level for each item.
        sigma: The scale of the noise, in the same shape.
    """

    alpha: Tensor
    sigma: Tensor

    @staticmethod
    def of(alpha: Tensor | float, sigma: Tensor | float) -> Level:
        """Make a level from numbers or tensors, broadcast to one shape. Numbers become float64."""
        pair = exact(alpha), exact(sigma)
        device = max(pair, key=Tensor.dim).device
        return Level(*torch.broadcast_tensors(*(scale.to(device) for scale in pair)))

    @staticmethod
    def unit(ratio: Tensor | float) -> Level:
        """Make the level of norm 1 whose sigma / alpha is `ratio`: alpha = (1 + ratio^2)^-0.5."""
        alpha = (1 + exact(ratio) ** 2).rsqrt()
        return Level(alpha, ratio * alpha)

    @property
    def ratio(self) -> Tensor:
        """The ratio sigma / alpha, which alone decides how much of the data is left."""
        return self.sigma / self.alpha

    @property
    def norm(self) -> Tensor:
        """The standard deviation sqrt(alpha^2 + sigma^2) of x, for data of unit variance."""
        return (self.alpha**2 + self.sigma**2).sqrt()

    def like(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return alpha and sigma, shaped to broadcast against x."""
        return per_item(self.alpha, x), per_item(self.sigma, x)

    def mix(self, clean: Tensor, noise: Tensor) -> Tensor:
        """Return the noisy batch alpha clean + sigma noise. All three are (B, ...)."""
        alpha, sigma = self.like(clean)
        return alpha * clean + sigma * noise


CLEAN = Level.of(1.0, 0.0)
"""The level of the data itself: alpha = 1 and sigma = 0."""


class Prediction(NamedTuple):
    """A denoiser's two estimates. Mixed at the level of x, they give x back.

        alpha E[clean | x] + sigma E[noise | x] = x

    Attributes:
        clean: The estimate `E[clean | x]`: (B, ...).
        noise: The estimate `E[noise | x]`: (B, ...).
    """

    clean: Tensor
    noise: Tensor

    @staticmethod
    def from_clean(clean: Tensor, x: Tensor, level: Level) -> Prediction:
        """Complete the pair from its clean estimate.

            noise = (x - alpha clean) / sigma

        Args:
            clean: The clean estimate: (B, ...).
            x: The noisy batch: (B, ...).
            level: Its level, with sigma > 0.
        """
        require(level.sigma > 0, "The clean data does not determine the noise at sigma = 0.")
        alpha, sigma = level.like(x)
        return Prediction(clean, (x - alpha * clean) / sigma)

    def score(self, level: Level) -> Tensor:
        """Return the score of the noised data, by Tweedie's formula (Efron 2011).

            grad log p(x) = -noise / sigma

        At alpha = 1 this is Karras, Aittala, Aila and Laine 2022, arXiv:2206.00364, eq. 3.

        Args:
            level: The level of x, with sigma > 0.

        Returns:
            The score: (B, ...).
        """
        require(level.sigma > 0, "A prediction has no score at sigma = 0.")
        return -self.noise / per_item(level.sigma, self.noise)

    def velocity(self, rate: Level) -> Tensor:
        """Return the velocity of the probability-flow ODE.

            dx/dt = alpha' clean + sigma' noise = f x - g^2 score / 2

        Song et al. 2021, arXiv:2011.13456, eq. 13.

        Args:
            rate: The derivatives (alpha', sigma'), from `Schedule.rate`.

        Returns:
            The velocity: (B, ...).
        """
        require(rate.sigma.isfinite(), "The velocity is infinite at this end of the schedule.")
        return rate.mix(*self)
