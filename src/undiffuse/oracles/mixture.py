"""Gaussians and their mixtures."""

import math

import torch
from torch import Tensor

from undiffuse.core import CLEAN, Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import class_labels
from undiffuse.core.precision import without_autocast
from undiffuse.errors import InputError


class Mixture(Denoiser):
    """The exact denoiser of a mixture of Gaussians.

    Noised, the component N(m, S) is N(alpha m, C), with C = alpha^2 S + sigma^2 I. Within it,

        E[clean | x] = m + alpha S C^-1 (x - alpha m),    E[noise | x] = sigma C^-1 (x - alpha m),

    and the mixture averages these by each component's posterior probability. This is Gaussian
    conditioning: see Bishop 2006, Pattern Recognition and Machine Learning, section 2.3.

    Args:
        weights: The positive weight of each component: (K,). They need not sum to 1.
        means: The components' means: (K, ...).
        covariances: Their positive definite covariances, of flattened items: (K, D, D).
    """

    weights: Tensor
    means: Tensor
    variances: Tensor
    bases: Tensor

    def __init__(self, weights: Tensor, means: Tensor, covariances: Tensor) -> None:
        super().__init__()
        variances, bases = torch.linalg.eigh(covariances)
        if not ((variances > 0).all() and (weights > 0).all()):
            raise InputError("A mixture needs positive weights and positive definite covariances.")
        self.shape = means.shape[1:]
        self.register_buffer("weights", weights / weights.sum())
        self.register_buffer("means", means.flatten(1))
        self.register_buffer("variances", variances)
        self.register_buffer("bases", bases)

    def _components(self, x: Tensor, level: Level) -> tuple[Tensor, Tensor]:
        """Return log p(x, k): (B, K), and C^-1 (x - alpha m) in each eigenbasis: (B, K, D)."""
        x = x.flatten(1)[:, None]
        alpha, sigma = level.like(x)
        offset = torch.einsum("bkd,kde->bke", x - alpha * self.means, self.bases)
        variance = alpha**2 * self.variances + sigma**2
        energy = (offset**2 / variance + torch.log(2 * math.pi * variance)).sum(-1) / 2
        return self.weights.log() - energy, offset / variance

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Return the exact pair for x: (B, ...). `condition` names each item's component, or -1."""
        with without_autocast(x):
            return self._pair(x, level, None if condition is None else class_labels(condition, x))

    def _pair(self, x: Tensor, level: Level, labels: Tensor | None) -> Prediction:
        log_joint, pull = self._components(x, level)
        if labels is not None:
            other = labels[:, None] != torch.arange(len(self.weights), device=x.device)
            log_joint = log_joint.masked_fill(other & (labels[:, None] >= 0), -math.inf)
        responsibility = log_joint.softmax(1)

        def average(rotated: Tensor) -> Tensor:
            return torch.einsum("bke,kde->bd", responsibility[..., None] * rotated, self.bases)

        alpha, sigma = level.like(pull)
        clean = responsibility @ self.means + average(alpha * self.variances * pull)
        return Prediction(clean.reshape(x.shape), average(sigma * pull).reshape(x.shape))

    def log_density(self, x: Tensor, level: Level = CLEAN) -> Tensor:
        """Return the log-density of the noised mixture.

            p(x) = sum_k weight_k N(x; alpha m_k, C_k)

        Args:
            x: The batch: (B, ...).
            level: Its level.

        Returns:
            The log-density of each item, in nats: (B,).
        """
        return self._components(x, level)[0].logsumexp(1)

    def responsibilities(self, x: Tensor) -> Tensor:
        """Return the probability that each clean item, (B, ...), is of each component: (B, K)."""
        return self._components(x, CLEAN)[0].softmax(1)

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw clean items: (count, ...)."""
        k = torch.multinomial(self.weights, count, replacement=True, generator=generator)
        noise = torch.empty_like(self.means[k]).normal_(generator=generator)
        rotated = self.variances[k].sqrt() * noise
        items = self.means[k] + torch.einsum("bde,be->bd", self.bases[k], rotated)
        return items.reshape(count, *self.shape)


class Gaussian(Mixture):
    """The exact denoiser of N(mean, covariance): a `Mixture` of one component.

    Args:
        mean: The mean, in the shape of an item.
        covariance: The covariance of the flattened item: (D, D).
    """

    def __init__(self, mean: Tensor, covariance: Tensor) -> None:
        super().__init__(mean.new_ones(1), mean[None], covariance[None])
