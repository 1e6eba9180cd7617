"""A loss at fixed noise, and the weights that did best on it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import nn

from undiffuse.training.update import Batch


@torch.no_grad()
def mean_loss(
    objective: nn.Module, batches: Callable[[int], Batch], numbers: Sequence[int]
) -> float:
    """Return the mean loss over some batches, with the objective as at the end of a run.

    Args:
        objective: A module that returns a loss for each item: (B,).
        batches: Gives a batch by its number. The number fixes the items and the noise, so two sets
            of weights meet the same test.
        numbers: The numbers of the batches.
    """
    return float(
        torch.cat([objective(*batches(number), progress=1.0) for number in numbers]).mean()
    )


class OverfittingGuard(NamedTuple):
    """A guard for a model that is sound from the start, and whose few items it may learn by heart.

    Attributes:
        updates: A count of updates too small to overfit. The weights are measured after it.
        margin: The share of the held-out loss that later weights must save, as chance may do less.
    """

    updates: int
    margin: float

    def handicapped(self, loss: float, iteration: int) -> float:
        """Return the loss with which the weights of that iteration compete."""
        return loss / (1 - self.margin) if iteration > self.updates else loss


class Best:
    """A copy of the weights with the lowest loss so far, for early stopping.

    Attributes:
        loss: The lowest loss so far.
        iteration: The iteration of the kept weights.
        weights: Their state dict, empty until a finite loss is offered.
    """

    def __init__(self) -> None:
        self.loss, self.iteration = math.inf, 0
        self.weights: dict[str, torch.Tensor] = {}

    def offer(self, module: nn.Module, loss: float, iteration: int, slack: float = 0.0) -> None:
        """Keep the module's weights if `loss <= (1 + slack) lowest`.

        Args:
            module: The module whose weights were measured.
            loss: Their loss.
            iteration: The iteration that they are from.
            slack: The relative margin within which later weights still win, for a noisy loss.
        """
        if loss <= (1 + slack) * self.loss and math.isfinite(loss):
            self.loss, self.iteration = min(loss, self.loss), iteration
            self.weights = self.copy(module)

    @staticmethod
    def copy(module: nn.Module) -> dict[str, torch.Tensor]:
        """Return a copy of the module's state dict."""
        return {name: tensor.clone() for name, tensor in module.state_dict().items()}
