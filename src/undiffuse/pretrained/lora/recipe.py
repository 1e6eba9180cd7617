"""The recipe of an adapter: the loss that its checkpoint was trained with."""

from dataclasses import dataclass

from torch import nn

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.parts import Config
from undiffuse.recipes import Profile, Recipe
from undiffuse.settings import Training


@dataclass(frozen=True)
class Adapting(Recipe):
    """The squared error of what the checkpoint predicts, on its own schedule.

        loss = mean (network(alpha clean + sigma noise, t) - target)^2

    The target is the noise, v or the velocity. Log-normal levels are, for a flow, the shifted
    logit-normal times of Esser et al. 2024, arXiv:2403.03206, sections 3.1 and 5.3.2.

    Attributes:
        spread: The standard deviation of log(sigma / alpha), for log-normal levels.
    """

    spread: float = 1.0
    compilable = False  # Each shape of image would be compiled anew.

    @classmethod
    def of(cls, config: Config, levels: str, shift: float, settings: Training) -> "Adapting":
        """Return the recipe for the checkpoint of `config`, with any `levels` of the user's."""
        settings.refuse(["objective"], "is the checkpoint's own for `lora`: leave it out")
        if settings.compile:
            settings.refuse(["compile"], "does not go with `lora`: leave it out")
        return cls(config.head, config.schedule, levels, config.head, shift=shift).configured(
            settings
        )

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        if self.levels == "log-normal":
            return LogNormal(span, self.shift, self.spread)
        return super().level_distribution(span, prior)

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module | None:
        return None
