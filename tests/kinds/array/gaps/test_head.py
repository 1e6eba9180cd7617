import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import VE, Condition, Draws, Level, Part, Preconditioned, Spectrum
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess
from undiffuse.kinds.array.gaps.head import IncompleteHead, Marginal
from undiffuse.kinds.array.gaps.loss import MarginalDenoising
from undiffuse.kinds.array.physical.in_data_units import InDataUnits
from undiffuse.likelihood import log_density_by_probe
from undiffuse.nets import UNet
from undiffuse.objectives.levels import LogNormal
from undiffuse.parts.batches.spreading import spread

SHAPE, LEVEL = (1, 6, 5), Level.of(0.8, 0.6)
LAND = torch.arange(30).reshape(SHAPE) % 7 == 0


def head(network=None, sd=0.5):
    gaussian, patterns = Spectrum(SHAPE, sd), LowRankGuess(SHAPE)
    gaussian.mean = patterns.mean = torch.linspace(-1, 1, 30).reshape(SHAPE)
    patterns.sd.fill_(sd)
    network = network or UNet(3, SHAPE[1:], [4], [1], 1)
    return IncompleteHead(network, (1e-3, 50.0), gaussian, patterns, LAND)


@pytest.mark.parametrize("spatial", [(40,), (21, 30), (9, 12, 11)])
def test_spreading_keeps_what_is_known_and_follows_a_ramp(spatial):
    ramp = torch.linspace(0, 1, spatial[-1]).expand(2, 1, *spatial)
    known = torch.rand(ramp.shape) < 0.4
    result = spread(ramp.where(known, torch.nan), known)
    assert_close(result[known], ramp[known])
    assert (result - ramp)[~known].abs().mean() < 0.04
    assert_close(spread(torch.full_like(ramp, 3), known), torch.full_like(ramp, 3))


def test_patterns_guess_across_a_gap_that_interpolation_cannot():
    waves = (torch.arange(64) * torch.tensor([[0.4], [0.9]])).sin()
    items = (torch.randn(60, 2) @ waves + 1)[:, None]
    gaps, cut = ((torch.arange(64) - torch.randint(64, (2, 60, 1, 1))) % 64 < 16).unbind()
    guess = LowRankGuess.fit(items.masked_fill(gaps, torch.nan), cut)(items, ~gaps)[1]
    assert (guess - items)[gaps].std() < 0.1 * (spread(items, ~gaps) - items)[gaps].std()


def test_a_silent_network_gives_the_gaussians_estimate():
    denoiser, x = head(), torch.randn(3, *SHAPE)
    expected = denoiser.prior.denoise(x, LEVEL).where(~LAND, denoiser.gaussian.mean)
    assert_close(denoiser(x, LEVEL).clean, expected)


def test_x_counts_only_where_it_is_noisy(randomised):
    denoiser, (x, other, values) = (
        head(randomised(UNet(3, SHAPE[1:], [4], [1], 1))),
        torch.randn(3, 2, *SHAPE),
    )
    role = torch.randint(3, x.shape)
    given = Condition(cells=Part(values, role == 1)) | Condition.of(gaps=role == 2)
    clean, noisy = denoiser(x, LEVEL, given).clean, (role == 0) & ~LAND
    assert_close(denoiser(x.where(noisy, other), LEVEL, given).clean, clean)
    assert not torch.allclose(denoiser(other, LEVEL, given).clean, clean, atol=1e-3)
    assert_close(clean[(role == 1) & ~LAND], values[(role == 1) & ~LAND])


def test_the_likelihood_is_the_marginal_of_what_is_present():
    denoiser, present = head(), ~LAND & (torch.rand(SHAPE) < 0.4)
    normal = torch.distributions.Normal(denoiser.gaussian.mean[present], 0.5)
    x = normal.sample((3,))
    with torch.no_grad():
        (found,) = log_density_by_probe(Marginal(denoiser, present), x)
    assert_close(found, normal.log_prob(x).sum(1), atol=0.01, rtol=0)


def test_the_loss_is_a_mean_over_the_values_that_are_present():
    """For exact Gaussian data of deviation 1, the weighted error is 1 at every level."""
    denoiser = head(sd=1.0)
    objective = MarginalDenoising(denoiser, VE(), LogNormal(denoiser.span, 0, 1))
    clean = denoiser.gaussian.mean + torch.randn(600, *SHAPE)
    clean[LAND | (torch.rand(clean.shape) < 0.5)] = torch.nan
    loss = objective(clean, None, Draws([0], range(600), 600))
    assert loss.mean().item() == pytest.approx(1, abs=0.05)


def test_a_linear_bend_changes_nothing(randomised):
    inner, x = (
        Preconditioned(randomised(UNet(1, SHAPE[1:], [4], [1], 1)), (0.01, 50)),
        torch.randn(2, *SHAPE),
    )
    unbent = InDataUnits(inner, lambda y: y / 2 + 0.1, lambda t: 2 * t - 0.2)
    expected = 2 * inner(x / 2 + 0.1, Level.of(1.0, 0.15)).clean - 0.2
    assert_close(unbent(x, Level.of(1.0, 0.3)).clean, expected, atol=0.03, rtol=0)


def test_a_lognormals_denoiser_is_near_its_posterior_mean():
    """The inner denoiser is exact for t ~ N(0, 1), and y = exp(t) - 1."""
    inner = Preconditioned(lambda x, time: 0 * x, (0.001, 50))
    clean = torch.randn(1, 2000).expm1()
    y, grid = clean + 0.5 * torch.randn_like(clean), torch.linspace(-5, 5, 500)[:, None]
    weights = (-(grid**2) / 2 - (y - grid.expm1()) ** 2 / 0.5).softmax(0)
    best = ((weights * grid.expm1()).sum(0) - clean).square().mean()
    found = InDataUnits(inner, lambda y: y.clamp(min=-0.999).log1p(), torch.expm1)(
        y, Level.of(1.0, 0.5)
    ).clean
    assert (found - clean).square().mean() < 1.1 * best < 0.25
