import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import VE, Discrete, Draws, Linear, Preconditioned, Predicting
from undiffuse.nets import MLP
from undiffuse.objectives import Denoising, LogNormal, LogUniform, UniformTime

SPAN = (0.01, 50.0)
QUANTILES = (torch.arange(10_000).double() + 0.5) / 10_000


def draws():
    return Draws([0], range(8), 8)


@pytest.fixture
def parts(randomised):
    """A network, a clean batch, and the quantiles and noise that the objective will draw."""
    clean, source = torch.randn(8, 3).double(), draws()
    return randomised(MLP(3)).double(), clean, source.stratified().double(), source.normal(clean)


def test_ddpms_simple_loss(parts):
    network, clean, quantile, noise = parts
    schedule, step = Discrete.linear(), (1000 * quantile).long()
    kept = (1 - torch.linspace(1e-4, 0.02, 1000).double()).cumprod(0)[step, None]
    x = kept.sqrt() * clean + (1 - kept).sqrt() * noise
    expected = (network(x, (step + 1).double() / 1000) - noise).square().mean(1)
    head, levels = Predicting(network, "noise", schedule), UniformTime(schedule.span, schedule)
    loss = Denoising(head, schedule, levels, "noise")(clean, None, draws())
    assert_close(loss, expected, rtol=1e-5, atol=0)


def test_flow_matching(parts):
    network, clean, quantile, noise = parts
    t = 0.2 + 0.6 * quantile
    expected = (network(clean.lerp(noise, t[:, None]), t) - (noise - clean)).square().mean(1)
    head, levels = Predicting(network, "velocity", Linear()), UniformTime((0.25, 4.0), Linear())
    assert_close(Denoising(head, Linear(), levels, "velocity")(clean, None, draws()), expected)


def test_denoising_score_matching(parts):
    network, clean, quantile, noise = parts
    sigma = LogUniform(SPAN)(quantile)[:, None]
    expected = (network(clean + sigma * noise, sigma[:, 0] / 80) + noise / sigma).square().mean(1)
    objective = Denoising(Predicting(network, "score", VE()), VE(), LogUniform(SPAN), "score")
    assert_close(objective(clean, None, draws()), expected)


def test_edms_weight(parts):
    network, clean, quantile, noise = parts
    head, sigma = Preconditioned(network), LogNormal(SPAN)(quantile)
    error = head(clean + sigma[:, None] * noise, VE().at(sigma)).clean - clean
    expected = (1 + sigma**2) / sigma**2 * error.square().mean(1)
    assert_close(Denoising(head, VE(), LogNormal(SPAN))(clean, None, draws()), expected)


def test_level_distributions():
    low, high = (math.log(end) for end in SPAN)
    normal = stats.truncnorm((low + 1) / 2, (high + 1) / 2, -1, 2)
    assert_close(LogNormal(SPAN, -1, 2)(QUANTILES).log().numpy(), normal.ppf(QUANTILES))
    assert_close(LogUniform(SPAN)(QUANTILES).log(), low + (high - low) * QUANTILES)
    schedule = Discrete.linear()
    steps = 1000 * schedule.time(UniformTime(schedule.span, schedule)(QUANTILES))
    assert_close(steps, torch.arange(1.0, 1001).double().repeat_interleave(10))


def test_levels_are_checked_when_built():
    with pytest.raises(InputError, match="0 < lowest"):
        LogUniform((0.0, 1.0))
