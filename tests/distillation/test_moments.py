"""Matching features' moments descends the Fréchet distance."""

from collections import deque

import torch
from torch import nn

from undiffuse.core import Condition
from undiffuse.distillation import Matching, Moments
from undiffuse.training import Budget, fit

MIXING = torch.tensor([[2.0, 0.0, 0.0], [1.0, 0.5, 0.0], [-0.5, 0.3, 1.0]])
MEANS = torch.tensor([[1.0, 0, 0], [-1, 2, 0]])


def unlabelled(count):
    return torch.full((count,), -1)


def root(matrix):
    values, axes = torch.linalg.eigh(matrix)
    return axes * values.sqrt() @ axes.T


def test_the_gradient_is_that_of_the_frechet_distance():
    layer = Moments((torch.randn(4000, 3) @ MIXING.T)[:, None], unlabelled(4000), 0)
    features = (torch.randn(500, 1, 3) * torch.tensor([0.5, 1, 2]) + 1).requires_grad_()
    for _ in range(150):
        layer.advance()
        term = layer(features, unlabelled(500))
    (ours,) = torch.autograd.grad(term.sum(), features)
    vectors = (features[:, 0] - layer.means[0]) @ layer.axes
    covariance = vectors.T.cov(correction=0)
    between = root(layer.root[:, None] * covariance * layer.root)
    distance = vectors.mean(0).square().sum() + covariance.trace() - 2 * between.trace()
    (exact,) = torch.autograd.grad(distance * 500 / (2 * 3), features)
    torch.testing.assert_close(ours, exact, atol=2e-3, rtol=0)


class Linear(nn.Module):
    """Gaussian samples, whose two classes lie apart as the real ones do."""

    def __init__(self, matching):
        super().__init__()
        self.matching = matching
        self.mixing, self.mean = nn.Parameter(torch.eye(3)), nn.Parameter(torch.ones(3))

    def begin(self, iteration, progress):
        self.matching.advance()

    def forward(self, noise, labels, progress):
        sample = noise @ self.mixing.T + self.mean + MEANS[labels]
        return self.matching(sample, Condition.of(label=labels))


def learned(parts):
    torch.manual_seed(0)
    labels = torch.arange(8000) % 2
    real = torch.randn(8000, 3) @ MIXING.T + MEANS[labels]
    layers = [Moments(real[:, None], labels, 2)]
    generator = Linear(Matching(lambda x, condition: [x[:, None]], layers, 1.0))
    adam = torch.optim.Adam(generator.parameters(), 0.02, (0.5, 0.99))

    def batches(number):
        return torch.randn(256, 3), torch.randint(2, (256,))

    deque(fit(generator, batches, [adam], None, Budget(300), parts=parts), maxlen=0)
    return generator.requires_grad_(False)


def test_a_generator_learns_the_mean_and_covariance_in_any_count_of_passes():
    generator, in_two = learned(1), learned(2)
    covariance = generator.mixing @ generator.mixing.T
    torch.testing.assert_close(covariance, MIXING @ MIXING.T, atol=0.25, rtol=0)
    assert generator.mean.abs().max() < 0.1
    torch.testing.assert_close(in_two.mixing, generator.mixing, atol=0.02, rtol=0)
