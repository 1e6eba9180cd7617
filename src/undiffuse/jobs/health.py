"""Checks that a trained model is good enough to be used at all."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.heads import Wiener
from undiffuse.jobs.monitors import fixed_loss
from undiffuse.kinds import TrainingSet
from undiffuse.parts import ModelParts
from undiffuse.recipes import Recipe

FEWEST_UPDATES = 100  # For new weights. The learning rate has hardly warmed up before.
MARGIN = 1.05  # For data that is Gaussian, a good model can only come near the fit.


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


def doubts(report: Mapping[str, Any]) -> Iterator[str]:
    """Yield warnings about a model, from the report of the run that made it.

    A run with an `OverfittingGuard` reports its margin as "chance", and needs no updates.
    """
    updates, ratio = report.get("iterations"), report.get("loss_over_gaussian")
    settings = report.get("settings", {})
    new = not settings.get("init") and "method" not in settings and "chance" not in report
    if new and updates is not None and updates < FEWEST_UPDATES:
        yield (
            f"The model is untrained: it had {updates} update(s), and needs hundreds at the least. "
            "Give it more `minutes` or `iterations`."
        )
    elif ratio is not None and not ratio <= MARGIN + report.get("chance", 0):
        yield (
            f"The model is worse than a Gaussian fitted to its data: its held-out loss is "
            f"{ratio:.3g} times as high. Give it more `minutes` or `iterations`, or more data."
        )
