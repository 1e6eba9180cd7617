"""The Markov chain that joins any two levels. On a `Discrete` schedule it is DDPM's.

Here s is the lower level and t the higher. DDPM's sqrt(alpha_bar_t) is our alpha_t, and its
sqrt(1 - alpha_bar_t) our sigma_t.
"""

from typing import NamedTuple

from torch import Tensor

from undiffuse.core.level import Level, per_item


class Normal(NamedTuple):
    """An isotropic Gaussian for each item.

    Attributes:
        mean: The mean: (B, ...).
        variance: One variance, or one for each item, shaped to broadcast against `mean`.
    """

    mean: Tensor
    variance: Tensor

    def draw(self, noise: Tensor) -> Tensor:
        """Turn standard normal noise, (B, ...), into a sample: mean + sqrt(variance) noise."""
        return self.mean + self.variance.sqrt() * noise


def transition(lower: Level, higher: Level) -> tuple[Tensor, Tensor]:
    """Return the scale and the added variance of the step from `lower`, s, to `higher`, t.

        a = alpha_t / alpha_s,    beta = sigma_t^2 - a^2 sigma_s^2

    Kingma, Salimans, Poole and Ho 2021, arXiv:2107.00630, call them `alpha_t|s` and `sigma_t|s^2`.

    Returns:
        The pair a and beta, each () or (B,).
    """
    a = higher.alpha / lower.alpha
    return a, higher.sigma**2 - (a * lower.sigma) ** 2


def forward_step(x: Tensor, lower: Level, higher: Level) -> Normal:
    """Return the distribution of one step of the chain that adds noise.

        q(x_t | x_s) = N(a x_s, beta),    a = alpha_t / alpha_s,    beta = sigma_t^2 - a^2 sigma_s^2

    Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 2. The steps compose to their eq. 4, N(alpha_t
    clean, sigma_t^2), which `Level.mix` draws from.

    Args:
        x: The batch x_s: (B, ...).
        lower: The level s of `x`.
        higher: The level t to reach.

    Returns:
        The distribution of x_t.
    """
    a, beta = transition(lower, higher)
    return Normal(per_item(a, x) * x, per_item(beta, x))


def posterior(x: Tensor, clean: Tensor, lower: Level, higher: Level) -> Normal:
    """Return q(x_s | x_t, clean), the step back when the clean item is known, by Bayes' rule.

        mean     = (alpha_s beta clean + a sigma_s^2 x_t) / sigma_t^2
        variance = beta sigma_s^2 / sigma_t^2

    Here a and beta are those of `forward_step`. Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 6
    and 7.

    Args:
        x: The batch x_t: (B, ...).
        clean: The clean items, or an estimate of them: (B, ...).
        lower: The level s to reach.
        higher: The level t of `x`.

    Returns:
        The distribution of x_s.
    """
    a, beta = transition(lower, higher)
    variance_ratio = (lower.sigma / higher.sigma) ** 2
    from_clean = per_item(lower.alpha * beta / higher.sigma**2, x) * clean
    from_x = per_item(a * variance_ratio, x) * x
    return Normal(from_clean + from_x, per_item(beta * variance_ratio, x))
