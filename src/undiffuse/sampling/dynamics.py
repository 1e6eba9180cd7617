"""Stochastic dynamics that need no denoiser: only a score, or an SDE's coefficients."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from torch import Tensor

from undiffuse.core import Draws, Level

Field = Callable[[Tensor, Tensor], Tensor]  # Of x and t.
Diffusion = Callable[[Tensor], Tensor | float]  # Of t.


def langevin_step(x: Tensor, score: Tensor, size: Tensor | float, noise: Tensor) -> Tensor:
    """x + size score + sqrt(2 size) noise."""
    return x + size * score + (2 * size) ** 0.5 * noise


def langevin(
    score: Callable[[Tensor], Tensor], x: Tensor, size: Tensor | float, steps: int, draws: Draws
) -> Tensor:
    """Unadjusted Langevin dynamics, which settles on the score's density, up to O(size)."""
    for _ in range(steps):
        x = langevin_step(x, score(x), size, draws.normal(x))
    return x


def annealed_langevin(
    score: Callable[[Tensor, Level], Tensor],
    x: Tensor,
    levels: Sequence[Level],
    size: float,
    steps: int,
    draws: Draws,
) -> Tensor:
    """`steps` Langevin steps of size * sigma^2 at each level in turn (Song and Ermon, 2019)."""
    for level in levels:
        for _ in range(steps):
            x = langevin_step(x, score(x, level), size * level.sigma**2, draws.normal(x))
    return x


def reverse_drift(f: Field, g: Diffusion, score: Field, eta: float = 1.0) -> Field:
    """f - (1 + eta) g^2 score / 2, which retraces the marginals of dx = f dt + g dw.

    Its own diffusion is sqrt(eta) g: eta = 1 is the reverse-time SDE (Anderson, 1982), and eta = 0
    the probability-flow ODE, which runs either way.
    """
    return lambda x, t: f(x, t) - (1 + eta) * g(t) ** 2 * score(x, t) / 2


def simulate(f: Field, g: Diffusion, x: Tensor, times: Tensor, draws: Draws) -> Iterator[Tensor]:
    """Euler-Maruyama on dx = f(x, t) dt + g(t) dw: yields x at each of `times` after the first.

    A schedule's forward SDE has f(x, t) = schedule.f(t) x and g(t) = sqrt(schedule.g2(t)). Times
    may fall, for a reverse-time SDE.
    """
    for t, later in pairwise(times):
        x = x + f(x, t) * (later - t) + g(t) * (later - t).abs().sqrt() * draws.normal(x)
        yield x
