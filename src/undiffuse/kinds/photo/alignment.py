"""Teaching a network's hidden layer what another network sees in the clean item."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, interpolate

from undiffuse.core import Condition, Draws

WEIGHT = 0.5  # The paper's.
CENTRED = 0.7  # Hand-set: the share of their mean that features lose, so that places differ more.


class Aligned(nn.Module):
    """An objective, with the representation alignment of Yu et al. 2025, arXiv:2410.06940.

        loss + 0.5 (1 - progress) mean over places (1 - cos(linear(hidden), features))

    The features are the condition's. Unlike there, the term fades out as the run goes on.

    Args:
        objective: It must call `layer` once.
        layer: The part of its network whose output, (B, width, h, w), is `hidden`.
        width: The channels of that.
        channels: Those of the features.
    """

    def __init__(self, objective: nn.Module, layer: nn.Module, width: int, channels: int) -> None:
        super().__init__()
        self.objective, self._hook = objective, layer.register_forward_hook
        seeded = torch.randn(channels, width, generator=torch.Generator().manual_seed(0))
        self.linear = nn.Parameter(seeded / (3 * width) ** 0.5)

    def _keep(self, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        self._hidden = output

    def forward(
        self, clean: Tensor, condition: Condition, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """The loss of each item: (B,)."""
        assert condition.features
        with self._hook(self._keep):
            loss = self.objective(clean, condition, draws, progress)
        hidden = vars(self).pop("_hidden").float()
        features = interpolate(condition.features.values, hidden.shape[2:], mode="bilinear")
        features = features - CENTRED * features.mean((2, 3), keepdim=True)
        alike = cosine_similarity(self.linear @ hidden.flatten(2), features.flatten(2)).mean(1)
        return loss + WEIGHT * (1 - progress) * (1 - alike)
