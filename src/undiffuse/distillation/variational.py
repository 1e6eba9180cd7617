"""Variational score distillation."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from undiffuse.core import Denoiser, Draws, FlowMap, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.distillation.moments import Matching
from undiffuse.objectives.levels import Levels


class Variational(nn.Module):
    """Match the distribution of the student's samples to the teacher's.

    With x = alpha G(z) + sigma noise, the gradient of KL(the student's x || the teacher's x) is

        E[(fake score(x) - teacher's score(x)) . dx / d weights]
            = E[(alpha / sigma)^2 (fake clean - teacher's clean) . dG / d weights].

    The fake score is that of the student's own samples. A second denoiser learns it, from the same
    call that gives the student its gradient, and keeps up by a higher learning rate. Wang et al.
    2023, arXiv:2305.16213, and Yin et al. 2024, arXiv:2311.18828, eq. 7.

    The student G is called at each of `ratios`, with fresh noise between, and may stop at any
    (after Yin et al. 2024, arXiv:2405.14867). This library gives each stop a fake score of its own:
    under a shared one, the stops' faults cancel and stay.

    Args:
        student: The generator to train.
        teacher: The denoiser to distil.
        fakes: A denoiser to train for each of `ratios`, or none to learn by `matchings` alone.
        ratios: The falling values of sigma / alpha at which the student is called.
        levels: Maps quantiles (B,) to the sigma / alpha at which the scores are compared.
        normalised: Whether to replace (alpha / sigma)^2 by one over the teacher's mean absolute
            residual, which evens out the levels (arXiv:2311.18828, eq. 8). If not, the gradient is
            the KL's.
        matchings: A loss in features for each of `ratios`, or none. It holds the student to real
            items, where the scores would hand it the teacher's faults.
    """

    def __init__(
        self,
        student: FlowMap,
        teacher: Denoiser,
        fakes: Sequence[Denoiser],
        ratios: Sequence[float],
        levels: Levels,
        normalised: bool = True,
        matchings: Sequence[Matching] = (),
    ) -> None:
        super().__init__()
        self.student, self.teacher, self.fakes = student, teacher, nn.ModuleList(fakes)
        self.stops, self.levels = [*map(Level.unit, ratios)], levels
        self.normalised, self.stop = normalised, 0
        self.matchings = nn.ModuleList(matchings)

    def begin(self, iteration: int, progress: float) -> None:
        """Choose this iteration's stop: each in turn, and the first twice as often."""
        self.stop = iteration % (len(self.stops) + 1) % len(self.stops)
        if self.matchings:
            cast(Matching, self.matchings[self.stop]).advance()

    def _generate(self, like: Tensor, condition: Conditioning, draws: Draws) -> Tensor:
        last = self.stop
        x = self.student.start(draws.normal(like), self.stops[0], condition)
        with torch.no_grad():
            for level, following in zip(self.stops[:last], self.stops[1:], strict=False):
                x = following.mix(self.student(x, level, condition).clean, draws.normal(like))
        return self.student(x, self.stops[last], condition).clean

    def forward(
        self, like: Tensor, condition: Conditioning, draws: Draws, progress: float = 1.0
    ) -> Tensor:
        """Give the fake score's loss, plus a term of value 0 that carries the student's gradient.

        Args:
            like: A batch that gives only the shape, type and device, (B, ...).
            condition: What all three denoisers are told about each item.
            draws: The source of levels and noise.
            progress: Not used.

        Returns:
            The losses, (B,).
        """
        sample = self._generate(like, condition, draws)
        terms = [self._scores(sample, condition, draws)] if self.fakes else []
        terms += [self.matchings[self.stop](sample, condition)] if self.matchings else []
        return torch.stack(terms).sum(0)

    def _scores(self, sample: Tensor, condition: Conditioning, draws: Draws) -> Tensor:
        clean, level = sample.detach(), Level.unit(self.levels(draws.stratified().to(sample)))
        x = level.mix(clean, draws.normal(clean))
        fake = self.fakes[self.stop](x, level, condition).clean
        loss = ((fake - clean) / per_item(level.sigma, x)).square().flatten(1).mean(1)
        with torch.no_grad():
            real, weight = self.teacher(x, level, condition).clean, level.ratio**-2
            if self.normalised:
                floor = level.sigma / x[0].numel() ** 0.5  # Set by hand, to bound the weight.
                weight = 1 / ((clean - real).abs().flatten(1).mean(1) + floor)
            gradient = per_item(weight, x) * (fake - real)
        return loss + ((sample - clean) * gradient).flatten(1).mean(1)
