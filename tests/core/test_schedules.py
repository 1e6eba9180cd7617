import math

import pytest
import torch
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import VE, VP, Cosine, Discrete, Linear
from undiffuse.core.schedules import SCHEDULES

TIMES = torch.tensor([0.0123, 0.2004, 0.5555, 0.9107], dtype=torch.float64)
every = pytest.mark.parametrize("schedule", [make() for make in SCHEDULES.values()], ids=SCHEDULES)


def slope(function, t, h=1e-6):
    return (function(t + h) - function(t - h)) / (2 * h)


@every
def test_rates_are_derivatives(schedule):
    rate = schedule.rate(TIMES)
    assert_close(rate.alpha, slope(lambda t: schedule.level(t).alpha, TIMES), rtol=1e-6, atol=1e-8)
    assert_close(rate.sigma, slope(lambda t: schedule.level(t).sigma, TIMES), rtol=1e-6, atol=1e-8)


@every
def test_time_inverts_level(schedule):
    assert_close(schedule.time(schedule.level(TIMES).ratio), TIMES, rtol=1e-10, atol=0)
    assert (schedule.level(0.0).alpha, schedule.level(0.0).sigma) == (1, 0)


@every
def test_the_sde_has_the_schedules_moments(schedule):
    """dx = f x dt + g dw moves the mean by f mean and the variance by 2 f variance + g^2."""
    level, f = schedule.level(TIMES), schedule.f(TIMES)
    assert_close(f * level.alpha, slope(lambda t: schedule.level(t).alpha, TIMES))
    growth = slope(lambda t: schedule.level(t).sigma ** 2, TIMES)
    assert_close(2 * f * level.sigma**2 + schedule.g2(TIMES), growth, rtol=1e-6, atol=1e-8)


def test_known_values():
    assert VE().level(0.5).sigma == 40
    assert Linear().g2(0.25) == pytest.approx(2 * 0.25 / 0.75)
    assert Cosine().level(1 / 3).sigma == pytest.approx(0.5)
    assert VP().level(1.0).alpha == pytest.approx(math.exp(-10.05 / 2))
    assert VP().g2(0.0) == pytest.approx(0.1)
    assert Discrete.linear().span == pytest.approx((0.0100005, 157.41), rel=1e-4)


def test_given_betas_multiply_up():
    level = Discrete([0.1, 0.5, 0.2]).level(torch.arange(4.0).double() / 3)
    assert level.alpha.square().tolist() == pytest.approx([1, 0.9, 0.45, 0.36])


def test_cosine_betas_are_diffusers():
    from diffusers import DDPMScheduler

    theirs = DDPMScheduler(beta_schedule="squaredcos_cap_v2").betas
    assert_close(Discrete.cosine().betas.float(), theirs)


def test_what_does_not_exist_is_an_error():
    with pytest.raises(InputError, match="alpha = 0"):
        Linear().f(1.0)
    with pytest.raises(InputError, match="between 0 and 1"):
        Discrete([0.1, 1.0])
