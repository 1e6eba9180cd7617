"""On a CUDA device every other test trains and samples there too. These compare it with the CPU."""

import numpy as np
import pytest
import torch
from scipy.special import ndtri

import undiffuse
from undiffuse.core import Draws, counters
from undiffuse.jobs.train import training
from undiffuse.settings import Training

pytestmark = pytest.mark.gpu
JOBS = {
    "sample": lambda model, x: model.sample(4),
    "ode": lambda model, x: model.likelihood(x, method="ode").bits_per_dim,
    "elbo": lambda model, x: model.likelihood(x, method="elbo").bits_per_dim,
    "denoise": lambda model, x: model.denoise(x, noise_std=0.2),
    "fill": lambda model, x: model.fill(x, np.eye(8)),
    "encode": lambda model, x: model.encode(x),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("gpu"), np.random.default_rng(0)
    data = rng.normal(size=(2000, 1, 8)) + 0.3 * rng.normal(size=(2000, 8, 8))
    undiffuse.train(data, folder, iterations=100, device="cuda")
    return folder, data[:4]


@pytest.mark.parametrize("job", JOBS)
def test_the_gpu_agrees_with_the_cpu(trained, job, monkeypatch):
    monkeypatch.setattr("undiffuse.core.draws.HASHING", ("cuda", "cpu"))  # The same noise.
    folder, items = trained
    results = [JOBS[job](undiffuse.load(folder, device=name), items) for name in ("cuda", "cpu")]
    np.testing.assert_allclose(*results, atol=0.05)


def test_a_solvers_noise_is_that_of_numpy_and_does_not_wait_for_the_device():
    draws, like = Draws([3], range(5, 9), 1), torch.empty(4, 1000, device="cuda")
    draws.step_noise(like)
    torch.cuda.set_sync_debug_mode("error")
    try:
        noise = draws.step_noise(like)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = counters.uniforms(counters.streams_of([3], np.arange(5, 9)), 1000, 1000)
    np.testing.assert_allclose(noise.cpu(), ndtri(expected), atol=1e-6)


def test_noisy_data_trains_on_the_gpu(rng):
    clean = rng.normal(size=(2000, 1, 8)).repeat(8, 1)
    noisy = rng.normal(clean, 0.5)
    model = undiffuse.train(noisy, clean=clean[:50], noise_std=0.5, iterations=200, device="cuda")
    assert (model.denoise(noisy) - clean).std() < 0.3


@pytest.mark.parametrize("network", ["unet", "transformer"])
def test_a_training_step_does_not_wait_for_the_device(network, rng):
    data, labels = rng.normal(size=(500, 8, 8)), np.arange(500) % 2
    run = training(data, None, Training(iterations=1000, labels=labels, network=network))
    steps = iter(run)
    for _ in range(9):  # The CUDA graph is captured and checked in these.
        next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert [next(steps).iteration for _ in range(10)][-1] == 19
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_compiled_training_reaches_the_same_loss(rng):
    data = rng.normal(size=(2000, 1, 8)).repeat(8, 1)
    plain, compiled = (undiffuse.train(data, iterations=200, compile=c) for c in (False, True))
    losses = [model.config.training["validation_loss"] for model in (plain, compiled)]
    assert losses[1] == pytest.approx(losses[0], rel=0.1)


@pytest.mark.parametrize("method", ["vsd", "meanflow"])
def test_distilling_on_the_gpu_beats_one_step_of_the_teacher(trained, method):
    report = undiffuse.distill(trained[0], method=method, iterations=300).config.training
    assert report["comparison"][0]["student"] < report["comparison"][0]["teacher"]
