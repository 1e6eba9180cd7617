from dataclasses import replace

import numpy as np
import pytest
from onnxruntime import InferenceSession

import undiffuse

TAILS = [0.99, 0.999]
# The network learns nothing, so its samples stay Gaussian in what it was to learn.
STUCK = {"iterations": 1, "batch_size": 64, "learning_rate": 1e-12, "width": 8}


@pytest.fixture(autouse=True)
def long_run(monkeypatch):
    """One update affords as many samples as a long run."""
    monkeypatch.setattr("undiffuse.kinds.array.physical.tails.SAMPLED_CALLS", 10**9)


def showers(rng, shape):
    """Dry for 60%, with a tail that no curve makes Gaussian."""
    z = rng.normal(size=shape)
    return np.where(z > 0.25, np.expm1(5 * np.tanh((z - 0.25) / 2)), 0)


def unmapped(model, samples):
    plain = [replace(each, knots=()) for each in model.codec.transforms]
    return replace(model.codec, transforms=plain).decode(model.codec.encode(samples))


@pytest.mark.slow
def test_samples_have_the_tails_of_each_channel_and_keep_their_zeros(rng, tmp_path):
    data = np.stack([showers(rng, 60_000), rng.standard_t(2.5, 60_000)], 1)
    undiffuse.train(data, tmp_path / "model", holdout=0, transform="asinh", **STUCK)
    model = undiffuse.load(tmp_path / "model")
    samples = model.sample(100_000)
    real, plain = np.quantile(data, TAILS, axis=0), unmapped(model, samples)
    assert np.quantile(samples, TAILS, axis=0) == pytest.approx(real, rel=0.15)
    assert np.quantile(samples[:, 1], 0.01) == pytest.approx(np.quantile(data[:, 1], 0.01), rel=0.1)
    assert np.quantile(plain[:, 0], 0.999) < 0.6 * real[1, 0]
    np.testing.assert_array_equal(samples == 0, plain == 0)
    assert samples[:, 0].min() == 0

    further = undiffuse.train(data, init=tmp_path / "model", iterations=1, learning_rate=1e-12)
    assert np.quantile(further.sample(100_000), TAILS, axis=0) == pytest.approx(real, rel=0.15)


def test_a_model_with_a_condition_keeps_its_transform(rng):
    given = rng.normal(size=(5000, 1))
    model = undiffuse.train(np.exp(2 * given), condition=given, **STUCK)
    (transform,) = model.codec.transforms
    assert transform.curve == "log" and not transform.knots


@pytest.mark.slow
def test_an_exported_student_has_the_mapping_too(rng, tmp_path):
    model = undiffuse.train(showers(rng, (30_000, 1)), transform="log", **STUCK)
    student = undiffuse.distill(model, iterations=1, batch_size=8)
    assert student.codec.transforms[0].knots
    student.export(tmp_path / "student.onnx")
    noise = rng.normal(size=(500, 1)).astype(np.float32)
    (exported,) = InferenceSession(tmp_path / "student.onnx").run(None, {"noise": noise})
    np.testing.assert_allclose(exported, student.sample(noise=noise), rtol=1e-3, atol=1e-4)
