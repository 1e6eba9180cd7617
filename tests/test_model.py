import numpy as np
import pytest
import torch

import undiffuse


@pytest.fixture
def model(blobs):
    return undiffuse.load(blobs)


def test_classes_come_at_their_rate_or_as_asked(model):
    assert (model.sample(4000)[:, 0] > 150).mean() == pytest.approx(0.75, abs=0.03)
    left = model.sample(2000, label="left")
    np.testing.assert_allclose(left.mean(0), [100, -3], rtol=0.02)
    np.testing.assert_allclose(left.std(0), [10, 0.5], rtol=0.15)


def test_one_seed_gives_the_same_samples_at_any_batch_size(model):
    whole = model.sample(64, seed=5, batch_size=64)
    for size in (1, 7):
        np.testing.assert_allclose(model.sample(20, seed=5, batch_size=size), whole[:20], rtol=1e-4)
    assert not np.allclose(model.sample(64, seed=6), whole)


def test_given_noise_decides_a_deterministic_sample(model, rng):
    noise, how = rng.normal(size=(500, 2)), {"solver": "ddim", "label": "left"}
    samples = model.sample(noise=noise, **how)
    np.testing.assert_array_equal(samples, model.sample(noise=noise, seed=9, **how))
    assert np.corrcoef(noise[:, 1], samples[:, 1])[0, 1] > 0.98


def test_decoding_returns_what_was_encoded(model):
    items = model.sample(200)
    noise = model.encode(items)
    np.testing.assert_allclose(noise.std(0), 1, atol=0.15)
    assert np.abs((model.decode(noise) - items) / items.std(0)).mean() < 0.005
    path = model.interpolate([100, -3], [200, -2.5], 9)
    np.testing.assert_allclose(path[[0, -1]], [[100, -3], [200, -2.5]], rtol=0.005)
    assert (np.diff(path[:, 0]) > 0).all()


def test_guidance_pushes_away_from_the_other_class_within_its_interval(model):
    def left(**how):
        return model.sample(500, label="left", solver="deis", **how)[:, 0].mean()

    assert left(guidance=3) < left() - 2
    assert left(guidance=3, guidance_interval=(1e3, 1e4)) == left()
    assert left(guidance=3, guide=model) == pytest.approx(left(), rel=1e-4)


@pytest.mark.filterwarnings("ignore:At `steps")
def test_no_call_changes_what_a_later_one_gives(model, rng):
    items, state = rng.normal([200, -3], [10, 0.5], (4, 2)), torch.get_rng_state()
    expected, samples = model.likelihood(items, steps=4), model.sample(5, precision="bfloat16")
    scores, stream = model.scores(items, steps=4), model.stream(5, precision="bfloat16")
    np.testing.assert_array_equal(next(scores).log_density, expected.log_density)
    model.info()["training"]["settings"].clear()
    undiffuse.distill(model, iterations=1, batch_size=4, learning_rate=1, precision="float32")
    np.testing.assert_array_equal(next(stream), samples)
    assert model.info()["training"]["settings"] and torch.get_rng_state().equal(state)


def test_the_repr_says_what_the_model_is(model):
    assert repr(model) == (
        "<undiffuse.Model: float64 items of shape (2,); 2 classes; mlp of "
        f"{model.parameters:,} parameters on cpu; 400 iterations; samples in 50 steps>"
    )
