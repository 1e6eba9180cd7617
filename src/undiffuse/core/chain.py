"""The Markov chain that joins any two levels. On a `Discrete` schedule it is DDPM's.

From the lower level s to the higher level t,

    q(x_t | x_s) = N(a x_s, beta),    a = alpha_t / alpha_s,    beta = sigma_t^2 - a^2 sigma_s^2,

and the steps compose to the marginal q(x_t | clean) = N(alpha_t clean, sigma_t^2): `Level.mix`.
"""

from typing import NamedTuple

from torch import Tensor

from undiffuse.core.level import Level, per_item


class Normal(NamedTuple):
    """An isotropic Gaussian for each item."""

    mean: Tensor
    variance: Tensor

    def draw(self, noise: Tensor) -> Tensor:
        """Turn standard normal noise into a sample."""
        return self.mean + self.variance.sqrt() * noise


def transition(lower: Level, higher: Level) -> tuple[Tensor, Tensor]:
    """a and beta."""
    a = higher.alpha / lower.alpha
    return a, higher.sigma**2 - (a * lower.sigma) ** 2


def forward_step(x: Tensor, lower: Level, higher: Level) -> Normal:
    """q(x_t | x_s = x)."""
    a, beta = transition(lower, higher)
    return Normal(per_item(a, x) * x, per_item(beta, x))


def posterior(x: Tensor, clean: Tensor, lower: Level, higher: Level) -> Normal:
    """q(x_s | x_t = x, clean), by Bayes' rule.

    mean     = (alpha_s beta clean + a sigma_s^2 x) / sigma_t^2
    variance = beta sigma_s^2 / sigma_t^2
    """
    a, beta = transition(lower, higher)
    kept = (lower.sigma / higher.sigma) ** 2
    mean = per_item(lower.alpha * beta / higher.sigma**2, x) * clean + per_item(a * kept, x) * x
    return Normal(mean, per_item(beta * kept, x))
