"""The default recipe for photographs in pixel space."""

import math
from dataclasses import replace

from torch import nn

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head
from undiffuse.kinds.photo.loss import Perceptual
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.parts.samplers import Sampler, Solving
from undiffuse.recipes.base import Profile, Recipe
from undiffuse.recipes.levels import sampled_span

# Hand-set, on flowers: the mean and standard deviation of log(sigma / alpha), up to 64 pixels.
CENTRE, SPREAD = 0.4, 1.2
# Hand-set: sampling's lowest noise level and its step count. Lower levels, more steps and a
# second-order solver all added grain.
LOWEST, STEPS = 0.15, 7


class Photographic(Recipe):
    """A recipe that predicts the clean image, at high noise levels, with a perceptual loss.

    The network outputs the image directly, so that no noise has to pass through its narrow stages.
    """

    weight_decay = 0.07

    def default_head(self, data: Profile, widens: bool, narrow: bool) -> str:
        return self.head

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        """Return log-normal levels that rise with the side of the images.

        Twice the side takes twice the noise to hide as much: Hoogeboom, Heek and Salimans 2023,
        arXiv:2301.11093, section 3.1.
        """
        side = math.sqrt(math.prod(prior.mean.shape[1:]))
        return LogNormal(
            span, CENTRE + self.shift + math.log(max(1, side / 64)), SPREAD + self.shift / 5
        )

    def sampler(self, data: Profile) -> Sampler:
        _, high = sampled_span(self.span(data), data.spectrum)
        return Solving(solver="ancestral", steps=STEPS, span=(LOWEST, high), clip=data.clipped)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        levels = self.level_distribution(denoiser.span, denoiser.gaussian_prior)
        return Perceptual(denoiser, levels, data.features)

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        return self.objective(denoiser, replace(data, features=None), batch_size)


RECIPE = Photographic(head="direct", schedule="ve", levels="log-normal", weighting="v")
