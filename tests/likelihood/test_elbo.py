import pytest
import torch
from torch.testing import assert_close

from undiffuse.core import Discrete, Draws, Level, Spectrum
from undiffuse.heads.bounded import Bounded
from undiffuse.likelihood import Bins, Continuum, Steps, elbo
from undiffuse.likelihood.decoder import log_gaussian, log_reconstruction
from undiffuse.nets import MLP
from undiffuse.objectives import Elbo

COUNT = 4000
BINS = Bins(*torch.tensor([0.25, -1.0, 1.0]).double())
VALUES = torch.linspace(-1, 1, 9).double()[:, None]


def bound(oracle, x, terms, strata):
    return elbo(oracle, x, terms=terms, strata=strata, generator=Draws([0], range(len(x)), len(x)))


def test_the_continuous_bound_is_tight_for_an_exact_model(mixture):
    x = mixture.sample(1).expand(COUNT, 2)
    result = bound(mixture, x, Continuum((0.01, 300.0), Spectrum()), 64)
    assert_close(result.log_density.mean(), mixture.log_density(x)[0], atol=0.06, rtol=0)
    assert_close(
        result.std_error.square().mean().sqrt(), result.log_density.std(), atol=0, rtol=0.1
    )


@pytest.mark.parametrize("variance", ["beta", "posterior"])
def test_a_stratified_subset_of_the_steps_is_unbiased(mixture, variance):
    x, schedule = mixture.sample(1).expand(5 * COUNT, 2), Discrete.linear(60, 0.005, 0.3)
    whole = bound(mixture, x[:COUNT], Steps(schedule, variance), 59).diffusion.mean()
    subset = bound(mixture, x, Steps(schedule, variance, Spectrum()), 7).diffusion.mean()
    assert_close(subset, whole, atol=0.08, rtol=0)


def test_the_training_loss_is_the_diffusion_term(mixture):
    mixture.span, x = (0.01, 50.0), mixture.sample(50_000)
    loss = Elbo(mixture)(x, None, Draws([0], range(len(x)), len(x))).mean()
    term = bound(mixture, x[:COUNT], Continuum(mixture.span, Spectrum()), 32).diffusion.mean()
    assert_close(2 * loss, term, atol=0, rtol=0.02)


@pytest.mark.parametrize(("mean", "std"), [(0.1, 0.3), (-5.0, 0.01), (5.0, 0.01)])
def test_the_discretised_gaussian_sums_to_one_and_keeps_its_tails(mean, std):
    logs = log_gaussian(VALUES, torch.tensor(mean), torch.tensor(std), BINS)
    assert logs.isfinite().all()
    assert logs.exp().sum().item() == pytest.approx(1)


def test_a_bounded_head_decodes_to_a_distribution_and_mixes_back(randomised):
    ends = torch.tensor([[-1.0], [0.75]])
    head = Bounded(randomised(MLP(3)), (0.1, 10.0), Spectrum(), *ends)
    x, level = torch.full((9, 1), -0.9), Level.unit(0.12)
    logs = log_reconstruction(head, VALUES.float(), x, level, None, 0.12**2, BINS)
    assert logs.exp().sum().item() == pytest.approx(1)
    assert_close(level.mix(*head(x, level)), x)
