from collections import deque

import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import VE, VP, Draws
from undiffuse.sampling import annealed_langevin, grid, langevin, simulate

COUNT = 20_000


@pytest.fixture
def draws():
    return Draws([0], range(COUNT), COUNT)


def test_langevin_settles_on_its_known_biased_variance(draws):
    """With score -(x - 3) / v and step size e, the chain's variance is v / (1 - e / (2 v))."""
    x = langevin(lambda x: -(x - 3) / 2, torch.zeros(COUNT, 1), 0.8, 60, draws)
    assert (x.mean().item(), x.var().item()) == pytest.approx((3, 2.5), rel=0.03)


@pytest.mark.slow
def test_annealing_finds_the_weights_of_separate_modes(mixture, draws):
    levels, x = grid("log-snr", 15, (0.1, 4), VE())[:-1], torch.zeros(COUNT, 2).double()
    x = annealed_langevin(
        lambda x, level: mixture(x, level).score(level), x, levels, 0.2, 25, draws
    )
    shares = torch.cdist(x, mixture.means).argmin(1).bincount().double() / COUNT
    assert_close(shares, mixture.weights, atol=0.025, rtol=0)


def test_the_forward_sde_reaches_the_schedules_marginal(draws):
    vp, times, x = VP(), torch.linspace(0, 0.4, 200), torch.full((COUNT, 1), 2.0)
    (end,) = deque(
        simulate(lambda x, t: vp.f(t) * x, lambda t: vp.g2(t).sqrt(), x, times, draws), 1
    )
    level = vp.level(0.4)
    assert (end.mean().item(), end.std().item()) == pytest.approx(
        (2 * level.alpha.item(), level.sigma.item()), rel=0.02
    )
