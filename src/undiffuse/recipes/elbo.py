"""Training for likelihood, by the bound itself (Kingma et al. 2021, arXiv:2107.00630)."""

from torch import nn

from undiffuse import objectives
from undiffuse.core.heads import Head
from undiffuse.recipes.base import Profile, Recipe


class Elbo(Recipe):
    """This recipe minimises the variational bound, for the best likelihood."""

    def default_head(self, data: Profile, widens: bool, narrow: bool) -> str:
        """Choose the bounded head for integers in a range, if the network can be widened."""
        if narrow:
            return "wiener"
        return self.head if data.clipped and data.bin_width and widens else "edm"

    def lowest(self, data: Profile) -> float:
        """Stop, for integer data, at the level that leaves no doubt about a value's bin."""
        return min(0.05, 0.45 * data.bin_width) if data.bin_width else data.finest

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        return objectives.Elbo(denoiser)


RECIPE = Elbo(head="bounded", schedule="ve", levels="importance", weighting="noise")
