import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import VE, Draws, Level
from undiffuse.core.divergence import probes
from undiffuse.nets import MLP
from undiffuse.objectives import Denoising, Hyvarinen, LogUniform, Noisy, hyvarinen, sure
from undiffuse.sampling import Autoguided, langevin


def draws(count):
    return Draws([0], range(count), count)


@pytest.mark.slow
@pytest.mark.parametrize("sliced", [False, True])
def test_langevin_samples_what_a_plain_score_network_learned(gaussian, covariance, sliced):
    network, data = MLP(2, width=32, blocks=1), gaussian.sample(20_000).float()
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    decay = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 600)

    def score(x):
        return network(x, torch.zeros(1))

    for step in range(600):
        x = data[torch.randint(len(data), (256,))]
        signs = probes(x, 1, Draws([step], range(256), 256)) if sliced else None
        optimiser.zero_grad()
        hyvarinen(score, x, signs).mean().backward()
        optimiser.step()
        decay.step()
    with torch.no_grad():
        samples = langevin(score, torch.zeros(3000, 2), 0.02, 400, draws(3000))
    assert_close(samples.mean(0), data.mean(0), atol=0.15, rtol=0)
    assert_close(samples.T.cov().double(), covariance, atol=0.2, rtol=0)


@pytest.mark.parametrize("weighting", ["noise", "v"])
def test_hyvarinens_loss_has_the_mean_of_the_denoising_loss(mixture, gaussian, weighting):
    clean, parts = mixture.sample(200_000), (gaussian, VE(), LogUniform((0.2, 2.0)), weighting)
    ours, theirs = (loss(*parts)(clean, None, draws(len(clean))) for loss in (Hyvarinen, Denoising))
    assert float(ours.mean().detach()) == pytest.approx(float(theirs.mean()), rel=0.02)


def test_sure_weighs_each_value_by_its_units(mixture, gaussian):
    clean, units = mixture.sample(200_000), torch.tensor([1.0, 5.0]).double()
    y = clean + 0.5 * torch.randn_like(clean)

    def estimate(y):
        return gaussian(y, Level.of(1.0, 0.5)).clean

    truth = (units * (estimate(y) - clean)).square().mean()
    estimated = sure(estimate, y, 0.5, probes(y, 1, draws(len(y))), units).mean()
    assert_close(estimated, truth, rtol=0.03, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("part", [slice(0, 150_000), slice(150_000, 300_000), slice(300_000, None)])
def test_each_part_of_the_noisy_loss_is_least_at_the_clean_datas_denoiser(mixture, gaussian, part):
    items = mixture.sample(400_000)
    items[:300_000] += 0.6 * torch.randn(300_000, 2)
    levels = LogUniform((0.3, 2.0)), LogUniform((0.1, 0.6))

    def loss(weight):
        objective = Noisy(Autoguided(mixture, gaussian, weight), 0.6, *levels, clean=100_000)
        with torch.no_grad():
            return objective(items, None, draws(len(items)))[part].mean()

    before, here, after = map(loss, (0, 1, 2))
    assert abs((before - after) / (2 * (before + after - 2 * here))) < 0.03
