"""With the mixture oracle as teacher, each method's defaults learn the mixture."""

import copy
from collections import deque

import pytest
import torch

from undiffuse.core import CLEAN, VE, Draws, FlowMap, Level, Preconditioned, Spectrum
from undiffuse.core.flowmap import ladder
from undiffuse.distillation.clusters import Clusters
from undiffuse.nets import MLP
from undiffuse.objectives import Denoising, LogNormal
from undiffuse.oracles import Mixture
from undiffuse.recipes import METHODS, RECIPES, Profile
from undiffuse.recipes.starting import StartingPrior
from undiffuse.sampling import DEIS, Hop, solve
from undiffuse.training import Budget, fit
from undiffuse.training.muon import optimisers

SPAN, BATCH = (0.002, 10.0), 128
WEIGHTS = torch.tensor([0.55, 0.3, 0.15])
MEANS = torch.tensor([[-0.8, 0.3], [1.3, 0.5], [0.3, -2.1]])
ORACLE = Mixture(WEIGHTS, MEANS, 0.04 * torch.eye(2).expand(3, 2, 2))


def minimise(objective, steppers, iterations, items=lambda: ORACLE.sample(BATCH)):
    def batches(number):
        return items(), None, Draws([number], range(BATCH), BATCH)

    deque(fit(objective, batches, steppers, None, Budget(iterations)), maxlen=0)


def fresh():
    return Preconditioned(MLP(2, 64, aimed=True), SPAN, Spectrum.fit(ORACLE.sample(5000)))


def exact(x, start, stop):
    levels = [ladder(place, SPAN) for place in torch.linspace(start, stop, 40).double()]
    return solve(ORACLE, x, levels, DEIS())


@pytest.fixture(scope="module")
def denoiser():
    """An oracle has no weights, so students start from a network that has learned its denoiser."""
    torch.manual_seed(0)
    head = fresh()
    loss = Denoising(head, VE(), LogNormal(SPAN))
    minimise(loss, optimisers(head, None, torch.float32), 400)
    return head


def learn(name, head, iterations):
    method = METHODS[name]
    start = StartingPrior(Clusters.around(ORACLE.sample(8000), 100)) if name == "vsd" else None
    about = method.student(SPAN, head.prior, None, start)
    head.prior = start.prior if start else head.prior
    objective = method.objective(about.flow_map(head), ORACLE, about)
    steppers = method.optimisers(objective, method.default_rate(2.5), torch.float32)
    starts = head.prior.colour(torch.randn(8000, 2), ladder(1.0, SPAN))
    pairs = torch.stack([starts, exact(starts, 1, 0)], 1)
    items = (lambda: pairs[torch.randint(8000, (BATCH,))],) if name == "kd" else ()
    minimise(objective, steppers, iterations, *items)
    return objective.student.requires_grad_(False), about


def assert_modes(student, levels, gamma, within=0.04, stray=0.1):
    x = student.prior.colour(torch.randn(5000, 2), levels[0])
    samples = solve(student, x, [*levels, CLEAN], Hop(gamma), None, Draws([1], range(5000), 5000))
    distance, mode = torch.cdist(samples, MEANS).min(1)
    assert mode.bincount(minlength=3) / 5000 == pytest.approx(WEIGHTS, abs=within)
    assert (distance > 0.7).float().mean() < stray
    assert 0.1 < distance.median() < 0.33  # It is 0.235 in the mixture.


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_a_student_of_the_oracle_has_every_mode_at_its_weight(denoiser, name):
    student, about = learn(name, copy.deepcopy(denoiser), 500)
    levels = [*map(Level.unit, about.ratios)] if about.ratios else [ladder(1.0, SPAN)]
    assert_modes(student, levels[:1], about.gamma)
    if name == "vsd":
        return assert_modes(student, levels, about.gamma)
    if not about.counts:
        assert_modes(student, [*levels, ladder(0.5, SPAN)], about.gamma)
    for start, stop in [(1.0, 0.0), *([(0.8, 0.4), (0.5, 0.2)] if about.aimed else [])]:
        level, target = ladder(start, SPAN), ladder(stop, SPAN)
        x = level.mix(ORACLE.sample(2000), torch.randn(2000, 2))
        ours, before = (
            (flow.jump(x, level, target) - exact(x, start, stop)).norm(dim=1).median()
            for flow in (student, FlowMap(denoiser))
        )
        assert ours < min(0.12, before / 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["consistency", "continuous", "meanflow"])
def test_the_data_alone_teaches_the_mixture(name):
    recipe, head = RECIPES[name], fresh()
    data = Profile(head.prior, "deis", 20)
    objective, about = recipe.objective(head, data, BATCH), recipe.sampler(data)
    minimise(objective, recipe.optimisers(objective, None, torch.float32), 800)
    student = objective.student.requires_grad_(False)
    assert_modes(student, [ladder(1.0, SPAN)], about.gamma, within=0.06, stray=0.25)
