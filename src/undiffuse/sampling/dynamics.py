"""Stochastic dynamics that need no denoiser: only a score, or an SDE's coefficients."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from torch import Tensor

from undiffuse.core import Level
from undiffuse.core.draws import Randomness, as_draws

Field = Callable[[Tensor, Tensor], Tensor]  # Of x and t.
Diffusion = Callable[[Tensor], Tensor | float]  # Of t.


def langevin_step(x: Tensor, score: Tensor, size: Tensor | float, noise: Tensor) -> Tensor:
    """Take one step of Langevin dynamics.

        x + size score + sqrt(2 size) noise

    Song and Ermon 2019, arXiv:1907.05600, eq. 4, whose epsilon is 2 size.

    Args:
        x: The batch, (B, ...).
        score: The score at x, (B, ...).
        size: The step size, which broadcasts against x.
        noise: Standard normal noise, (B, ...).

    Returns:
        The batch after the step, (B, ...).
    """
    return x + size * score + (2 * size) ** 0.5 * noise


def langevin(
    score: Callable[[Tensor], Tensor],
    x: Tensor,
    size: Tensor | float,
    steps: int,
    generator: Randomness = None,
) -> Tensor:
    """Run unadjusted Langevin dynamics, which settles on the score's density up to O(size).

        x <- x + size score(x) + sqrt(2 size) z

    Song and Ermon 2019, arXiv:1907.05600, eq. 4, whose epsilon is 2 size.

    Args:
        score: Maps a batch to its score, both (B, ...).
        x: The start, (B, ...).
        size: The step size, which broadcasts against x.
        steps: How many steps to take.
        generator: The source of z. By default, PyTorch's global one.

    Returns:
        The last state, (B, ...).
    """
    draws = as_draws(generator, x)
    for _ in range(steps):
        x = langevin_step(x, score(x), size, draws.normal(x))
    return x


def annealed_langevin(
    score: Callable[[Tensor, Level], Tensor],
    x: Tensor,
    levels: Sequence[Level],
    size: float,
    steps: int,
    generator: Randomness = None,
) -> Tensor:
    """Run Langevin dynamics at each of `levels` in turn.

        x <- x + size sigma^2 score(x, level) + sqrt(2 size) sigma z

    Song and Ermon 2019, arXiv:1907.05600, algorithm 1.

    Args:
        score: Maps a batch (B, ...) and a level to the score at that level, (B, ...).
        x: The start, (B, ...).
        levels: Falling levels.
        size: The step size, in units of sigma^2.
        steps: How many steps to take at each level.
        generator: The source of z. By default, PyTorch's global one.

    Returns:
        The last state, (B, ...).
    """
    draws = as_draws(generator, x)
    for level in levels:
        for _ in range(steps):
            x = langevin_step(x, score(x, level), size * level.sigma**2, draws.normal(x))
    return x


def reverse_drift(f: Field, g: Diffusion, score: Field, eta: float = 1.0) -> Field:
    """Build the drift that retraces the marginals of dx = f dt + g dw, backwards in time.

        dx = (f - (1 + eta) g^2 score / 2) dt + sqrt(eta) g dw

    Song et al. 2021, arXiv:2011.13456: eta = 1 is the reverse-time SDE, eq. 6 (Anderson 1982), and
    eta = 0 is the probability-flow ODE, eq. 13, which runs in either direction.

    Args:
        f: The forward drift, from x (B, ...) and t to (B, ...).
        g: The forward diffusion coefficient, a function of t.
        score: The score of the marginal at time t, called like `f`.
        eta: The share of the forward variance g^2 that the reverse process adds.

    Returns:
        The drift, called like `f`. Simulate it with the diffusion sqrt(eta) g.
    """
    return lambda x, t: f(x, t) - (1 + eta) * g(t) ** 2 * score(x, t) / 2


def simulate(
    f: Field,
    g: Diffusion,
    x: Tensor,
    times: Tensor,
    generator: Randomness = None,
) -> Iterator[Tensor]:
    """Simulate dx = f(x, t) dt + g(t) dw by the Euler-Maruyama method.

        x <- x + f(x, t) dt + g(t) sqrt(|dt|) z

    A schedule's forward SDE (Song et al. 2021, arXiv:2011.13456, eq. 5) has
    `f(x, t) = schedule.f(t) x` and `g(t) = sqrt(schedule.g2(t))`.

    Args:
        f: The drift, from x (B, ...) and a scalar t to (B, ...).
        g: The diffusion coefficient, a function of t.
        x: The state at the first time, (B, ...).
        times: Rising times, or falling ones for a reverse-time SDE, (T,).
        generator: The source of z. By default, PyTorch's global one.

    Yields:
        The state at each time after the first, (B, ...).
    """
    draws = as_draws(generator, x)
    for t, next_t in pairwise(times):
        dt = next_t - t
        x = x + f(x, t) * dt + g(t) * dt.abs().sqrt() * draws.normal(x)
        yield x
