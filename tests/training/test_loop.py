import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from undiffuse import InputError
from undiffuse.core import VE, Draws, Preconditioned
from undiffuse.nets import MLP
from undiffuse.objectives import Denoising, LogUniform
from undiffuse.training import EMA, Budget, Muon, fit
from undiffuse.training.muon import optimisers, orthogonalise


class Bowl(nn.Module):
    def __init__(self):
        super().__init__()
        self.point = nn.Parameter(torch.zeros(2))

    def forward(self, target, condition, draws, progress):
        return (self.point - target).square()


def descend(poisoned, iterations=200):
    bowl = Bowl()
    adam, average = torch.optim.Adam(bowl.parameters(), 0.1), EMA(bowl)

    def batches(number):
        return torch.tensor([math.nan if number in poisoned else 1.0, -2.0]), None, None

    return list(fit(bowl, batches, [adam], average, Budget(iterations))), average.module, adam


def test_a_batch_with_a_nan_loss_is_skipped_and_counted():
    steps, averaged, adam = descend(range(5, 200, 8))
    assert (len(steps), steps[-1].skipped, steps[-1].progress) == (200, 25, 1)
    assert_close(averaged.point, torch.tensor([1.0, -2.0]), atol=0.01, rtol=0)
    assert all(t.isfinite().all() for state in adam.state.values() for t in state.values())


def test_a_second_run_starts_from_the_same_peak_rate():
    bowl = Bowl()
    sgd, target = torch.optim.SGD(bowl.parameters(), 0.1), (torch.tensor([9.0, 0.0]), None, None)
    for _ in range(2):  # Clipped to norm 1, the steps are 0.1 (1 + 3/4 + 2/4 + 1/4).
        assert len(list(fit(bowl, lambda number: target, [sgd], None, Budget(4)))) == 4
    assert_close(bowl.point, torch.tensor([0.5, 0.0]))


def test_many_nan_batches_in_a_row_stop_the_run():
    with pytest.raises(InputError, match="20 batches in a row, up to iteration 50"):
        descend(range(30, 200))


def test_the_average_weights_update_i_as_a_power_of_i():
    bowl, values = Bowl(), torch.randn(30, 2)
    bowl.point.data += 1e6
    average = EMA(bowl, gamma=3)
    for value in values:
        bowl.point.data.copy_(value)
        average.update()
    assert_close(average.module.point, (torch.arange(31.0) / 30).pow(4).diff() @ values)


def test_a_time_budget_follows_the_clock(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 130.0)
    assert Budget(seconds=120, started=100).progress(10**6) == 0.25
    assert Budget(seconds=120, started=100, set_up=20).progress(1) == 0.1
    assert Budget(iterations=8, started=100).progress(2) == 0.25


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_orthogonalising_nears_the_polar_factor(shape):
    matrices = torch.randn(3, *shape) * torch.tensor([1e-6, 1, 1e6])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    assert_close(core, torch.eye(8).expand(3, 8, 8), atol=0.3, rtol=0)


def test_orthogonalising_lifts_weak_directions_and_no_value_far_above_1():
    left, _, right = torch.linalg.svd(torch.randn(16, 64), full_matrices=False)
    values = torch.linalg.svdvals(orthogonalise((left * torch.logspace(0, -1.3, 16) @ right)[None]))
    assert values.min() > 0.6 and values.max() < 1.2


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch 2.9")
@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_muon_is_pytorchs_but_for_its_orthogonalisation(shape, monkeypatch):
    def polar(matrices, *_):
        left, _, right = torch.linalg.svd(matrices, full_matrices=False)
        return left @ right

    monkeypatch.setattr("undiffuse.training.muon.orthogonalise", polar)
    monkeypatch.setattr("torch.optim._muon._zeropower_via_newtonschulz", polar)
    ours, theirs = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(shape))
    steppers = Muon([ours], 0.02, weight_decay=5), torch.optim.Muon([theirs], 0.02, weight_decay=5)
    for gradient in torch.randn(5, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for stepper in steppers:
            stepper.step()
    assert_close(ours, theirs)


def test_a_nan_batch_leaves_fused_optimisers_and_their_weights_untouched():
    network = MLP(2, 16)
    loss, steppers = (
        Denoising(Preconditioned(network), VE(), LogUniform((0.1, 9))),
        optimisers(network, None, torch.float32),
    )

    def batches(number):
        return (
            torch.full((4, 2), math.nan if number == 3 else 1.0),
            None,
            Draws([number], range(4), 4),
        )

    states = [
        copy.deepcopy([network.state_dict(), *(each.state_dict()["state"] for each in steppers)])
        for _ in fit(loss, batches, steppers, None, Budget(6))
    ]
    assert_close(states[3], states[2], rtol=0, atol=0)
    assert not states[4][0]["blocks.0.first.weight"].equal(states[3][0]["blocks.0.first.weight"])
