"""Recipes for noisy items: SURE or recorruption at their noise level, and regression above it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from undiffuse import objectives
from undiffuse.core.heads import Head
from undiffuse.objectives.levels import Levels
from undiffuse.objectives.noisy import SURE_SHARE
from undiffuse.objectives.recorruption import (
    Antithetic,
    Corruption,
    Lags,
    Photons,
    Recorrupted,
    Thinning,
)
from undiffuse.parts.samplers import Sampler
from undiffuse.recipes.base import Profile, Recipe

# The added noise's strength, over that of the data's own. Both are hand-set, on photographs and
# micrographs: weaker noise makes a noisier loss, and stronger noise a smoother estimate.
ANTITHETIC, THINNING = 0.2, 0.7
CROPS_SHARE = 0.875  # The fraction of a batch of crops that trains the data's own noise level.


def clean_count(batch_size: int) -> int:
    """Return how many items at the end of a batch are clean, if the run has `clean` items."""
    return max(1, batch_size // 4)


class SureRecipe(Recipe):
    """The recipe for whole items with white Gaussian noise: Stein's unbiased risk estimate."""

    compilable = False
    smallest_batch = 4

    def lowest(self, data: Profile) -> float:
        """Return the lowest noise level to learn: the data's own, unless some items are clean."""
        return min(data.finest, data.noise_level / 10) if data.some_clean else data.noise_level

    def added_levels(self, denoiser: Head, own: float, least: float) -> tuple[Levels, Levels]:
        """Return the distributions of the noise added to noisy items, and to clean ones.

        The former starts at `least` times the data's `own` noise level.
        """
        low, high = denoiser.span
        spans = (least * own, high), (low, 1.5 * own)
        above, below = (self.level_distribution(span, denoiser.gaussian_prior) for span in spans)
        return above, below

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        clean = clean_count(batch_size) if data.some_clean else 0
        added_levels = self.added_levels(denoiser, data.noise_level, 0.5)
        return objectives.Noisy(denoiser, data.noise_level, *added_levels, clean)


@dataclass(frozen=True)
class RecorruptionRecipe(SureRecipe):
    """The recipe for crops, and for noise that is correlated, patchy or of few photons.

    Attributes:
        lags: The noise's correlations at lags 1, 2 and so on, for each spatial axis.
        photons: How counts are encoded, if the noise is not nearly Gaussian.
        cropped: Whether the items are crops. Such a model is for denoising more than for sampling.
        noiseless: A function that marks the constant background of encoded items, if they have any.
    """

    lags: Lags = ()
    photons: Photons | None = None
    cropped: bool = False
    noiseless: Callable[[Tensor], Tensor] | None = None

    def sampler(self, data: Profile) -> Sampler:
        """Return the sampler, which ends early for correlated noise or few photons.

        A sampler's noise is white and Gaussian, so it stops while that outweighs the data's own.
        """
        sampler = super().sampler(data)
        low, high = sampler.span
        if data.some_clean or not (self.lags or self.photons):
            return sampler
        return replace(sampler, span=(2 * low, high))

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        own, clean = data.noise_level, clean_count(batch_size) if data.some_clean else 0
        corruption: Corruption = Antithetic(own, ANTITHETIC)
        if self.photons:
            corruption = Thinning(own, THINNING, self.photons)
        added_levels = self.added_levels(denoiser, own, 1.0 if self.photons else 0.5)
        share = CROPS_SHARE if self.cropped else SURE_SHARE
        return Recorrupted(
            denoiser, own, corruption, self.lags, *added_levels, share, clean, self.noiseless
        )


RECIPE = SureRecipe(head="edm", schedule="ve", levels="log-normal", weighting="v")
