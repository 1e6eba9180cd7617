import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import CLEAN, Level
from undiffuse.oracles import Finite, Mixture

LEVEL = Level.of(0.7, 0.6)


@pytest.fixture
def finite():
    return Finite(torch.randn(5, 2).double())


def test_the_gaussian_density_is_scipys(gaussian, covariance):
    x = torch.randn(6, 2).double()
    noised = multivariate_normal([0.35, -0.7], 0.49 * covariance.numpy() + 0.36 * np.eye(2))
    assert_close(gaussian.log_density(x, LEVEL).numpy(), noised.logpdf(x))
    assert_close(
        gaussian.log_density(x).numpy(), multivariate_normal([0.5, -1], covariance).logpdf(x)
    )


@pytest.mark.parametrize("name", ["gaussian", "mixture", "finite"])
def test_density_and_denoiser_agree_with_the_oracles_samples(request, name):
    """p(x) is the mean of N(x; alpha clean, sigma^2), which also weights E[clean | x]."""
    oracle = request.getfixturevalue(name)
    clean = oracle.sample(400_000)
    x = LEVEL.mix(clean[:4], torch.randn(4, 2).double())
    kernel = torch.exp(-(torch.cdist(x, 0.7 * clean) ** 2) / 0.72) / (0.72 * torch.pi)
    assert_close(oracle.log_density(x, LEVEL), kernel.mean(1).log(), atol=0.02, rtol=0)
    prediction = oracle(x, LEVEL)
    assert_close(prediction.clean, kernel @ clean / kernel.sum(1, True), atol=0.01, rtol=0)
    assert_close(LEVEL.mix(*prediction), x)


def test_end_points(mixture, finite):
    x = torch.randn(4, 2).double()
    assert_close(mixture(x, CLEAN).clean, x)
    assert_close(mixture(x, Level.of(0.0, 1.0)).clean, x.new_tensor([-0.2, -0.1]).expand(4, 2))
    with pytest.raises(InputError, match="sigma = 0"):
        finite(x, CLEAN)


def test_a_condition_picks_a_component(mixture, covariance):
    x = torch.randn(2, 2).double()
    second = Mixture(x.new_ones(1), x.new_tensor([[1.5, 1.0]]), covariance[None] / 5)
    clean = mixture(x, LEVEL, torch.tensor([1, -1])).clean
    assert_close(clean, torch.stack([second(x, LEVEL).clean[0], mixture(x, LEVEL).clean[1]]))
