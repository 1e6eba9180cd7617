"""The recipe that trains a cascade: its states by the chain rule, and its numbers by diffusion."""

from dataclasses import dataclass

import torch
from torch import nn

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head
from undiffuse.kinds.table.cascade.head import Cascade
from undiffuse.kinds.table.cascade.loss import CascadeLoss
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.recipes.base import Profile, Recipe

CENTRE, SPREAD = -0.2, 1.2  # The mean and standard deviation of log(sigma / alpha). Heuristic.
RATE = 8e-3


@dataclass(frozen=True)
class RowProfile(Profile):
    """The profile of a table also holds what the prior on the weights needs.

    Attributes:
        items: The number of independent rows, which sets the strength of that prior.
        private: Whether the rows are people's, whom that prior is to hide.
    """

    items: int = 1
    private: bool = False


class CascadeRecipe(Recipe):
    """The recipe for a `Cascade`: its loss, its noise levels and its optimiser."""

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        if self.levels == "log-normal":
            return LogNormal(span, CENTRE, SPREAD)
        return super().level_distribution(span, prior)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        assert isinstance(denoiser, Cascade) and isinstance(data, RowProfile)
        denoiser.chain.requires_grad_(denoiser.training)
        levels = self.level_distribution(denoiser.span, denoiser.gaussian_prior)
        return CascadeLoss(denoiser, levels, data.items, data.private)

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> None:
        """Return None, since a Gaussian baseline says nothing about discrete states."""

    def optimisers(
        self, objective: nn.Module, rate: float | None, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        """Use Adam alone, since Muon's steps of one size would undo the prior on the weights."""
        return [torch.optim.Adam(objective.parameters(), rate or RATE, (0.9, 0.99), fused=True)]


RECIPE = CascadeRecipe(head="cascade", schedule="ve", levels="log-normal", weighting="v")
