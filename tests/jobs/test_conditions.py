import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import norm

import undiffuse
from undiffuse import InputError

pytestmark = pytest.mark.filterwarnings("ignore:At `steps")
MATRIX, STD, SHIFT = np.array([[0.1, 0.0], [0.05, -1.0]]), 0.5, np.array([0.0, 2.0])
ASKED = np.array([110.0, 0.5])


@pytest.fixture(scope="module")
def gaussian_model():
    """Given c and a label of 0 or 1, the data is N(c MATRIX + label SHIFT, STD^2).

    The label is 1 where the second entry of c is above 1.2, and else in a quarter of the items.
    """
    rng = np.random.default_rng(0)
    conditions = rng.normal([100, 0], [10, 1], (20_000, 2))
    labels = (rng.random(20_000) < 0.25) | (conditions[:, 1] > 1.2)
    data = rng.normal(conditions @ MATRIX + np.outer(labels, SHIFT), STD)
    settings = {"iterations": 700, "width": 64, "batch_size": 256}
    model = undiffuse.train(data, labels=labels * 1, condition=conditions, **settings)
    return model, conditions, data, labels * 1


@pytest.mark.slow
def test_samples_and_likelihoods_are_the_known_conditionals(gaussian_model, tmp_path):
    gaussian_model[0].save(tmp_path)
    model, (_, conditions, data, labels) = undiffuse.load(tmp_path), gaussian_model
    for label in (0, 1):
        samples = model.sample(3000, condition=ASKED, label=label)
        assert samples.mean(0) == pytest.approx(ASKED @ MATRIX + label * SHIFT, abs=0.08)
        assert samples.std(0) == pytest.approx([STD, STD], abs=0.05)
    assert model.sample(3000).std(0) == pytest.approx(data.std(0), rel=0.08)
    items, given = data[labels == 0][:100], conditions[labels == 0][:100]
    exact = norm.logpdf(items, given @ MATRIX, STD).sum(1)
    scores = model.likelihood(items, condition=given, label=0)
    assert np.abs(scores.log_density - exact).mean() < 0.15


@pytest.mark.slow
def test_a_label_that_is_not_stated_goes_with_the_condition(gaussian_model):
    for second, share in ((0.0, 0.25), (2.0, 1.0)):
        condition = np.array([100.0, second])
        shifts = gaussian_model[0].sample(2000, condition=condition) - condition @ MATRIX
        assert shifts[:, 1].mean() / SHIFT[1] == pytest.approx(share, abs=0.2)


@pytest.mark.slow
def test_denoising_and_filling_use_each_items_condition(gaussian_model, rng):
    model, conditions, data, labels = gaussian_model
    clean, given = data[labels == 0][:300], conditions[labels == 0][:300]
    noisy, how = rng.normal(clean, STD), {"condition": given, "label": 0}
    job = model.denoising(noisy, noise_std=STD, **how)
    assert (job.result().mean - (noisy + given @ MATRIX) / 2).std() < 0.05
    assert job.error() == pytest.approx(STD / 2**0.5, rel=0.12)
    filled = model.fill(clean, mask=[1, 0], steps=30, **how)
    assert (filled - given @ MATRIX)[:, 0].std() == pytest.approx(STD, rel=0.15)
    restored = model.restore(clean[:, 1:], lambda x: x[:, 1:], steps=30, **how)
    assert (restored - given @ MATRIX)[:, 0].std() == pytest.approx(STD, rel=0.15)


@pytest.mark.slow
def test_a_report_says_how_closely_samples_follow_their_condition(gaussian_model):
    model, conditions, data, _ = gaussian_model
    report = undiffuse.evaluate(model, data, condition=conditions, n=300, steps=20)
    follow = report["condition"]
    assert follow["from_its_item"] == pytest.approx(follow["from_a_second_sample"], rel=0.15)
    assert follow["from_its_item"] < 0.75 * follow["from_another_item"]
    assert report["quality"]["detection_auc"]["samples"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_a_solver_is_calibrated_for_conditions_and_used_only_with_them(
    gaussian_model, rng, monkeypatch
):
    monkeypatch.setattr("undiffuse.jobs.calibrate.UPDATES", 20)
    model, conditions, *_ = gaussian_model
    fast = undiffuse.calibrate(model, 2, condition=conditions, batch_size=4096)
    how = {"noise": rng.normal(size=(200, 2)), "condition": conditions[:200]}
    exact = model.sample(steps=100, **how)
    ours, standard = ((each.sample(steps=2, **how) - exact).std() for each in (fast, model))
    assert ours < 0.7 * standard
    np.testing.assert_array_equal(fast.sample(5, steps=2), model.sample(5, steps=2))


@pytest.mark.slow
def test_guidance_and_distillation_follow_the_condition(gaussian_model, tmp_path):
    model, conditions, data, labels = gaussian_model
    guided = model.sample(2000, condition=ASKED, guidance=3)
    assert guided[:, 0].mean() > (ASKED @ MATRIX)[0] + 0.15 and guided[:, 0].std() < 0.8 * STD
    how = {"condition": conditions, "labels": labels, "batch_size": 128}
    for method, iterations in {"vsd": 300, "kd": 100, "consistency": 100}.items():
        student = undiffuse.distill(model, data, method=method, iterations=iterations, **how)
        samples = student.sample(2000, condition=ASKED, label=1)
        expected = [*ASKED @ MATRIX + SHIFT, STD, STD]
        assert [*samples.mean(0), *samples.std(0)] == pytest.approx(expected, abs=0.2)
    student.export(tmp_path / "x.onnx")
    inputs = {"noise": data[:4].astype("f4") % 1, "condition": conditions[:4].astype("f4")}
    session = onnxruntime.InferenceSession(tmp_path / "x.onnx")
    (theirs,) = session.run(None, inputs | {"label": np.ones(4, np.int64)})
    np.testing.assert_allclose(theirs, student.sample(label=1, **inputs), atol=1e-3)


@pytest.fixture(scope="module")
def crops():
    """Signals of two lengths, each twice its condition, plus noise of 0.1."""
    rng = np.random.default_rng(0)
    conditions = [rng.normal(size=length) for length in (30, 41) * 100]
    signals = [rng.normal(2 * condition, 0.1) for condition in conditions]
    settings = {"channel_axis": "none", "crop": 8, "iterations": 250, "width": 16}
    return undiffuse.train(signals, condition=conditions, **settings)


@pytest.mark.slow
def test_a_model_of_crops_takes_conditions_of_any_size(crops, rng):
    """The frames are long enough to be cut into several blocks."""
    given = rng.normal(size=(2, 203))
    clean, how = rng.normal(2 * given, 0.1), {"condition": given, "batch_size": 4}
    assert (crops.sample(condition=given) - 2 * given).std() < 0.25
    assert (crops.sample(condition=given[:, :8]) - 2 * given[:, :8]).std() < 0.25
    job = crops.denoising(rng.normal(clean, 1), noise_std=1, **how)
    assert (job.result().mean - clean).std() < 0.2
    assert np.isnan(job.error())  # SURE's own error, from 406 values, is five times the true one.
    assert (crops.fill(clean, np.arange(203) % 40 < 3, steps=6, **how) - clean).std() < 0.1
    assert (crops.denoise(rng.normal(clean, 1), noise_std=1) - clean).std() > 0.7
    with pytest.raises(InputError, match=r"size \(203,\), and its `condition` \(100,\)"):
        crops.denoise(clean, noise_std=1, condition=given[:, :100])


@pytest.mark.slow
def test_a_model_of_crops_is_distilled_and_evaluated_on_whole_frames(crops, rng):
    given = rng.normal(size=(4, 90))
    frames, how = rng.normal(2 * given, 0.1), {"iterations": 60, "batch_size": 32}
    student = undiffuse.distill(crops, frames, condition=given, method="consistency", **how)
    follow = undiffuse.evaluate(student, frames, condition=given, n=40)["condition"]
    assert follow["from_its_item"] < follow["from_another_item"] / 5


@pytest.mark.slow
def test_a_coarse_grid_is_aligned_with_its_item(rng):
    grids = rng.normal(size=(1500, 1, 6))
    fine = torch.nn.functional.interpolate(torch.tensor(grids), 12, mode="linear")[:, 0].numpy()
    settings = {"channel_axis": "none", "iterations": 250, "width": 16}
    model = undiffuse.train(rng.normal(2 * fine, 0.1), condition=grids, **settings)
    assert (model.sample(condition=grids[:50]) - 2 * fine[:50]).std() < 0.25


@pytest.mark.parametrize("periodic", [True, False])
def test_a_periodic_network_commutes_with_a_roll(periodic, rng):
    network = undiffuse.train(
        rng.normal(size=(9, 16, 16)), periodic=periodic, iterations=8, width=16, device="cpu"
    ).denoiser.network
    x, time = torch.randn(2, 1, 16, 16), torch.zeros(2)
    assert (
        torch.allclose(network(x.roll(4, -1), time), network(x, time).roll(4, -1), atol=1e-5)
        == periodic
    )


def test_mistakes_with_conditions_are_named(blobs, rng):
    conditions, data = rng.normal(size=(2, 60, 2))
    model = undiffuse.train(data, condition=conditions, iterations=1, width=8)
    for words, mistake in {
        "has 5 items, and the data 9": lambda: undiffuse.train(data[:9], condition=conditions[:5]),
        r"shape \(2,\)": lambda: model.sample(condition=np.ones((4, 3))),
        "one for each of the 9": lambda: model.likelihood(data[:9], condition=conditions[:5]),
        "trained without `condition`": lambda: undiffuse.load(blobs).sample(2, condition=ASKED),
        "give those that the student is for": lambda: undiffuse.distill(model),
    }.items():
        with pytest.raises(InputError, match=words):
            mistake()


@pytest.mark.slow
def test_a_condition_that_settles_the_item_is_not_taken_for_copying(rng):
    conditions = rng.normal(size=(400, 3))
    data = rng.normal(conditions, 0.02)
    model = undiffuse.train(data, condition=conditions, iterations=300, width=32, batch_size=128)
    assert (model.sample(50, condition="0.5,0,-1") - [0.5, 0, -1]).std() < 0.1
    assert undiffuse.evaluate(model, data, condition=conditions, steps=10)["copied_fraction"] < 0.1
