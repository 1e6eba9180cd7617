"""The one regression behind DDPM, denoising score matching, flow matching and EDM."""

from torch import Tensor

from undiffuse.core import VE, Denoiser, Draws, Level, Predicting, Schedule
from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import require_denoiser, uncompiled
from undiffuse.core.heads import TARGETS
from undiffuse.errors import choose
from undiffuse.objectives.base import Objective
from undiffuse.objectives.levels import Levels, LogNormal, UniformTime


class Denoising(Objective):
    """The squared error of a denoiser on items noised to random levels.

        loss = |p (predicted clean - clean) + q (predicted noise - noise)|^2 / D

    The weighting picks p and q from the table of `Predicting`. It names the quantity whose error
    counts, whatever the head predicts:

        noise       DDPM's simple loss: Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 14
        score       denoising score matching, unweighted: Vincent 2011
        velocity    flow matching: Lipman et al. 2022, arXiv:2210.02747, eq. 9
        v           EDM's loss at sigma_data = 1: Karras et al. 2022, arXiv:2206.00364, section 5
        clean       the plain denoising error

    The two errors of a pair are proportional, so the choice only weights the levels, and every
    choice has the same minimiser: the posterior mean.

    The defaults follow the head. For `Predicting` they are its own schedule, uniform times, and the
    error in its own target, which gives DDPM and flow matching; a score's is weighted as the noise,
    and a clean estimate's as v. For any other denoiser they are EDM's: `VE`, `LogNormal` and v.

    Args:
        denoiser: The denoiser to train.
        schedule: Turns each drawn sigma / alpha into a level, and defines the velocity.
        levels: The quantile function of sigma / alpha, such as a `LogNormal`.
        weighting: One of the names above.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        schedule: Schedule | None = None,
        levels: Levels | None = None,
        weighting: str | None = None,
    ) -> None:
        super().__init__()
        span, head = require_denoiser(denoiser).finite_span, uncompiled(denoiser)
        if isinstance(head, Predicting):
            schedule, levels = schedule or head.schedule, levels or UniformTime(span, head.schedule)
            weighting = weighting or {"score": "noise", "clean": "v"}.get(head.target, head.target)
        self.denoiser, self.schedule = denoiser, schedule or VE()
        self.levels, self.weighting = levels or LogNormal(span), weighting or "v"
        choose(TARGETS, self.weighting, "weighting")

    def _draw(self, clean: Tensor, draws: Draws) -> tuple[Level, Level]:
        """Draw a level for each item, and return it with the weighting's (p, q) there."""
        t = self.schedule.time(self.levels(draws.stratified().to(clean)))
        level = self.schedule.level(t)
        return level, TARGETS[self.weighting](level, self.schedule.rate(t))

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        level, mixture = self._draw(clean, draws)
        noise = draws.normal(clean)
        predicted = self.denoiser(level.mix(clean, noise), level, condition)
        error = mixture.mix(predicted.clean - clean, predicted.noise - noise)
        return error.square().flatten(1).mean(1)
