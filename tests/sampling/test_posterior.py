import pytest
import torch
from torch.distributions import MultivariateNormal
from torch.testing import assert_close

from undiffuse.core import VE, Denoiser, Draws, Level, Prediction
from undiffuse.identities.bench import plane
from undiffuse.oracles import Gaussian, Mixture
from undiffuse.sampling import Posterior, blur, downsampling, grid, masking, sample, solve
from undiffuse.sampling.krylov import conjugate_gradients, conjugate_residuals, minimal_residuals
from undiffuse.sampling.posterior import posterior_solver
from undiffuse.sampling.tweedie import moments, scatter

COUNT = 2000
OPERATORS = {
    "masking": masking(torch.tensor([1, 1, 0, 0, 0, 1])),
    "blur": blur(1.0),
    "downsampling": downsampling(4),
}


def signals(components):
    """Smooth signals of one channel and six values."""
    steps = torch.arange(6).double()
    covariance = 0.3 * torch.exp(-(steps - steps[:, None]).abs() / 3)
    means = torch.stack([torch.cos(k * steps / 2) for k in range(components)])[:, None]
    return Mixture(1 + steps[:components], means, covariance.expand(components, 6, 6))


def exact(prior, operator, y, std):
    """The posterior's mean and covariance, by Bayes' rule on each component."""
    a = operator(torch.eye(6).double()[:, None]).flatten(1).T
    s = prior.bases @ prior.variances.diag_embed() @ prior.bases.mT
    seen = a @ s @ a.T + (std**2 + 1e-10) * torch.eye(len(a))
    gain, predicted = s @ a.T @ seen.inverse(), prior.means @ a.T
    means = prior.means + (gain @ (y - predicted)[..., None])[..., 0]
    shares = (prior.weights.log() + MultivariateNormal(predicted, seen).log_prob(y)).softmax(0)
    mean = shares @ means
    seconds = s - gain @ a @ s + means[:, :, None] * means[:, None]
    return mean, torch.tensordot(shares, seconds, 1) - mean.outer(mean)


@torch.no_grad()
def errors(prior, operator, std, method):
    y = operator(torch.tensor([[[1.0, 0.8, 0.3, 0.2, -0.2, -0.1]]]).double())
    x, draws = 30 * torch.randn(COUNT, 1, 6).double(), Draws([0], range(COUNT), COUNT)
    denoiser, levels = method(prior, operator, y, std), grid("auto", 100, (0.01, 30), VE())
    samples = solve(denoiser, x, levels, posterior_solver(100), None, draws).flatten(1)
    mean, covariance = exact(prior, operator, y.flatten(), std)
    return (samples.mean(0) - mean).abs().max(), (samples.T.cov() - covariance).abs().max()


def ours(*problem):
    return Posterior(*problem, iterations=6)


class Replaced(Denoiser):
    """The usual shortcut: put the known values into the estimate."""

    def __init__(self, prior, operator, y, std):
        super().__init__()
        self.inner, self.operator, self.y = prior, operator, y

    def forward(self, x, level, condition=None):
        clean = self.inner(x, level).clean
        return Prediction.from_clean(clean - self.operator(clean) + self.y, x, level)


class Isotropic(Replaced):
    """Gradient guidance, with a scalar in place of Tweedie's covariance."""

    def forward(self, x, level, condition=None):
        mean, covariance = moments(self.inner, x, level)
        change = covariance(self.y - self.operator(mean)) * (1 + level.ratio**-2)
        return Prediction.from_clean(mean + change, x, level)


@pytest.mark.parametrize(
    "components", [1, *(pytest.param(count, marks=pytest.mark.slow) for count in (2, 3))]
)
@pytest.mark.parametrize(("name", "std"), [("masking", 0), *((name, 0.3) for name in OPERATORS)])
def test_samples_have_the_exact_posteriors_mean_and_covariance(name, std, components):
    mean, covariance = errors(signals(components), OPERATORS[name], std, ours)
    assert mean < (0.04, 0.05, 0.15)[components - 1]  # Overlapping modes are weighed least well.
    assert covariance < 0.04


@pytest.mark.slow
def test_matching_moments_beats_the_simpler_methods():
    def total(method):
        return sum(sum(errors(signals(k), OPERATORS["masking"], 0, method)) for k in (1, 2))

    assert 1.2 * total(ours) < min(total(Replaced), total(Isotropic))


def test_scatter_draws_from_tweedies_covariance(covariance):
    level, noise = Level.of(0.8, 0.5), torch.randn(5, 2).double()
    product = moments(Gaussian(torch.zeros(2).double(), covariance), noise, level)[1]
    values, basis = torch.linalg.eigh(covariance.inverse() + torch.eye(2) / level.ratio**2)
    assert_close(scatter(product, noise), noise @ (basis * values**-0.5) @ basis.T)


@pytest.mark.parametrize(
    ("operator", "y"), [(lambda x: x + 1, 1.3), (torch.exp, 2.0), (torch.sinh, 0.5)]
)
def test_an_operator_need_not_be_linear(operator, y, gaussian):
    points = plane(6.0, 401)
    misfit = (operator(points[:, 0]) - y) / 0.1
    weights = (gaussian.log_density(points) - misfit**2 / 2).softmax(0)
    posterior = Posterior(gaussian, lambda x: operator(x[:, :1]), torch.tensor([y]).double(), 0.1)
    samples, mean = sample(posterior, (1000, 2)), weights @ points
    assert_close(samples.mean(0), mean, atol=0.05, rtol=0)
    assert_close(samples.std(0), (weights @ (points - mean) ** 2).sqrt(), atol=0, rtol=0.15)


def test_values_that_a_mask_hides_are_ignored_without_noise(gaussian):
    y, mask = torch.tensor([[2.0, 50.0]]).double(), masking(torch.tensor([1, 0]))
    for std in (0.0, 1e-3):
        samples = sample(Posterior(gaussian, mask, y, std), (1000, 2))
        assert_close(samples.mean(0), torch.tensor([2, -0.4]).double(), atol=0.06, rtol=0)


@pytest.mark.parametrize("solve", [conjugate_gradients, minimal_residuals])
def test_a_solve_is_exact_after_one_step_for_each_dimension(solve):
    root, right = torch.randn(4, 4).double(), torch.randn(3, 4).double()
    matrix, scales = root @ root.T / 4 + torch.eye(4), torch.tensor([1.0, 2, 1.5, 1]).double()

    def apply(u):
        return u @ matrix, 2 * u, (scales * u**2).sum(1)

    solution, doubled = solve(apply, lambda r: r / scales, right, 4)
    assert_close(solution, right @ matrix.inverse())
    assert_close(doubled, 2 * solution)
    assert_close(conjugate_residuals(lambda u: u @ matrix, right, 4, 0), solution)
