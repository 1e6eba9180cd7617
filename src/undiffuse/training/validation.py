"""A loss at fixed noise, and the weights that did best on it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import nn

from undiffuse.training.loop import Batch


@torch.no_grad()
def mean_loss(
    objective: nn.Module, batches: Callable[[int], Batch], numbers: Sequence[int]
) -> float:
    """A batch's number fixes its items and noise, so two sets of weights meet the same test."""
    return float(torch.cat([objective(*batches(number), 1.0) for number in numbers]).mean())


class Best:
    """Keeps a copy of the weights with the lowest loss offered."""

    def __init__(self) -> None:
        self.loss, self.iteration = math.inf, 0
        self.weights: dict[str, torch.Tensor] = {}

    def offer(self, module: nn.Module, loss: float, iteration: int, slack: float = 0.0) -> None:
        """Later weights also win within `slack` of the lowest loss, for a loss that is noisy."""
        if loss <= (1 + slack) * self.loss and math.isfinite(loss):
            self.loss, self.iteration = min(loss, self.loss), iteration
            self.weights = self.copy(module)

    @staticmethod
    def copy(module: nn.Module) -> dict[str, torch.Tensor]:
        return {name: tensor.clone() for name, tensor in module.state_dict().items()}
