"""The default recipe for photographs in latents."""

from dataclasses import replace

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.parts.samplers import Sampler
from undiffuse.recipes.base import Profile, Recipe
from undiffuse.recipes.edm import RECIPE as USUAL
from undiffuse.recipes.levels import centre

# Hand-set, on flowers: the shift and the deviation of log(sigma / alpha) in training, and the
# lowest sigma / alpha of sampling.
HIGHER, SPREAD, LOWEST = 0.35, 1.2, 0.15


class InLatents(Recipe):
    """EDM's recipe, with weight decay, and with less heed to noise too faint to see."""

    weight_decay = 0.07

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        return LogNormal(span, centre(prior) + HIGHER + self.shift, SPREAD + self.shift / 5)

    def sampler(self, data: Profile) -> Sampler:
        sampler = super().sampler(data)
        return replace(sampler, span=(LOWEST, sampler.span[1]))


RECIPE = InLatents(**vars(USUAL))
