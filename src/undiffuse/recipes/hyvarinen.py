"""Sliced score matching at every level (Song et al. 2019, arXiv:1905.07088)."""

from torch import nn

from undiffuse import objectives
from undiffuse.core.heads import Head
from undiffuse.parts import build_schedule
from undiffuse.recipes.base import Profile, Recipe


class Hyvarinen(Recipe):
    """This recipe minimises Hyvärinen's loss, which needs a second backward pass."""

    compilable = False

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        levels = self.level_distribution(denoiser.span, denoiser.gaussian_prior)
        return objectives.Hyvarinen(denoiser, build_schedule(self.schedule), levels, self.weighting)


RECIPE = Hyvarinen(head="edm", schedule="ve", levels="log-normal", weighting="noise")
