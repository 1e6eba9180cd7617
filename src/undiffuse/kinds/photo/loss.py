"""Denoising, judged also in a trained network's features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from undiffuse.core import Condition, Denoiser, Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.objectives.levels import Levels

# Both are hand-set. Below this level, errors count no more than at it: they cannot be seen.
FAINT = 0.4
ONSET = 0.35  # The share of a run before the features count. They cost as much as the network.


class Perceptual(nn.Module):
    """The squared error of the clean estimate D, and late in a run that of its features f_l.

        loss = (1 + 1 / max(sigma, 0.4)^2) mean (D - clean)^2
               + sum over l of mean over places (1 - cos(f_l(D), f_l(clean)))

    The first term is EDM's, capped as in Hang et al. 2023, arXiv:2303.09556. The second is LPIPS
    (Zhang et al. 2018, arXiv:1801.03924) with even weights, used as by Lin and Yang 2024,
    arXiv:2401.00110. Its minimiser is not the posterior mean, so only items that are given a
    vector have it: without one, the denoiser stays that of the data.

    Args:
        denoiser: The denoiser to train.
        levels: The quantile function of sigma / alpha.
        features: From a batch to its layers of features, each (B, C, ...), or None for no such
            term. It is not trained.
    """

    def __init__(
        self, denoiser: Denoiser, levels: Levels, features: Callable[[Tensor], list[Tensor]] | None
    ) -> None:
        super().__init__()
        self.denoiser, self.levels, self.features = denoiser, levels, features

    def forward(
        self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """The loss of each item of `clean`, (B, ...), when `progress` of the run is over: (B,)."""
        sigma = self.levels(draws.stratified().to(clean))
        level = Level(torch.ones_like(sigma), sigma)
        estimate = self.denoiser(level.mix(clean, draws.normal(clean)), level, condition).clean
        loss = (1 + sigma.clamp(min=FAINT) ** -2) * (estimate - clean).square().flatten(1).mean(1)
        vector = Condition.read(condition).vector
        if self.features is None or vector is None or progress < ONSET:
            return loss
        with torch.no_grad():
            targets = self.features(clean)
        for layer, target in zip(self.features(estimate), targets, strict=True):
            alike = cosine_similarity(layer.float(), target.float()).flatten(1).mean(1)
            loss = loss + vector.given[:, 0] * (1 - alike)
        return loss
