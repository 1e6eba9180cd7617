"""The recipe for training on items with missing values."""

from dataclasses import asdict, replace
from types import MappingProxyType

import torch
from torch import nn

from undiffuse.core import Prior
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess
from undiffuse.kinds.array.gaps.head import COPIES, IncompleteHead
from undiffuse.kinds.array.gaps.loss import IncompleteDenoising, MarginalDenoising
from undiffuse.parts import Config, build_schedule
from undiffuse.recipes.base import Profile, Recipe
from undiffuse.recipes.heads import HEADS, Adapt, HeadBuilder

HEAD = "incomplete"


def _build_head(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> Head:
    """Build an `IncompleteHead`, whose first guess is still to be fitted or loaded."""
    shape = config.codec.layout.shape
    void = config.codec.void_in(shape)
    mask = torch.zeros(shape, dtype=torch.bool) if void is None else torch.from_numpy(void)
    return IncompleteHead(network, config.span, prior, LowRankGuess(shape), mask)


ARRAY_HEADS = MappingProxyType(HEADS | {HEAD: HeadBuilder(_build_head, COPIES)})


class IncompleteRecipe(Recipe):
    """A denoising recipe with the head and the loss for missing values."""

    @classmethod
    def of(cls, recipe: Recipe) -> "IncompleteRecipe":
        """Adapt `recipe`, keeping its schedule, noise levels and weighting."""
        if not recipe.is_regression:
            raise InputError("Data with gaps is learned by `objective` edm, ddpm, score or flow.")
        return replace(cls(**asdict(recipe)), head=HEAD)

    def default_head(self, data: Profile, widens: bool, narrow: bool) -> str:
        if not widens:
            raise InputError("Data with gaps needs a built-in `network`, which is told of them.")
        return HEAD

    def _loss(self, loss: type[IncompleteDenoising], denoiser: Head) -> IncompleteDenoising:
        levels = self.level_distribution(denoiser.span, denoiser.gaussian_prior)
        return loss(denoiser, build_schedule(self.schedule), levels, self.weighting)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> IncompleteDenoising:
        return self._loss(IncompleteDenoising, denoiser)

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> IncompleteDenoising:
        return self._loss(MarginalDenoising, denoiser)
