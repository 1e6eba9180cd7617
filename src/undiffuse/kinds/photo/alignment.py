"""Representation alignment (REPA): a hidden layer learns to predict pretrained features."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, interpolate

from undiffuse.core import Condition, Draws

# Hand-set: the share of each feature's spatial mean to subtract, so that positions differ more.
CENTRED = 0.7


class Aligned(nn.Module):
    """An objective, with the representation alignment of Yu et al. 2025, arXiv:2410.06940.

        loss + weight (1 - progress) mean over positions (1 - cos(linear(hidden), features))

    The features are those of the clean item, and come in the condition. Unlike in the paper, the
    term fades out as the run goes on.

    Args:
        objective: The loss to add the term to. Each of its calls must run `layer` once.
        layer: The part of the network whose output, (B, width, h, w), is `hidden`.
        width: The number of channels of `hidden`.
        channels: The number of channels of the features.
        weight: The weight of the term. The default is the paper's.
    """

    def __init__(
        self, objective: nn.Module, layer: nn.Module, width: int, channels: int, weight: float = 0.5
    ) -> None:
        super().__init__()
        self.weight = weight
        self.objective, self._hook = objective, layer.register_forward_hook
        seeded = torch.randn(channels, width, generator=torch.Generator().manual_seed(0))
        self.linear = nn.Parameter(seeded / (3 * width) ** 0.5)

    def _keep(self, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        self._hidden = output

    def forward(
        self, clean: Tensor, condition: Condition, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """Return the loss of each item: (B,)."""
        assert condition.features
        with self._hook(self._keep):
            loss = self.objective(clean, condition, draws, progress)
        hidden = vars(self).pop("_hidden").float()
        features = interpolate(condition.features.values, hidden.shape[2:], mode="bilinear")
        features = features - CENTRED * features.mean((2, 3), keepdim=True)
        alike = cosine_similarity(self.linear @ hidden.flatten(2), features.flatten(2)).mean(1)
        return loss + self.weight * (1 - progress) * (1 - alike)
