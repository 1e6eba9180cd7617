"""Short programs in a loop of one's own, with every default left alone, reach exact answers."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import FlowMap, Preconditioned, Predicting
from undiffuse.distillation import Consistency, Variational
from undiffuse.likelihood import elbo, log_density
from undiffuse.objectives import Denoising
from undiffuse.oracles import Gaussian
from undiffuse.sampling import ClassifierFree, Posterior, sample

DATA = Gaussian(torch.tensor([0.5, -0.3]), torch.tensor([[1.0, 0.4], [0.4, 0.5]]))
MEAN, COVARIANCE = DATA.means[0], torch.tensor([[1.0, 0.4], [0.4, 0.5]])


class Affine(nn.Module):
    """An affine map of x that depends on the time, as every head of Gaussian data needs."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 6))

    def forward(self, x, time):
        weights = self.layers(3 * time[:, None]).view(-1, 2, 3)
        return (weights[..., :2] * x[:, None]).sum(2) + weights[..., 2]


def minimise(objective, parameters, steps=400):
    optimiser = torch.optim.Adam(parameters, 0.02, betas=(0.8, 0.99))
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        objective(DATA.sample(512)).mean().backward()
        optimiser.step()
        decay.step()


def assert_moments(samples, mean=MEAN, covariance=COVARIANCE, within=0.06):
    assert_close(samples.mean(0), mean, atol=within, rtol=0)
    assert_close(samples.T.cov(), covariance, atol=within, rtol=0)


@pytest.fixture(scope="module")
def denoiser():
    torch.manual_seed(0)
    denoiser = Preconditioned(Affine())
    minimise(Denoising(denoiser), denoiser.parameters())
    return denoiser


def test_guided_images_from_tokens_have_the_extrapolated_mean():
    """Guidance between Gaussians of one variance gives the Gaussian at the extrapolated mean."""

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.brightness = nn.Linear(4, 1)
            self.gate = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())

        def forward(self, x, time, tokens):
            assert tokens.shape == (len(x), 77, 4)
            output = self.brightness(tokens.mean(1)) * self.gate(5 * time[:, None])
            return output[..., None, None].expand_as(x)

    words, brightness = torch.eye(4)[:3, None].expand(3, 77, 4), torch.tensor([0.1, 0.3, -0.2])
    loader = (
        (torch.randn(16, 1, 28, 28) + brightness[rows].view(-1, 1, 1, 1), words[rows])
        for rows in torch.randint(3, (300, 16))
    )
    network, empty, prompts = Network(), words[0], words[1:].repeat(32, 1, 1)
    nn.init.ones_(network.gate[0].weight)
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, 300)

    denoiser = Preconditioned(network)
    objective = Denoising(denoiser)
    for x, tokens in loader:
        loss = objective(x, {"tokens": tokens}).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        decay.step()
    guided = ClassifierFree(denoiser, 3.0, negative={"tokens": empty})
    images = sample(guided, (64, 1, 28, 28), {"tokens": prompts}, steps=20)

    for first, mean in enumerate([0.7, -0.8]):
        assert images[first::2].mean() == pytest.approx(mean, abs=0.05)
        assert images[first::2].std() == pytest.approx(1, abs=0.03)


def test_edm_samples_the_data(denoiser):
    assert_moments(sample(denoiser, (20_000, 2)))


def test_flow_matching_samples_the_data():
    denoiser = Predicting(Affine(), "velocity")
    minimise(Denoising(denoiser), denoiser.parameters())
    assert_moments(sample(denoiser, (20_000, 2), steps=100, solver="euler"))


@pytest.mark.slow
def test_ddpm_samples_the_data():
    denoiser = Predicting(Affine(), "noise")
    minimise(Denoising(denoiser), denoiser.parameters(), 800)
    assert_moments(sample(denoiser, (10_000, 2), steps=200, solver="ancestral"), within=0.1)


def test_likelihoods_are_those_of_the_data(denoiser):
    x = DATA.sample(300)
    exact = DATA.log_density(x)
    assert (log_density(denoiser, x) - exact).abs().mean() < 0.05
    assert (elbo(denoiser, x).log_density - exact).mean() == pytest.approx(0, abs=0.15)


def test_a_consistency_student_samples_the_data_in_one_step(denoiser):
    student = FlowMap.from_teacher(denoiser)
    assert sample(student, (1000, 2)).std(0).max() < 0.1  # A denoiser jumps to the mean.
    minimise(Consistency(student, denoiser), student.parameters())
    assert_moments(sample(student, (20_000, 2), steps=1), within=0.12)


@pytest.mark.slow
def test_a_student_of_vsd_samples_the_data_in_one_step(denoiser):
    student = FlowMap.from_teacher(denoiser, ratios=[2.5])
    assert sample(student, (1000, 2)).std(0).max() < 0.5
    objective = Variational(student, denoiser)
    minimise(objective, objective.parameter_groups(0.004), 600)
    assert_moments(sample(student, (20_000, 2)), within=0.1)


def test_a_posterior_is_the_conditional_gaussian(denoiser):
    observed = torch.full((8000, 1), 1.5)
    posterior = Posterior(denoiser, lambda x: x[:, :1], observed, std=0.5)
    gain = COVARIANCE[0] / (COVARIANCE[0, 0] + 0.5**2)
    mean, covariance = MEAN + gain * (1.5 - MEAN[0]), COVARIANCE - gain.outer(COVARIANCE[0])
    assert_moments(sample(posterior, (8000, 2)), mean, covariance)


def test_a_prior_of_ones_own_starts_sampling_and_a_likelihood_refuses_it():
    class Exact(nn.Module):
        def start(self, noise, level, condition=None):
            return level.mix(DATA.sample(len(noise)), noise)

    denoiser = Gaussian(MEAN, COVARIANCE)
    denoiser.span, denoiser.prior = (0.002, 0.2), Exact()  # Too low for a standard normal start.
    assert_moments(sample(denoiser, (20_000, 2)), within=0.03)
    with pytest.raises(InputError, match="prior is a Gaussian"):
        log_density(denoiser, DATA.sample(2))
