"""Rows of numbers and categories: squared error for the one, and cross-entropy for the other."""

from torch import nn

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head
from undiffuse.kinds.table.onehot.head import OneHotHead
from undiffuse.kinds.table.onehot.loss import OneHotLoss
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.recipes.base import Profile, Recipe
from undiffuse.recipes.levels import SPREAD

CENTRE = -0.2  # Of log(sigma / alpha), where categories are settled. From trials on UCI Adult.


class OneHotRecipe(Recipe):
    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        if self.levels == "log-normal":
            return LogNormal(span, CENTRE, SPREAD)
        return super().level_distribution(span, prior)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        assert isinstance(denoiser, OneHotHead)
        return OneHotLoss(denoiser, self.level_distribution(denoiser.span, denoiser.prior))

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        """The squared error of categories too: a Gaussian has no probabilities for them."""
        return super().objective(denoiser, data, batch_size)


RECIPE = OneHotRecipe(head="mixed", schedule="ve", levels="log-normal", weighting="v")
