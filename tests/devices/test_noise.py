"""On a CUDA card, the noise of sampling and of training is drawn there."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

import undiffuse
from undiffuse.core import Draws, Level
from undiffuse.jobs.train import training
from undiffuse.oracles import Gaussian
from undiffuse.sampling import solve
from undiffuse.sampling.solvers import solver_by_name
from undiffuse.settings import Training

from .simulator import simulated

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"iterations": 1, "width": 16, "batch_size": 4}
VECTORS = np.random.default_rng(0).normal(size=(40, 2))
IMAGES = np.random.default_rng(0).integers(0, 256, (20, 4, 4), np.uint8)
TABLE = pd.DataFrame(VECTORS, columns=["x", "y"]).assign(kind=[*"ab"] * 20)


class HostWork(TorchFunctionMode):
    """This mode lists the draws on the CPU, and the blocking copies from there to the device."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        drawn = name in ("randn", "rand", "randn_like") and result.is_cpu
        moved = name in ("to", "tensor", "as_tensor") and result.is_cuda
        hosted = moved and not getattr(args[0], "is_cuda", False)
        if drawn or (hosted and not (kwargs or {}).get("non_blocking")):
            self.seen.append((name, tuple(result.shape)))
        return result


@pytest.mark.parametrize(
    ("data", "solver"),
    [(VECTORS, name) for name in ("dpm++2m-sde", "euler-maruyama", "churn", "langevin")]
    + [(IMAGES, "ancestral"), (TABLE, "dpm++2m-sde")],
)
def test_more_steps_take_no_more_draws_or_copies_from_the_cpu(data, solver, tmp_path):
    undiffuse.train(data, tmp_path, **QUICK)
    with simulated("t4"):
        model, seen = undiffuse.load(tmp_path), []
        for steps in (3, 3, 7):  # The first call copies constants.
            with HostWork() as work:
                model.sample(3, steps=steps, solver=solver, seed=0)
            seen.append(work.seen)
    assert seen[1] and seen[2] == seen[1]


@pytest.mark.parametrize("data", [VECTORS, IMAGES, TABLE])
def test_an_update_takes_no_draws_or_blocking_copies_from_the_cpu(data):
    with simulated("t4"):
        steps = iter(training(data, None, Training(**QUICK | {"iterations": 1000})))
        next(steps)
        with HostWork() as work:
            next(steps)
        steps.close()
    assert work.seen == []


def test_a_sample_depends_on_the_seed_and_its_number_alone(tmp_path):
    undiffuse.train(VECTORS, tmp_path, **QUICK)
    with simulated("t4"):
        model, asked = undiffuse.load(tmp_path), {"steps": 4, "solver": "ancestral"}
        whole = model.sample(7, seed=1, **asked)
        np.testing.assert_allclose(model.sample(5, seed=1, batch_size=2, **asked), whole[:5], 1e-4)


def test_items_keys_and_steps_get_different_noise_and_a_slice_gets_its_own():
    with simulated("t4") as machine:
        like, draws = torch.empty(6, 3, device=machine.device), Draws([0], range(4, 10), 8)
        noises = [each.step_noise(like) for each in (draws, draws, Draws([1], range(4, 10), 8))]
        assert noises[0].is_cuda and len(torch.cat(noises).unique()) == 54
        assert draws[1::2].step_noise(like[:3]).equal(noises[0][1::2])


def test_a_stochastic_solver_on_the_card_samples_a_gaussian():
    levels = [Level.unit(ratio) for ratio in (*np.geomspace(20, 0.02, 40).tolist(), 0.0)]
    with simulated("t4") as machine:
        oracle = Gaussian(torch.ones(1), torch.full((1, 1), 0.25)).to(machine.device)
        draws = Draws([0], range(5000), 1000)
        x = draws.normal(torch.empty(5000, 1, device=machine.device))
        x = solve(oracle, x, levels, solver_by_name("dpm++2m-sde"), None, draws)
        assert [float(x.mean()), float(x.std())] == pytest.approx([1, 0.5], abs=0.025)
