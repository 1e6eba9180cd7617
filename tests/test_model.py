import numpy as np
import pytest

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
