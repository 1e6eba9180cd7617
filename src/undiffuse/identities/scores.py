"""Score matching (Hyvärinen 2005; Vincent 2011), Tweedie's formula, and SURE (Stein 1981)."""

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, Normal

from undiffuse.core import VE, Denoiser, Draws, Level
from undiffuse.core.divergence import divergence, probes
from undiffuse.identities.bench import double, gradient, mixture, plane
from undiffuse.identities.checks import Errors, check
from undiffuse.objectives import Denoising, hyvarinen, sure
from undiffuse.oracles import Gaussian
from undiffuse.sampling import Autoguided

COUNT = 200_000
LEVEL = Level.of(1.0, 0.8)


def _score_matching(model: Denoiser) -> Tensor:
    """Return E |model's score - true score|^2 a dimension at LEVEL, by quadrature."""
    x, data = plane(), mixture()
    truth = gradient(lambda x: data.log_density(x, LEVEL), x)
    squares = (model(x, LEVEL).score(LEVEL) - truth).square().mean(1)
    return data.log_density(x, LEVEL).softmax(0) @ squares


def _denoising(model: Denoiser, clean: Tensor) -> Tensor:
    """Return the library's loss at LEVEL, always on the same noise."""
    loss = Denoising(model, VE(), lambda quantile: LEVEL.ratio.expand_as(quantile), "score")
    return loss(clean, None, Draws([0], range(len(clean)), len(clean))).mean()


@check(4, 1e-6)
def hyvarinen_form() -> Errors:
    """Hyvärinen's |s|^2 / 2 + div s equals score matching up to a constant.

    Control: no divergence.
    """
    x, models = plane(), [mixture(), mixture(0.5), mixture(-0.3, 3.0)]
    shares = mixture().log_density(x, LEVEL).softmax(0)

    def errors(model: Denoiser) -> Tensor:
        def score(x: Tensor) -> Tensor:
            return model(x, LEVEL).score(LEVEL)

        losses = torch.stack([hyvarinen(score, x), score(x).square().sum(1) / 2])
        return losses @ shares - _score_matching(model)  # In the plane, a mean is half a sum.

    right, wrong = torch.stack([errors(model) for model in models], 1).diff()
    return right, wrong


@check(5, 0.01)
def denoising_score_matching() -> Errors:
    """Denoising score matching equals score matching up to a constant.

    Control: clean items of another distribution.
    """
    models = [mixture(), mixture(0.5), mixture(-0.3, 3.0)]
    explicit = torch.stack([_score_matching(model) for model in models])

    def error(clean: Tensor) -> Tensor:
        return (torch.stack([_denoising(model, clean) for model in models]) - explicit).diff()

    return error(mixture().sample(COUNT)), error(mixture(0.3).sample(COUNT))


@check(5, 0.03)
def denoising_minimiser() -> Errors:
    """Denoising score matching is least at the marginal score.

    Control: the score of a narrower distribution.
    """
    clean = mixture().sample(COUNT)

    def error(model: Denoiser) -> Tensor:
        """Find the vertex of the loss, which is a parabola on a line through the model."""
        line = (Autoguided(model, mixture(0.3, 4.0), weight) for weight in (0, 1, 2))
        before, here, after = (_denoising(denoiser, clean) for denoiser in line)
        return (before - after) / (2 * (before + after - 2 * here))

    return error(mixture()), error(mixture(0.0, 0.2))


@check(6, 1e-9)
def gaussian_score() -> Errors:
    """A noised Gaussian's score is -(alpha^2 S + sigma^2)^-1 (x - alpha m).

    Control: S not scaled by alpha^2.
    """
    mean, covariance, level = (
        double([0.5, -1]),
        double([[1.5, 0.6], [0.6, 0.5]]),
        Level.of(0.6, 1.7),
    )
    x, added = plane(3, 5), level.sigma**2 * torch.eye(2).double()
    score = Gaussian(mean, covariance)(x, level).score(level)

    def error(signal: Tensor) -> Tensor:
        return score - gradient(MultivariateNormal(level.alpha * mean, signal + added).log_prob, x)

    return error(level.alpha**2 * covariance), error(covariance)


@check(6, 1e-7)
def tweedie() -> Errors:
    """E(clean | x) = (x + sigma^2 score) / alpha, for any alpha and sigma.

    Control: no division by alpha.
    """
    data, clean, x = mixture(), plane(), plane(2, 2)
    level = Level.of(double([0.6, 2.0, 1.0, 0.1]), double([1.7, 0.5, 0.3, 1.0]))
    alpha, sigma = level.like(x)
    kernels = Normal(alpha * clean[:, None], sigma).log_prob(x).sum(2)
    mean = (kernels.T + data.log_density(clean)).softmax(1) @ clean
    predicted = data(x, level)
    scores = gradient(lambda x: data.log_density(x, level), x), predicted.score(level)
    shifted = x + sigma**2 * torch.stack(scores)
    return torch.cat([*(shifted / alpha - mean), predicted.clean - mean]), shifted - mean


@check(7, 1e-6)
def stein_identity() -> Errors:
    """E(f . score) = -E(div f), for any smooth f.

    Control: the score of another distribution.
    """
    x = plane()
    f, traces = divergence(lambda x: torch.sin(x @ double([[1, 0.4], [-0.7, 0.5]])), x, probes(x))

    def error(model: Denoiser) -> Tensor:
        products = (f * model(x, LEVEL).score(LEVEL)).sum(1)
        return mixture().log_density(x, LEVEL).softmax(0) @ (products + traces.mean(0))

    return error(mixture()), error(mixture(0.5))


@check(7, 0.01)
def sure_is_unbiased() -> Errors:
    """SURE, which sees no clean item, has the mean of the true squared error.

    Control: a noise level a fifth too low.
    """
    clean, std = mixture().sample(COUNT), float(LEVEL.sigma)
    y = LEVEL.mix(clean, torch.randn_like(clean))

    def estimate(y: Tensor) -> Tensor:
        return mixture(0.3, 2.0)(y, LEVEL).clean

    truth = (estimate(y) - clean).square().mean()
    return sure(estimate, y, std).mean() - truth, sure(estimate, y, 0.8 * std).mean() - truth
