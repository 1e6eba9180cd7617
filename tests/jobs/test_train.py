import json

import numpy as np
import pytest
import torch
from torch import nn

import undiffuse
from undiffuse import InputError
from undiffuse.core import Level
from undiffuse.jobs.train import training
from undiffuse.settings import Training

QUICK = {"iterations": 3, "batch_size": 4, "learning_rate": 1e-4}


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 64), nn.SiLU(), nn.Dropout(0.01), nn.Linear(64, 2))

    def forward(self, x, time):
        return self.layers(torch.cat([x, time[:, None]], 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"objective": "ddpm"},
        {"objective": "score"},
        {"objective": "flow"},
        {"head": "v", "schedule": np.linspace(0.001, 0.2, 50), "levels": "log-uniform"},
    ],
    ids=["edm", "ddpm", "score", "flow", "mixed"],
)
def test_each_objective_learns_the_exact_denoiser(mixture, settings):
    data = mixture.sample(20_000)
    model = undiffuse.train(
        data, iterations=500, batch_size=256, width=32, device="cpu", **settings
    )
    scale, offset = model.codec.scale[0], torch.tensor(model.codec.offset)
    for sigma in (0.4, 1.0, 2.5):
        x = data[:2000] + sigma * torch.randn(2000, 2)
        learned = model.denoiser(model.codec.encode(x.numpy()), Level.of(1.0, sigma / scale)).clean
        exact = mixture(x, Level.of(1.0, sigma)).clean
        excess = (learned * scale + offset - exact).square().mean()
        assert excess < 0.06 * (exact - data[:2000]).square().mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((5, 11, 18), {}),
        ((101,), {}),
        ((101,), {"channel_axis": "none"}),
        ((7, 7, 7), {}),
        ((5, 5, 5), {"channel_axis": "none"}),
        ((), {}),
    ],
)
def test_odd_shapes_come_back_in_their_units(tmp_path, rng, shape, settings):
    data = rng.normal(-700, 20, (300, *shape)).astype(np.float32)
    samples = undiffuse.train(data, tmp_path, **QUICK, **settings).sample(40, steps=30)
    assert (samples.shape, samples.dtype) == ((40, *shape), np.float32)
    assert (samples.mean(), samples.std()) == pytest.approx((-700, 20), abs=7)


def test_three_sixteen_bit_items_train_at_batch_size_64():
    ramp = np.linspace(0, 4095, 3 * 64).astype(np.uint16).reshape(3, 8, 8)
    samples = undiffuse.train(ramp, iterations=20, batch_size=64).sample(50)
    assert samples.dtype == np.uint16
    assert samples.min() < 1000 and 3000 < samples.max() <= 4095


def test_a_constant_channel_comes_back_constant(rng):
    data = rng.normal(size=(20, 3, 6, 6))
    data[:, 1] = 0.1
    samples = undiffuse.train(data, **QUICK).sample(4)
    assert (samples[:, 1] == 0.1).all() and samples[:, 0].std() > 0.5


def test_unequal_images_need_size_or_crop(rng):
    images = [rng.integers(0, 256, (n, 30, 3), np.uint8) for n in (20, 25)]
    with pytest.raises(InputError, match=r"item 1 .*`size`.*`crop`"):
        undiffuse.train(images, **QUICK)
    assert undiffuse.train(images, size=8, **QUICK).sample(1).shape == (1, 8, 8, 3)
    assert undiffuse.train(images, crop=12, **QUICK).sample(1).shape == (1, 12, 12, 3)
    with pytest.raises(InputError, match="`crop=21` does not fit in item 0"):
        undiffuse.train(images, crop=21, **QUICK)


@pytest.mark.slow
def test_a_seed_fixes_the_run_whatever_else_happens(tmp_path, rng):
    data = rng.normal(size=(40, 10, 10))

    def weights(seed, output=None):
        torch.rand(1)
        model = undiffuse.train(data, output, iterations=14, batch_size=4, crop=8, seed=seed)
        return torch.cat([weight.flatten() for weight in model.denoiser.parameters()])

    assert weights(1).equal(weights(1, tmp_path))
    assert not weights(1).equal(weights(2))


@pytest.mark.slow
def test_after_300_iterations_the_average_is_no_worse_than_the_raw_weights(mixture):
    run = training(mixture.sample(5000), None, Training(iterations=300, batch_size=64, width=32))
    assert len(list(run)) == 300
    averaged = run.measure()["validation_loss"]
    run.state.model.denoiser.load_state_dict(run.task.denoiser.state_dict())
    assert averaged < 1.003 * (raw := run.measure()["validation_loss"])
    assert run.finish().config.training["validation_loss"] <= raw


@pytest.mark.slow
@pytest.mark.usefixtures("full_validation")
def test_overfitting_is_reported_and_the_best_weights_kept(tmp_path, rng):
    data, settings = rng.normal(size=(32, 12)), {"iterations": 300, "batch_size": 64, "width": 64}
    with pytest.warns(UserWarning, match="Overfitting"):
        model = undiffuse.train(data, tmp_path, holdout=0.5, **settings)
    log = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    best = min(row["validation_loss"] for row in log)
    run = training(data, None, Training(holdout=0.5, **settings))
    run.state.model.denoiser.load_state_dict(model.denoiser.state_dict())
    assert run.measure()["validation_loss"] == pytest.approx(best)
    assert best < 0.9 * log[-1]["validation_loss"]
    assert len(list((tmp_path / "previews").iterdir())) == 4


def test_without_a_holdout_the_last_weights_are_kept(rng):
    report = undiffuse.train(rng.normal(size=(32, 3)), holdout=0, **QUICK).config.training
    assert (report["items"], report["validation_loss"], report["kept_iteration"]) == (32, None, 3)


@pytest.mark.usefixtures("full_validation")
def test_minutes_end_the_run_on_time(rng, monkeypatch):
    """On a clock that only the network moves: 10 ms a call."""
    network, calls = Own(), []
    network.register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setattr("time.monotonic", lambda: 1 + len(calls) / 100)
    undiffuse.train(rng.normal(size=(200, 2)), network=network, minutes=0.1, batch_size=8)
    assert 570 <= len(calls) <= 600


@pytest.mark.slow
def test_any_module_can_be_the_network(tmp_path, gaussian, covariance):
    model = undiffuse.train(gaussian.sample(5000), tmp_path, network=Own(), iterations=1000)
    np.testing.assert_allclose(np.cov(model.sample(4000, steps=40).T), covariance, atol=0.15)
    with pytest.raises(InputError, match="network="):
        undiffuse.load(tmp_path)
    np.testing.assert_array_equal(
        undiffuse.load(tmp_path, network=Own()).sample(5), model.sample(5)
    )


def test_data_that_is_kept_on_the_device_gives_the_same_weights(rng, monkeypatch):
    data = rng.normal(size=(40, 5, 5))
    streamed = undiffuse.train(data, **QUICK).digest()
    monkeypatch.setattr(
        "undiffuse.kinds.grids.training_set.GridSet.fits_on_device", lambda self: True
    )
    assert undiffuse.train(data, **QUICK).digest() == streamed


@pytest.mark.slow
def test_a_transformer_learns_that_rows_repeat(rng):
    data = rng.normal(size=(2000, 1, 5)).repeat(3, 1)
    samples = undiffuse.train(data, network="transformer", width=32, iterations=200).sample(100)
    assert samples.std(1).mean() < 0.15 and samples.std() == pytest.approx(1, abs=0.15)
