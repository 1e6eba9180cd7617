"""A head for a network that predicts the clean item itself, and never has to carry the noise."""

import torch
from torch import Tensor

from undiffuse.core.condition import Conditioning
from undiffuse.core.heads import Head, clock
from undiffuse.core.level import Level, Prediction

REST = 0.07  # Hand-set: about what a small network leaves unexplained of a clean photograph.


class Direct(Head):
    """A head whose network estimates the clean item, up to Gaussian detail of deviation k = `REST`.

        F     = network(x / sqrt(alpha^2 + sigma^2), clock(level)),    R = alpha^2 k^2 + sigma^2
        clean = F + alpha k^2 (x - alpha F) / R
        noise = sigma (x - alpha F) / R

    Pictures fill few of their dimensions and noise fills all, so a network with large patches can
    predict the one and not the other: Li and He 2025, arXiv:2511.13720. The term in k is this
    library's own. It is the posterior mean under N(F, k^2 I), and keeps both ends finite.
    """

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Predict the pair for x: (B, ...). `aim` holds a flow map's `gap`, for the network."""
        alpha, sigma = level.like(x)
        output = self.run(x * torch.rsqrt(alpha**2 + sigma**2), clock(level), condition, **aim)
        rest, total = x - alpha * output, (alpha * REST) ** 2 + sigma**2
        return Prediction(output + alpha * REST**2 / total * rest, sigma / total * rest)
