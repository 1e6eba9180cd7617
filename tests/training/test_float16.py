"""Training in float16, with a loss scale."""

import copy
import math

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import undiffuse
from undiffuse import InputError
from undiffuse.core import Draws, Preconditioned
from undiffuse.jobs import run
from undiffuse.jobs.train import training
from undiffuse.nets import MLP
from undiffuse.objectives import Denoising
from undiffuse.settings import Training
from undiffuse.training import EMA, Budget, LossScale, fit, scaling
from undiffuse.training.muon import optimisers, orthogonalise


class Slope(nn.Module):
    """The loss `steepness weight`, whose gradient passes through float16."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, steepness, progress):
        return self.weight.half().float() * steepness


def slide(steepness, iterations, scale):
    slope = Slope()
    sgd, batch = torch.optim.SGD(slope.parameters(), 1.0), (torch.tensor([steepness]),)
    steps = list(fit(slope, lambda _: batch, [sgd], None, Budget(iterations), scale=scale))
    return slope.weight.item(), steps[-1]


def test_a_gradient_too_small_for_float16_survives_at_its_true_size():
    assert slide(2**-28, 1, None)[0] == 0
    assert slide(2**-28, 1, LossScale())[0] == -(2**-28)


def test_overflows_in_a_row_lower_the_scale_and_are_no_divergence():
    scale = LossScale()
    weight, step = slide(2.0**21, 30, scale)  # 22 halvings bring it below float16's 65,504.
    assert scale.factor == 2**-6 and step.skipped == 0
    assert weight == pytest.approx(-sum(range(1, 9)) / 30)


@pytest.mark.parametrize(("steepness", "end"), [(math.nan, 20), (2.0**40, 44)])
def test_a_run_that_no_scale_would_mend_still_stops(steepness, end):
    with pytest.raises(InputError, match=f"in a row, up to iteration {end}:"):
        slide(steepness, 100, LossScale())


def test_the_scale_moves_as_pytorchs_does(monkeypatch, rng):
    monkeypatch.setattr(scaling, "PATIENCE", 3)
    ours, theirs = LossScale(), torch.amp.GradScaler("cpu", growth_interval=3)
    weight = nn.Parameter(torch.ones(()))
    sgd = torch.optim.SGD([weight], 0.0)
    for norm in torch.tensor(rng.choice([1, 1, 1, math.inf], 40)).float():
        sgd.zero_grad()
        theirs.scale(weight * norm).backward()
        theirs.step(sgd)
        theirs.update()
        ours.adapt(torch.ones(()), norm)
        assert ours.factor == theirs.get_scale()


def test_weak_and_equal_rows_do_not_overflow_muon_in_float16():
    matrix = torch.cat([torch.randn(1, 576), 1.5e-4 * torch.randn(1, 576).expand(127, -1)])
    assert torch.linalg.matrix_norm(orthogonalise(matrix[None], torch.float16), 2) < 1.3


@pytest.mark.parametrize("size", [0, 1e-9, 1e6])
def test_muon_orthogonalises_gradients_of_any_size_in_float16(size):
    matrices = size * torch.randn(2, 8, 30)
    assert_close(orthogonalise(matrices, torch.float16), orthogonalise(matrices), atol=0.01, rtol=0)


def test_an_overflow_leaves_the_weights_and_the_optimisers_untouched():
    head = Preconditioned(MLP(2, 16)).at_precision(torch.float16)
    steppers, average, scale = optimisers(head, None, torch.float16), EMA(head), LossScale()
    clean, states = torch.randn(4, 2), []

    def batches(number):
        scale.factor.fill_(scaling.HIGHEST if number == 3 else 1)
        return clean, None, Draws([number], range(4), 4)

    for step in fit(Denoising(head), batches, steppers, average, Budget(5), scale=scale):
        moments = (each.state_dict()["state"] for each in steppers)
        states.append(copy.deepcopy([head.state_dict(), *moments]))
        assert step.skipped == 0 and all(w.isfinite().all() for w in average.parameters())
    assert_close(states[3], states[2], rtol=0, atol=0)
    assert not any(states[4][0][k].equal(states[3][0][k]) for k in states[3][0] if "weight" in k)


SMALL = {"width": 16, "batch_size": 4, "device": "cpu"}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Resuming")
@pytest.mark.parametrize("saved", ["float16", "float32"])
def test_a_run_resumes_with_its_scale_or_with_a_new_one(saved, tmp_path, rng, monkeypatch):
    def auto(name):
        chosen = getattr(torch, name)
        monkeypatch.setattr("undiffuse.jobs.train.pick_training_precision", lambda *_: chosen)

    monkeypatch.setattr(run, "MEASUREMENTS", 1)
    monkeypatch.setattr("undiffuse.jobs.journal.Journal.preview", lambda *arguments: None)
    data, settings = rng.normal(size=(20, 2)), SMALL | {"iterations": 8, "checkpoint_seconds": 1e-9}
    auto(saved)
    steps = iter(training(data, tmp_path, Training(**settings)))
    assert [next(steps).iteration for _ in range(4)] == [1, 2, 3, 4]
    steps.close()
    stored = load_file(tmp_path / "state.safetensors").get("scale/factor")
    auto("float16")
    resumed = training(data, tmp_path, Training(**settings, resume=True))
    if saved == "float16":
        assert resumed.state.scale.factor == stored < scaling.FIRST
        assert resumed.complete().denoiser.digest() == undiffuse.train(data, **settings).digest()
    else:
        assert stored is None and resumed.state.scale.factor == scaling.FIRST
        assert resumed.complete().config.training["iterations"] == 8


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_float16_moves_the_weights_as_float32_does(device):
    clean, start, moved = torch.randn(64, 2).sign().to(device), Preconditioned(MLP(2, 16)), []

    def batches(number):
        return clean, None, Draws([number], range(64), 64)

    for precision in torch.float16, torch.float32:
        head, scale = copy.deepcopy(start).to(device).at_precision(precision), LossScale()
        scale.factor.fill_(2**10)  # No batch is lost to an overflow.
        steppers = optimisers(head, None, precision)
        list(fit(Denoising(head), batches, steppers, None, Budget(10), scale=scale))
        after, before = (nn.utils.parameters_to_vector(h.parameters()) for h in (head, start))
        moved.append(after.cpu() - before)
    assert 0 < (moved[0] - moved[1]).norm() < 0.1 * moved[1].norm()
