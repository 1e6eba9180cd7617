import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Draws, Level
from undiffuse.core.divergence import divergence, probes
from undiffuse.likelihood import flow_log_density, log_density_by_probe

SPAN = (1e-4, 1e5)


def standard(z):
    return torch.distributions.Normal(0.0, 1.0).log_prob(z).sum(1)


@pytest.mark.parametrize("count", [1, 4, 16])
def test_any_number_of_probes_has_the_same_expectation(count):
    matrix, x = torch.randn(6, 6) + torch.eye(6), torch.randn(20_000, 6)
    signs = probes(x, count, Draws([0], range(len(x)), len(x)))
    estimates = divergence(lambda x: x @ matrix, x, signs)[1].mean(0)
    assert_close(estimates.mean(), matrix.trace(), atol=0.2 / count**0.5, rtol=0)
    variance = (matrix + matrix.T).triu(1).square().sum() / count
    assert_close(estimates.var(), variance, atol=0, rtol=0.05)
    assert_close(divergence(torch.sin, x, probes(x))[1].mean(0), x.cos().sum(1))


@torch.no_grad()
def test_the_ode_gives_a_mixtures_closed_form(mixture):
    x = mixture.sample(200)
    assert (log_density_by_probe(mixture, x, SPAN)[0] - mixture.log_density(x)).abs().max() < 1e-3


@torch.no_grad()
def test_neighbours_do_not_change_an_items_score(mixture):
    x = torch.cat([mixture.sample(3), torch.tensor([[0.0, -0.6], [40.0, -30.0]])])
    together = log_density_by_probe(mixture, x, SPAN, tolerance=1e-3)[0]
    alone = torch.cat(
        [log_density_by_probe(mixture, item[None], SPAN, tolerance=1e-3)[0] for item in x]
    )
    assert_close(together, alone)


@pytest.mark.slow
def test_a_continuous_normalising_flow_trains_to_the_maximum_likelihood():
    x, rates = torch.randn(500, 2) * torch.tensor([3.0, 0.5]), torch.zeros(2, requires_grad=True)
    optimiser = torch.optim.SGD([rates], 0.15)
    for _ in range(40):
        optimiser.zero_grad()
        (-flow_log_density(lambda x, t: 2 * t[:, None] * rates * x, x, standard).mean()).backward()
        optimiser.step()
    assert_close(rates.detach(), -x.square().mean(0).log() / 2, atol=1e-3, rtol=0)


@torch.no_grad()
def test_no_graph_is_kept_when_none_is_asked_for():
    layer = torch.nn.Linear(2, 2)
    assert not flow_log_density(lambda x, t: layer(x), torch.randn(3, 2), standard).requires_grad


def test_a_span_that_starts_high_gives_the_density_of_the_noised_data(gaussian):
    x = gaussian.sample(5)
    ours = log_density_by_probe(gaussian, x, (1.5, 3000.0))[0]
    torch.testing.assert_close(ours, gaussian.log_density(x, Level.of(1.0, 1.5)), atol=5e-3, rtol=0)
