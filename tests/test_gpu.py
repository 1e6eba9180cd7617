"""On a CUDA device every other test trains and samples there too. These compare it with the CPU."""

import numpy as np
import pytest

import undiffuse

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
def test_the_gpu_agrees_with_the_cpu(trained, job):
    folder, items = trained
    results = [JOBS[job](undiffuse.load(folder, device=name), items) for name in ("cuda", "cpu")]
    np.testing.assert_allclose(*results, atol=0.05)


def test_noisy_data_trains_on_the_gpu(rng):
    clean = rng.normal(size=(2000, 1, 8)).repeat(8, 1)
    noisy = rng.normal(clean, 0.5)
    model = undiffuse.train(noisy, clean=clean[:50], noise_std=0.5, iterations=200, device="cuda")
    assert (model.denoise(noisy) - clean).std() < 0.3
