"""Learning from items with gaps."""

from dataclasses import asdict

from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.objectives.incomplete import Gapped, Present
from undiffuse.parts import build_schedule
from undiffuse.recipes.base import Profile, Recipe

HEAD = "incomplete"


class Completing(Recipe):
    """A regression's schedule, levels and weighting, with the head and the loss for gaps."""

    @classmethod
    def of(cls, recipe: Recipe) -> "Completing":
        if type(recipe) is not Recipe:
            raise InputError("Data with gaps is learned by `objective` edm, ddpm, score or flow.")
        return cls(**asdict(recipe) | {"head": HEAD})

    def default_head(self, data: Profile, widens: bool, narrow: bool) -> str:
        if not widens:
            raise InputError("Data with gaps needs a built-in `network`, which is told of them.")
        return HEAD

    def _loss(self, loss: type[Gapped], denoiser: Head) -> Gapped:
        levels = self.level_distribution(denoiser.span, denoiser.prior)
        return loss(denoiser, build_schedule(self.schedule), levels, self.weighting)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> Gapped:
        return self._loss(Gapped, denoiser)

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> Gapped:
        return self._loss(Present, denoiser)
