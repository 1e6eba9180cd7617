import torch
from torch.testing import assert_close

from undiffuse.core import Level, Spectrum


def test_a_separable_gaussian_is_recovered(covariance):
    rows = torch.tensor([[1.0, 0.5, 0.2], [0.5, 1.0, 0.5], [0.2, 0.5, 1.0]])
    full, mean = torch.kron(rows, covariance.float()), torch.arange(6.0)
    items = torch.distributions.MultivariateNormal(mean, full).sample((100_000,))
    level = Level.of(0.8, 0.5)
    noised = Spectrum.fit(items.reshape(-1, 3, 2)).colour(torch.randn(100_000, 3, 2), level)
    assert_close(noised.flatten(1).mean(0), 0.8 * mean, atol=0.02, rtol=0)
    assert_close(noised.flatten(1).T.cov(), 0.64 * full + 0.25 * torch.eye(6), atol=0.03, rtol=0)


def test_the_mean_of_a_few_items_is_not_memorised():
    items = torch.randn(20, 1, 16, 16)
    assert Spectrum.fit(items).mean.square().mean() < 0.2 * items.mean(0).square().mean()
