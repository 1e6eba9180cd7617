"""A finite data set: the distribution that a model reaches when it memorises."""

import math

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import require
from undiffuse.core.precision import without_autocast


class Finite(Denoiser):
    """The exact denoiser of a data set with equal mass on each item.

        E[clean | x] = sum_i w_i item_i,    w = softmax(-|x - alpha item_i|^2 / (2 sigma^2))

    At alpha = 1 this is Karras, Aittala, Aila and Laine 2022, arXiv:2206.00364, eq. 57.

    Args:
        items: The data set: (N, ...).
    """

    items: Tensor

    def __init__(self, items: Tensor) -> None:
        super().__init__()
        self.register_buffer("items", items)

    def _log_kernels(self, x: Tensor, level: Level) -> Tensor:
        """Return log N(x; alpha item, sigma^2) for each pair: (B, N)."""
        require(level.sigma > 0, "A finite data set has no density or denoiser at sigma = 0.")
        x, items = x.flatten(1), self.items.flatten(1)
        alpha, sigma = level.like(x)
        squares = x.square().sum(1, keepdim=True) + alpha**2 * items.square().sum(1)
        squared_distance = squares - 2 * alpha * (x @ items.T)
        return -(squared_distance / sigma**2 + x.shape[1] * torch.log(2 * math.pi * sigma**2)) / 2

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Return the exact pair for x: (B, ...). It needs sigma > 0, and ignores `condition`."""
        with without_autocast(x):
            clean = self._log_kernels(x, level).softmax(1) @ self.items.flatten(1)
        return Prediction.from_clean(clean.reshape(x.shape), x, level)

    def log_density(self, x: Tensor, level: Level) -> Tensor:
        """Return the log-density of the noised data set.

            p(x) = mean_i N(x; alpha item_i, sigma^2 I)

        Args:
            x: The noisy batch: (B, ...).
            level: Its level, with sigma > 0.

        Returns:
            The log-density of each item, in nats: (B,).
        """
        return self._log_kernels(x, level).logsumexp(1) - math.log(len(self.items))

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw clean items, with replacement: (count, ...)."""
        return self.items[torch.randint(len(self.items), (count,), generator=generator)]
