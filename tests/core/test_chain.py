from itertools import pairwise

import pytest
import torch

from undiffuse.core import Discrete, forward_step, posterior

SCHEDULE = Discrete([0.1, 0.2, 0.3, 0.25])
LEVELS = [SCHEDULE.level(i / 4) for i in range(5)]


@pytest.fixture
def chain():
    """Many runs of the forward chain, from the one clean value 2."""
    states = [torch.full((400_000, 1), 2.0, dtype=torch.float64)]
    for lower, higher in pairwise(LEVELS):
        states.append(forward_step(states[-1], lower, higher).draw(torch.randn_like(states[0])))
    return states


def test_one_step_is_ddpms():
    step = forward_step(torch.ones(1, 1).double(), LEVELS[2], LEVELS[3])
    assert (step.mean.item(), step.variance.item()) == pytest.approx((0.7**0.5, 0.3))


def test_steps_compose_to_the_marginal(chain):
    kept = 0.9 * 0.8 * 0.7 * 0.75
    assert chain[4].mean() == pytest.approx(2 * kept**0.5, abs=0.005)
    assert chain[4].var() == pytest.approx(1 - kept, abs=0.005)


@pytest.mark.parametrize("earlier", [1, 3])
def test_the_posterior_is_the_chains_regression(chain, earlier):
    claimed = posterior(chain[4], chain[0], LEVELS[earlier], LEVELS[4])
    residual = chain[earlier] - claimed.mean
    assert abs(residual.mean()) < 0.003
    assert abs((residual * chain[4]).mean()) < 0.004
    assert residual.var() == pytest.approx(claimed.variance.item(), rel=0.01)
