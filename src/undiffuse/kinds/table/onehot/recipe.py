"""The recipe for one-hot rows: squared error for numbers, and cross-entropy for categories."""

from torch import nn

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head
from undiffuse.kinds.table.onehot.head import OneHotHead
from undiffuse.kinds.table.onehot.loss import OneHotLoss
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.recipes.base import Profile, Recipe
from undiffuse.recipes.levels import SPREAD

# The mean of log(sigma / alpha), where categories are decided. It comes from trials on UCI Adult.
CENTRE = -0.2


class OneHotRecipe(Recipe):
    """The recipe for a `OneHotHead`: its loss and its noise levels."""

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        if self.levels == "log-normal":
            return LogNormal(span, CENTRE, SPREAD)
        return super().level_distribution(span, prior)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        assert isinstance(denoiser, OneHotHead)
        return OneHotLoss(denoiser, self.level_distribution(denoiser.span, denoiser.gaussian_prior))

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        """Return the plain squared error, since a Gaussian baseline has no class probabilities."""
        return super().objective(denoiser, data, batch_size)


RECIPE = OneHotRecipe(head="mixed", schedule="ve", levels="log-normal", weighting="v")
