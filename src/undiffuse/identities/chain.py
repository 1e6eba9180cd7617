"""DDPM's chain and its bound. Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 4 to 7 and 12."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.distributions import Normal as Density
from torch.distributions import kl_divergence

from undiffuse.core import CLEAN, Discrete, Level, forward_step, posterior
from undiffuse.core.chain import Normal
from undiffuse.identities.bench import double, draws
from undiffuse.identities.checks import Errors, check
from undiffuse.likelihood import Bound, Steps, elbo
from undiffuse.oracles import Finite, Gaussian

COUNT = 200_000
SCHEDULE = Discrete.linear(8, 0.05, 0.4)
LEVELS = [CLEAN, *(SCHEDULE.level(step / 8) for step in range(1, 9))]


def _density(normal: Normal) -> Density:
    return Density(normal.mean, normal.variance.sqrt())


def _simulated() -> list[Tensor]:
    """Simulate many chains from the one item 1.5."""
    path = [torch.full((COUNT, 1), 1.5, dtype=torch.float64)]
    for lower, higher in pairwise(LEVELS):
        path.append(forward_step(path[-1], lower, higher).draw(torch.randn_like(path[0])))
    return path


def _from_white(z: Tensor, other: Tensor) -> Tensor:
    """Measure how far z is from having mean 0, variance 1, and no correlation with `other`."""
    return torch.stack([z.mean(), z.var() - 1, (z * other).mean()])


@check(1, 0.02)
def forward_marginal() -> Errors:
    """The steps of the chain compose to N(alpha clean, sigma^2).

    Control: the marginal of the step before.
    """
    path = _simulated()
    right, wrong = ((path[5] - at.alpha * path[0]) / at.sigma for at in (LEVELS[5], LEVELS[4]))
    return _from_white(right, path[0]), _from_white(wrong, path[0])


@check(1, 0.02)
def forward_posterior() -> Errors:
    """Given the clean item, a step back is the closed-form Gaussian.

    Control: beta as its variance.
    """
    path = _simulated()
    mean, variance = posterior(path[3], path[0], LEVELS[2], LEVELS[3])
    beta = forward_step(path[2], LEVELS[2], LEVELS[3]).variance
    right, wrong = ((path[2] - mean) / choice.sqrt() for choice in (variance, beta))
    return _from_white(right, path[3]), _from_white(wrong, path[3])


@check(2, 1e-6)
def conditional_kl() -> Errors:
    """The conditional and marginal KL differ by a constant, and share their minimiser.

    Control: clean items drawn from their prior, and not from their posterior.
    """
    items, x, lower, higher = double([[-1.0], [0.2], [1.5]]), double([[0.7]]), LEVELS[2], LEVELS[3]
    data, earlier = Finite(items), torch.linspace(-4, 4, 801, dtype=torch.float64)[:, None]
    forwards = _density(forward_step(earlier, lower, higher)).log_prob(x)[:, 0]
    log_reverse = forwards + data.log_density(earlier, lower) - data.log_density(x, higher)
    guesses = data(x, higher).clean + double([[-0.5], [0.0], [0.5]])
    models = [_density(posterior(x, guess[None], lower, higher)) for guess in guesses]
    gaps = torch.stack([log_reverse - model.log_prob(earlier)[:, 0] for model in models])
    marginal = 0.01 * gaps @ log_reverse.exp()
    given = _density(posterior(x.expand(3, 1), items, lower, higher))
    item_kls = torch.stack([kl_divergence(given, model)[:, 0] for model in models])

    def error(shares: Tensor) -> Tensor:
        """Compare two ends: both KLs are parabolas, so level ends put the minimum midway."""
        conditional = item_kls @ shares
        return torch.cat([(conditional - marginal).diff(), conditional[::2].diff()])

    shares = Density(higher.alpha * items[:, 0], higher.sigma).log_prob(x[0]).softmax(0)
    return error(shares), error(torch.full_like(shares, 1 / 3))


def _model() -> Gaussian:
    return Gaussian(double([0.3]), double([[0.6]]))


def _reverse(x: Tensor, lower: Level, higher: Level) -> Normal:
    """Return the model's step, with variance beta."""
    mean = posterior(x, _model()(x, higher).clean, lower, higher).mean
    return Normal(mean, forward_step(x, lower, higher).variance)


def _bound(clean: Tensor) -> Bound:
    terms = Steps(SCHEDULE, "beta")
    return elbo(_model(), clean, terms=terms, strata=terms.count, generator=draws(len(clean)))


@check(3, 0.02)
def elbo_terms() -> Errors:
    """The ELBO's three terms add up to E log(p(path) / q(path | clean)).

    Control: no prior term.
    """
    path = _simulated()
    direct = Density(0.0, 1.0).log_prob(path[-1])
    for (early, late), (lower, higher) in zip(pairwise(path), pairwise(LEVELS), strict=True):
        direct = direct + _density(_reverse(late, lower, higher)).log_prob(early)
        direct = direct - _density(forward_step(early, lower, higher)).log_prob(late)
    bound = _bound(path[0])
    gap = bound.log_density.mean() - direct.mean()
    return gap, gap + bound.prior.mean()


@check(3, 0.01)
def elbo_is_a_bound() -> Errors:
    """The ELBO lies below the reverse chain's own log-likelihood.

    Control: no diffusion term.
    """
    mean, variance, clean = double(0.0), double(1.0), double([-1.0, 0.3, 1.5])
    for higher, lower in pairwise(reversed(LEVELS)):  # Each step is linear: two points fix it.
        (offset, at_one), added = _reverse(double([[0.0], [1.0]]), lower, higher)
        mean, variance = (
            offset + (at_one - offset) * mean,
            (at_one - offset) ** 2 * variance + added,
        )
    exact = Density(mean, variance.sqrt()).log_prob(clean)
    bound = _bound(clean.repeat(COUNT // 4)[:, None])
    right, wrong = bound.log_density, bound.log_density + bound.diffusion
    return (right.view(-1, 3).mean(0) - exact).relu(), (wrong.view(-1, 3).mean(0) - exact).relu()


@check(3, 1e-9)
def kl_is_noise_error() -> Errors:
    """Each step's KL is the weighted squared error of the noise, up to a constant.

    Control: the simple loss's equal weights.
    """
    terms, clean, noise = Steps(SCHEDULE, "beta"), *torch.randn(2, 50, 1, dtype=torch.float64)
    total, squares = torch.zeros_like(clean), []
    for lower, higher in pairwise(LEVELS[1:]):
        x = higher.mix(clean, noise)
        steps = posterior(x, clean, lower, higher), _reverse(x, lower, higher)
        total += kl_divergence(*map(_density, steps))
        squares.append((_model()(x, higher).noise - noise).square())
    errors, rest = torch.cat(squares, 1), total[:, 0] - terms.constant
    return errors @ terms.weights - rest, errors.sum(1) * terms.weights.mean() - rest
