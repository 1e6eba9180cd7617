"""What the ELBO's diffusion term sums over: DDPM's steps, or a continuum of levels.

Either way it is a constant plus a weighted sum of |noise - predicted noise|^2. Levels are drawn in
proportion to what that sum would be for the denoiser's Gaussian prior, and weighted against bias.
"""

import math

import torch
from torch import Tensor

from undiffuse.core import Discrete, Level, Spectrum, forward_step, posterior
from undiffuse.core.denoiser import Span
from undiffuse.core.devices import Placed
from undiffuse.errors import choose

CELLS = 256
DEFENCE = 0.05  # The share of draws spread evenly, which bounds every weight.


def _importance(ratios: Tensor, weights: Tensor, prior: Spectrum) -> Tensor:
    """Probabilities. A Gaussian component of variance v leaves a noise error of v / (v + r^2)."""
    variances = prior.variance.flatten().cpu().double().sort().values
    variances = variances[:: math.ceil(len(variances) / 1024)]
    expected = weights * (variances / (variances + ratios[:, None] ** 2)).mean(1)
    return (1 - DEFENCE) * expected / expected.sum() + DEFENCE / len(ratios)


def _cells(probabilities: Tensor) -> Placed:
    return Placed(probabilities, probabilities.cumsum(0) - probabilities)


def _cell(cells: Placed, quantile: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The cell that holds each quantile, its probability, and how far into it the quantile lies."""
    probabilities, starts = cells(quantile)
    cell = torch.searchsorted(starts, quantile.contiguous(), right=True) - 1
    probability = probabilities[cell]
    return cell, probability, (quantile - starts[cell]) / probability


class Continuum:
    """The limit of many steps (Kingma et al., 2021): the weight is 1 in log(sigma / alpha)."""

    constant, count = 0.0, math.inf

    def __init__(self, span: Span, prior: Spectrum) -> None:
        self.bottom, self.top = (Level.unit(end) for end in span)
        self.decoder_variance = span[0] ** 2
        self._low, self._width = span[0], math.log(span[1] / span[0]) / CELLS
        centres = span[0] * (self._width * (torch.arange(CELLS) + 0.5)).exp()
        self._cells = _cells(_importance(centres, torch.ones(CELLS), prior))

    def draw(self, quantile: Tensor) -> tuple[Level, Tensor]:
        """The level at each quantile, and the weight of its squared error."""
        cell, probability, within = _cell(self._cells, quantile)
        ratio = self._low * (self._width * (cell + within)).exp()
        return Level.unit(ratio), self._width / probability


class Steps:
    """DDPM's terms KL(q(x_s | x_t, clean) || p(x_s | x_t)), for every step but the last.

    With q's variance u and the reverse step's v, each is, for D dimensions,

        D (u / v - 1 - log(u / v)) / 2  +  (beta / (a sigma_t))^2 |noise error|^2 / (2 v).

    Without a `prior` all steps are equally likely, so `count` strata visit each once.
    """

    def __init__(self, schedule: Discrete, variance: str, prior: Spectrum | None = None) -> None:
        times = torch.arange(1, schedule.steps + 1).double() / schedule.steps
        lower, self.levels = schedule.level(times[:-1]), schedule.level(times[1:])
        self.bottom, self.top = schedule.level(times[0]), schedule.level(times[-1])
        self.count, one = len(times) - 1, torch.ones_like(lower.alpha)
        a, beta = forward_step(one, lower, self.levels)
        u = posterior(one, one, lower, self.levels).variance
        # The last step's posterior variance is 0, so the decoder borrows the one before.
        choices = {"beta": (beta, schedule.betas[0]), "posterior": (u, u[0])}
        v, last = choose(choices, variance, "variance")
        self.decoder_variance = float(last)
        self.constant = float((u / v - 1 - (u / v).log()).sum() / 2)
        self.weights = (beta / (a * self.levels.sigma)) ** 2 / (2 * v)
        self._cells = _cells(
            _importance(self.levels.ratio, self.weights, prior) if prior else one / self.count
        )

    def draw(self, quantile: Tensor) -> tuple[Level, Tensor]:
        """The level at each quantile, and the weight of its squared error."""
        step, probability, _ = _cell(self._cells, quantile)
        alpha, sigma, weight = (
            each.to(quantile)[step] for each in (self.levels.alpha, self.levels.sigma, self.weights)
        )
        return Level(alpha, sigma), weight / probability
