"""A prior that is fitted to a known mixture's samples is that mixture."""

import pytest
import torch

from undiffuse.core import Condition, Level
from undiffuse.distillation.components import Components
from undiffuse.oracles import Mixture
from undiffuse.recipes.starting import fit_starting_prior

WEIGHTS = torch.tensor([0.5, 0.3, 0.2])
MEANS = torch.tensor([[-8.0, 0, 0, 0], [8, 4, 0, 0], [0, -9, 0, 0]])
TILTS = torch.tensor([[[1, 0.8], [0.8, 1]], [[2, -0.5], [-0.5, 0.3]], [[0.2, 0], [0, 1.5]]])
COVARIANCES = torch.stack([torch.block_diag(tilt, 0.1 * torch.eye(2)) for tilt in TILTS])
ORACLE = Mixture(WEIGHTS, MEANS, COVARIANCES)


def mode(x):
    return torch.cdist(x, MEANS).argmin(1)


@pytest.fixture(scope="module", params=[2, 4])
def prior(request):
    """With two directions, the other two are left to the one Gaussian."""
    torch.manual_seed(0)
    items = ORACLE.sample(12000)
    return Components.of(items, 6, request.param, mode(items), 3)


def test_each_mode_has_its_weight_and_its_noised_covariance(prior):
    level = Level.unit(0.5)
    x = prior.colour(torch.randn(60000, 4), level) / level.alpha.float()
    assert mode(x).bincount() / len(x) == pytest.approx(WEIGHTS, abs=0.015)
    for number, covariance in enumerate(COVARIANCES):
        own = x[mode(x) == number]
        torch.testing.assert_close(own.mean(0), MEANS[number], atol=0.07, rtol=0)
        torch.testing.assert_close(own.T.cov(), covariance + torch.eye(4) / 4, atol=0.1, rtol=0)


def test_a_label_picks_its_own_components_and_no_label_any(prior):
    labels = torch.arange(8000) % 4 - 1
    found = mode(prior.start(torch.randn(8000, 4), Level.unit(0.05), labels))
    assert (found == labels)[labels >= 0].float().mean() > 0.995
    assert found[labels < 0].bincount() / 2000 == pytest.approx(WEIGHTS, abs=0.04)


@pytest.mark.parametrize("ratio", [0.5, 4.0])
def test_its_estimate_is_the_posterior_mean(prior, ratio):
    x = ORACLE.sample(500) + ratio * torch.randn(500, 4)
    exact = ORACLE(x, Level.of(1.0, ratio)).clean
    assert (prior.estimate(x, ratio) - exact).square().mean().sqrt() < 0.06 * ratio


def test_a_lone_item_is_no_components_centre():
    items = torch.cat([torch.tensor([[30.0, 30.0]]), torch.randn(400, 2)])
    prior = Components.of(items, 10, 2)
    assert torch.cdist(prior.centres, items[:1]).min() > 20


def test_a_student_starts_where_the_mixture_covers_what_shows():
    """Of D dimensions of variance 1, D / (1 + r^2) show. That is a quarter of 128 at r = 4."""
    start = fit_starting_prior(torch.randn(1400, 544), Condition(), 0, (0.002, 80), 0.25)
    assert start.prior.directions.shape[1] == 128 and 4 <= start.ratio < 4 * 1.3


@pytest.mark.parametrize(
    ("labels", "mixes"),
    [
        (torch.arange(2000) % 4 - 1, True),
        (torch.arange(2000) % 60, False),
        (torch.arange(2000).clamp(max=1), False),
    ],
    ids=["some unknown", "many", "one rare"],
)
def test_a_mixture_is_used_only_if_each_class_can_have_a_component(labels, mixes):
    given, classes = Condition.of(label=labels), int(labels.max()) + 1
    assert (
        bool(fit_starting_prior(torch.randn(2000, 16), given, classes, (0.002, 80), 0.5)) == mixes
    )
