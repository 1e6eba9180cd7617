"""Losses that need no target, by Stein's identity.

    E[f(x) . score(x)] = -E[div f(x)]

By Tweedie's formula, estimate = y + std^2 score, so `hyvarinen` and `sure` are one loss up to a
factor and a constant.
"""

from collections.abc import Callable

from torch import Tensor

from undiffuse.core import Draws
from undiffuse.core.condition import Conditioning
from undiffuse.core.divergence import divergence
from undiffuse.core.divergence import probes as draw_probes
from undiffuse.objectives.denoising import Denoising


def hyvarinen(score: Callable[[Tensor], Tensor], x: Tensor, probes: Tensor | None = None) -> Tensor:
    """Return the score-matching loss of a model s, which needs no true score.

        E|s - true score|^2 / 2 = E[|s|^2 / 2 + div s] + a constant

    Hyvärinen 2005, JMLR 6, theorem 1. With random probes it is the variance-reduced sliced score
    matching of Song, Garg, Shi and Ermon 2019, arXiv:1905.07088.

    Args:
        score: The model s, from (B, ...) to the same. It must not mix items.
        x: Samples of the distribution: (B, ...).
        probes: Probes for the divergence: (P, B, ...). Without them it is exact, at D backward
            passes.

    Returns:
        The value of `|s|^2 / 2 + div s` for each item: (B,).
    """
    s, traces = divergence(score, x, draw_probes(x) if probes is None else probes)
    return s.square().flatten(1).sum(1) / 2 + traces.mean(0)


def sure(
    estimate: Callable[[Tensor], Tensor],
    y: Tensor,
    std: float,
    probes: Tensor | None = None,
    units: Tensor | float = 1.0,
) -> Tensor:
    """Return Stein's unbiased estimate (SURE) of a denoiser's error, from noisy items alone.

    For y = clean + std noise, with D numbers in an item,

        E|f(y) - clean|^2 = E[|f(y) - y|^2 + 2 std^2 div f(y)] - D std^2.

    Stein 1981, Annals of Statistics 9. Random probes for the divergence are as in Ramani, Blu and
    Unser 2008, here with autograd in place of a finite difference.

    Args:
        estimate: The denoiser f, from (B, ...) to the same. It must not mix items.
        y: The noisy items: (B, ...).
        std: The standard deviation of their noise.
        probes: Probes for the divergence: (P, B, ...). Without them it is exact, at D backward
            passes.
        units: A factor on each number's error. It broadcasts against `y`.

    Returns:
        The estimate for each item, divided by D: (B,). A single one can be negative.
    """
    clean, traces = divergence(estimate, y, units * (draw_probes(y) if probes is None else probes))
    squares = (units**2 * ((clean - y).square() - std**2)).flatten(1).mean(1)
    return squares + 2 * std**2 * traces.mean(0) / y[0].numel()


class Hyvarinen(Denoising):
    """Sliced score matching at random levels. Its expectation is that of `Denoising`.

        loss = (q - p sigma / alpha)^2 (1 + 2 sigma^2 hyvarinen(score, x) / D)

    The second factor estimates the squared error of the noise, and the first applies the
    weighting's p and q. Each item gets one probe of random signs: Song, Garg, Shi and Ermon 2019,
    arXiv:1905.07088. It takes the arguments of `Denoising`.
    """

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        level, mixture = self._draw(clean, draws)
        x = level.mix(clean, draws.normal(clean))
        signs = draw_probes(clean, 1, draws)
        loss = hyvarinen(lambda x: self.denoiser(x, level, condition).score(level), x, signs)
        noise_error = 1 + 2 * level.sigma**2 * loss / x[0].numel()
        return (mixture.sigma - mixture.alpha * level.ratio) ** 2 * noise_error
