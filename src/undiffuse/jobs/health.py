"""Checks that a trained model is good enough to be used at all."""

import copy

import torch
from torch import Tensor, nn

from undiffuse.heads import Wiener
from undiffuse.jobs.monitors import fixed_loss
from undiffuse.kinds import TrainingSet
from undiffuse.parts import ModelParts
from undiffuse.recipes import Recipe


class _Nothing(nn.Module):
    def forward(self, x: Tensor, *inputs: Tensor, **named: Tensor) -> Tensor:
        return torch.zeros_like(x)


def against_gaussian(
    model: ModelParts, recipe: Recipe, data: TrainingSet, batch_size: int
) -> float | None:
    """Return the ratio of the model's validation loss to that of a fitted Gaussian.

    With no items held out it is the training loss. It is None where the loss is not a distance.
    """
    if not recipe.judged_by_loss:
        return None
    head, spectrum = model.denoiser, copy.deepcopy(data.profile.spectrum)
    gaussian = Wiener(_Nothing(), head.span, head.prior, spectrum).to(data.device)
    held_out = bool(len(data.split.held_out))
    yardsticks = (recipe.yardstick(one, data.profile, batch_size) for one in (head, gaussian))
    losses = [fixed_loss(y.to(data.device), data, batch_size, held_out) for y in yardsticks if y]
    if not losses:
        return None
    own, fitted = losses
    return 1 + (own - fitted) / max(abs(fitted), 1e-12)
