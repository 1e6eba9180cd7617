"""`Steered` against posteriors and evidences that are known in closed form or by quadrature."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, Poisson
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import Draws
from undiffuse.identities.bench import double, plane
from undiffuse.identities.steering import errors_in_weights
from undiffuse.oracles import Gaussian
from undiffuse.sampling import Measurement, Steered, masking

pytestmark = pytest.mark.filterwarnings("error")


def slanted(x):
    return x[:, :1] + 0.3 * x[:, 1:]


def likelihood(x):
    return Normal(slanted(x)[:, 0], 0.1).log_prob(double(0.2))


def pooled(found):
    """Return the weighted mean of all particles, and the log of the mean evidence."""
    mean = (found.weights[..., None] * found.values).sum(1).mean(0)
    return mean, float(found.log_evidence.logsumexp(0)) - math.log(len(found.samples))


def by_quadrature(prior, reward):
    points = plane(7.0, 701)
    log_joint = prior.log_density(points) + reward(points)
    return log_joint.softmax(0) @ points, float(log_joint.logsumexp(0)) + 2 * math.log(0.02)


def ring(x):
    return x.square().sum(1, keepdim=True)


def counts(x):
    return 3 * (x[:, :1] / 2).exp()


CASES = {
    "gradient": (likelihood, likelihood),
    "no gradient": (lambda x: likelihood(x).numpy(), likelihood),
    "constraint": (lambda x: x[:, 0] > 1.5, lambda x: (x[:, 0] > 1.5 + 1e-9).double().log()),
    "linear": (Measurement(slanted, double([[0.2]]), 0.1), likelihood),
    "nonlinear": (
        Measurement(ring, double([[3.0]]), 0.3),
        lambda x: Normal(ring(x)[:, 0], 0.3).log_prob(double(3.0)),
    ),
    "photons": (
        Measurement(counts, double([[1.0]]), gain=1.0),
        lambda x: Poisson(counts(x)[:, 0]).log_prob(double(1.0)),
    ),
    "complex": (
        Measurement(lambda x: slanted(x) * (0.6 + 0.8j), torch.tensor([[0.12 + 0.16j]]), 0.1),
        lambda x: likelihood(x) + Normal(0, 0.1).log_prob(torch.tensor(0.0)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_mean_and_the_evidence_are_exact(name, mixture):
    given, reward = CASES[name]
    mean, evidence = pooled(Steered(mixture, given, 256).sample((32, 2)))
    exact_mean, exact_evidence = by_quadrature(mixture, reward)
    assert_close(mean, exact_mean, atol=0.1, rtol=0)
    assert evidence == pytest.approx(exact_evidence, abs=0.12)


def test_one_particle_is_exact_for_a_gaussian_and_a_linear_reward(gaussian, covariance):
    slope = double([1.0, -0.5])
    found = Steered(gaussian, lambda x: x @ slope, 1).sample((4000, 2))
    assert_close(found.samples.mean(0), gaussian.means[0] + covariance @ slope, atol=0.07, rtol=0)
    assert_close(found.samples.T.cov(), covariance, atol=0.12, rtol=0)
    expected = float(gaussian.means[0] @ slope + slope @ covariance @ slope / 2)
    assert pooled(found)[1] == pytest.approx(expected, abs=0.05)


def test_one_particle_estimates_the_evidence_of_a_measurement(gaussian, covariance):
    a = double([1.0, 0.3])
    found = Steered(gaussian, Measurement(slanted, double([[0.2]]), 0.1), 1).sample((1000, 2))
    exact = Normal(gaussian.means[0] @ a, (a @ covariance @ a + 0.01).sqrt()).log_prob(double(0.2))
    assert pooled(found)[1] == pytest.approx(float(exact), abs=0.1)


def test_the_error_falls_as_the_root_of_the_particles():
    sizes = 16, 256
    errors = [
        errors_in_weights(likelihood, likelihood, k, 64).square().mean() ** 0.5 for k in sizes
    ]
    assert math.log(errors[1] / errors[0], sizes[1] / sizes[0]) == pytest.approx(-0.5, abs=0.12)


def test_a_sample_is_picked_by_its_weight(mixture):
    samples = (
        Steered(mixture, lambda x: (2 * x[:, 0]).numpy(), 32).sample((400, 2), steps=20).samples
    )
    assert_close(
        samples.mean(0), by_quadrature(mixture, lambda x: 2 * x[:, 0])[0], atol=0.15, rtol=0
    )


def test_each_item_keeps_its_own_condition_mask_and_measurement(mixture):
    known, y = torch.tensor([[1, 0], [0, 1]]), double([[-1.2, 0], [0, -2.1]])
    steered = Steered(mixture, Measurement(masking(known), y, 0.01), 8, batch=6)
    values = steered.sample((2, 2), torch.tensor([0, 2])).values
    assert (values[0, :, 0] + 1.2).abs().max() < 0.05 and (values[1, :, 1] + 2.1).abs().max() < 0.05
    assert mixture.responsibilities(values.mean(1)).argmax(1).tolist() == [0, 2]


def test_an_item_does_not_depend_on_its_batch(mixture):
    def draw(rows, batch=None):
        steered = Steered(mixture, likelihood, 8, batch=batch)
        return steered.sample((len(rows), 2), steps=20, generator=Draws([1], rows, 1)).samples

    assert_close(draw(range(5))[3:], draw(range(3, 5), batch=4))


def test_collapse_is_reported():
    prior = Gaussian(torch.zeros(30).double(), torch.eye(30).double())
    with pytest.warns(UserWarning, match="collapsed"):
        found = Steered(prior, lambda x: -50 * (x - 1).square().sum(1).numpy(), 16).sample((4, 30))
    assert found.ess.max() < 1.5
    calm = Steered(prior, lambda x: 0 * x.sum(1), 16).sample((4, 30), steps=5)
    assert_close(calm.ess, torch.full_like(calm.ess, 16))


def test_it_works_in_inference_mode(mixture):
    with torch.inference_mode():
        samples = Steered(mixture, likelihood, 8).sample((20, 2)).samples
    assert (slanted(samples) - 0.2).abs().max() < 0.5


@pytest.mark.parametrize(
    ("reward", "particles", "message"),
    [
        (lambda x: x, 4, r"one number for each item.*\(12, 2\)"),
        (lambda x: x.sum(1) * math.nan, 4, "NaN"),
        (lambda x: np.zeros(len(x)), 1, "several `particles`"),
        (lambda x: x.sum(1), 0, "above 0"),
        (lambda x: x.detach() @ torch.ones(2, requires_grad=True).double(), 1, "no gradient"),
        (lambda x: None, 4, "returned None"),
        (3.0, 4, "must be a function"),
        (Measurement(lambda x: x.detach(), double([[0, 0]])), 4, "differentiable"),
        (Measurement(lambda x: x, double([[0, 0, 0]])), 4, r"\(1, 3\).*2\)"),
    ],
)
def test_mistakes_are_named(mixture, reward, particles, message):
    with pytest.raises(InputError, match=message):
        Steered(mixture, reward, particles).sample((3, 2))
