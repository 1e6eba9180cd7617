"""What the ELBO's diffusion term sums over: DDPM's steps, or a continuum of levels.

Either way it is a constant plus a weighted sum of |noise - predicted noise|^2. Levels are drawn in
proportion to what that sum would be for the denoiser's Gaussian prior, and weighted against bias.
"""

import math

import torch
from torch import Tensor

from undiffuse.core import Discrete, Level, Spectrum, forward_step, posterior
from undiffuse.core.denoiser import Span
from undiffuse.errors import choose
from undiffuse.runtime.devices import Placed

# Both are set by hand. They change the variance of the estimate, and never its mean.
CELLS = 256  # The density of drawn levels is constant on each of this many ranges of log r.
DEFENCE = 0.05  # The share of draws spread evenly, which bounds every importance weight.


def _importance(ratios: Tensor, weights: Tensor, prior: Spectrum) -> Tensor:
    """Return each level's probability. A component of variance v leaves an error v / (v + r^2)."""
    variances = prior.variance.flatten().cpu().double().sort().values
    variances = variances[:: math.ceil(len(variances) / 1024)]  # Quantiles, to bound the memory.
    expected = weights * (variances / (variances + ratios[:, None] ** 2)).mean(1)
    return (1 - DEFENCE) * expected / expected.sum() + DEFENCE / len(ratios)


def _cells(probabilities: Tensor) -> Placed:
    return Placed(probabilities, probabilities.cumsum(0) - probabilities)


def _cell(cells: Placed, quantile: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the cell of each quantile, its probability, and the quantile's place within it."""
    probabilities, starts = cells(quantile)
    cell = torch.searchsorted(starts, quantile.contiguous(), right=True) - 1
    probability = probabilities[cell]
    return cell, probability, (quantile - starts[cell]) / probability


class Continuum:
    """The diffusion term in the limit of many steps.

        diffusion = integral of E |noise - predicted noise|^2 d log r,    r = sigma / alpha.

    Kingma et al. 2021, arXiv:2107.00630, the continuous-time loss, whose gamma is 2 log r.

    Args:
        span: The lowest and highest r.
        prior: A Gaussian model of the data. Levels are drawn where its error is large.

    Attributes:
        bottom: The level of the reconstruction term.
        top: The level of the prior term.
        decoder_variance: The variance of p(clean | x) at the bottom, which is r^2.
        constant: What each value adds to the term, whatever the denoiser: 0.
        count: The number of steps, which is infinite.
    """

    constant, count = 0.0, math.inf

    def __init__(self, span: Span, prior: Spectrum) -> None:
        self.bottom, self.top = (Level.unit(end) for end in span)
        self.decoder_variance = span[0] ** 2
        self._low, self._width = span[0], math.log(span[1] / span[0]) / CELLS
        centres = span[0] * (self._width * (torch.arange(CELLS) + 0.5)).exp()
        self._cells = _cells(_importance(centres, torch.ones(CELLS), prior))

    def draw(self, quantile: Tensor) -> tuple[Level, Tensor]:
        """Map quantiles (B,) to a level for each item, and the weight (B,) of its squared error."""
        cell, probability, within = _cell(self._cells, quantile)
        ratio = self._low * (self._width * (cell + within)).exp()
        return Level.unit(ratio), self._width / probability


class Steps:
    """DDPM's diffusion term: KL(q(x_s | x_t, clean) || p(x_s | x_t)) for all but the last step.

    With q's variance u and the reverse step's v, and for items of D values, each KL is

        D (u / v - 1 - log(u / v)) / 2  +  (beta / (a sigma_t))^2 |noise error|^2 / (2 v),

    where a = alpha_t / alpha_s. Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 12, and its
    constant.

    Args:
        schedule: The chain's betas.
        variance: The choice of v: "posterior" for u, or "beta".
        prior: A Gaussian model of the data. Steps are drawn where its error is large. Without it,
            all steps are equally likely, so `count` strata visit each once.

    Attributes:
        bottom: The level of the reconstruction term.
        top: The level of the prior term.
        decoder_variance: The variance of p(clean | x) at the bottom.
        constant: What each value adds to the term, whatever the denoiser.
        count: The number of KLs.
        levels: The level t of each, (count,).
        weights: The factor of its squared noise error, (count,).
    """

    def __init__(
        self, schedule: Discrete, variance: str = "posterior", prior: Spectrum | None = None
    ) -> None:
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
        """Map quantiles (B,) to a level for each item, and the weight (B,) of its squared error."""
        step, probability, _ = _cell(self._cells, quantile)
        tables = self.levels.alpha, self.levels.sigma, self.weights
        alpha, sigma, weight = (table.to(quantile)[step] for table in tables)
        return Level(alpha, sigma), weight / probability
