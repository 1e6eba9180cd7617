"""A model that cannot work says so, and no default network is too narrow to work."""

import warnings

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse.backbones import BACKBONES, Demand, built_in
from undiffuse.jobs.train import training
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.kinds.table.onehot.backbone import BACKBONE as ROWS
from undiffuse.parts.batches.rows import split
from undiffuse.parts.layout import Layout
from undiffuse.settings import Training


def curves(rng, count, size):
    cycles, phase = rng.uniform(1, 4, (count, 1)), rng.random((count, 1))
    return np.sin(2 * np.pi * (cycles * np.linspace(0, 1, size) + phase)).astype(np.float32)


def roughness(items):
    return np.abs(np.diff(items)).mean()


def test_too_few_updates_are_told_by_train_and_by_info(command, rng):
    np.save("x.npy", rng.normal(size=(200, 3)))
    status, _, told = command("train x.npy -o model --minutes 0.0001")
    assert status == 0 and "untrained" in told and "--minutes" in told
    assert "warning: The model is untrained" in command("info model")[1]
    with pytest.warns(UserWarning, match="untrained"):
        model = undiffuse.train("x.npy", iterations=2)
    assert not undiffuse.train("x.npy", init=model, iterations=2).info()["warnings"]


def test_a_loss_worse_than_the_gaussians_is_told(rng):
    with pytest.warns(UserWarning, match="worse than a Gaussian"):
        model = undiffuse.train(curves(rng, 500, 60), iterations=100, width=8, batch_size=32)
    assert "worse than a Gaussian" in model.info()["warnings"][0]


@pytest.mark.slow
def test_a_good_model_of_gaussian_data_is_not_doubted(rng):
    points = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 2000)
    with warnings.catch_warnings(action="error"):
        model = undiffuse.train(points, iterations=200, width=32, batch_size=128)
    assert model.info()["training"]["loss_over_gaussian"] == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "objective"), [(1000, "edm"), (400, "flow")])
def test_long_smooth_vectors_give_smooth_samples(rng, tmp_path, size, objective):
    data = curves(rng, 1000, size)
    undiffuse.train(data, tmp_path / "m", iterations=2, batch_size=16, objective=objective)
    model = undiffuse.load(tmp_path / "m")
    tuned = undiffuse.train(data, init=model, iterations=1, batch_size=16)
    for samples in (model.sample(100, steps=20), tuned.sample(100, steps=20)):
        assert roughness(samples) == pytest.approx(roughness(data), rel=0.25)
        assert samples.std() == pytest.approx(data.std(), rel=0.15)


def test_a_filter_is_fitted_anew_to_the_data_of_a_fine_tune(rng):
    slow = curves(rng, 400, 200)
    fast = np.sin(40 * np.linspace(0, 1, 200) + rng.uniform(0, 7, (400, 1))).astype(np.float32)
    tuned = undiffuse.train(fast, init=undiffuse.train(slow, iterations=1, width=16), iterations=1)
    assert roughness(tuned.sample(200)) == pytest.approx(roughness(fast), rel=0.2)


def test_a_resumed_run_keeps_its_head_whatever_the_default_is_now(rng, tmp_path, monkeypatch):
    data, settings = (
        curves(rng, 50, 200),
        {"iterations": 4, "width": 16, "checkpoint_seconds": 1e-9},
    )
    with monkeypatch.context() as patch:
        patch.setattr(built_in, "WIDEST_PASSED", 10**6)
        steps = iter(training(data, tmp_path, Training(**settings)))
        next(steps)
        steps.close()
    with pytest.warns(UserWarning, match="Resuming"):
        assert undiffuse.train(data, tmp_path, resume=True, **settings).info()["head"] == "edm"


def test_more_samples_than_memory_holds_are_refused_at_once(blobs):
    with pytest.raises(undiffuse.InputError, match="limit is 8,589,934,592"):
        undiffuse.load(blobs).sample(10**10)


def test_a_student_of_long_vectors_starts_smooth(rng):
    data = curves(rng, 500, 150)
    teacher = undiffuse.train(data, iterations=2, width=16)
    student = undiffuse.distill(teacher, data, iterations=2, batch_size=16)
    assert roughness(student.sample(100)) < 1.5 * roughness(data)


def test_a_transformer_of_large_patches_gives_smooth_samples(rng):
    data = curves(rng, 40, 128)[:, :, None] * curves(rng, 40, 128)[:, None]
    model = undiffuse.train(data, network="transformer", iterations=2, batch_size=4)
    assert roughness(model.sample(4, steps=8)) < 1.5 * roughness(data)


@pytest.mark.parametrize(
    ("backbone", "layout", "passed"),
    [
        (BACKBONES.find("mlp"), Layout(2000, ()), 2000),
        (BACKBONES.find("transformer"), Layout(3, (256, 256)), 3 * 32**2),
        (BACKBONES.find("transformer-large"), Layout(3, (512, 512)), 3 * 32**2),
        (BACKBONES.find("unet"), Layout(200, (16, 16)), 800),
        (BACKBONES.find("unet-large"), Layout(3, (512, 512)), 3 * 8**2),
        (ROWS, RowLayout(700, ()), 700),
    ],
)
def test_under_another_head_the_network_is_as_wide_as_its_input(backbone, layout, passed):
    design = backbone.design(Demand(layout, items=100, values=10**4, multiplications=1))
    assert (design.get("width") or design["widths"][0]) >= passed


@pytest.mark.parametrize(
    "line",
    [
        "sample {model} -o x.npy --steps 100000000000",
        "sample {model} -o x.npy -n 100000000000",
        "train moons -o model --width 1000000",
        "train digits -o model --width 16384",
        "train digits -o model --size 1000000",
        "train digits -o model --batch-size 1000000000",
        "train digits -o model --noise-std 1e300",
    ],
)
def test_a_number_past_its_limit_is_refused_with_that_limit(command, blobs, line, tmp_path):
    status, _, told = command(line.format(model=blobs))
    assert status == 2 and ("limit" in told or " to " in told) and told.count("\n") == 1
    assert not [*tmp_path.rglob("*.*")]


def test_held_out_arrays_teach_no_range_class_or_condition(rng):
    data, given = rng.normal(size=(2, 200, 2))
    labels = np.array(["a", "z"] * 100, "U6")
    row = split(200, None, 0)[1][0]
    plain = undiffuse.train(data, labels=labels, condition=given, iterations=1)
    data[row], given[row], labels[row] = 1000, 1000, "secret"
    with pytest.warns(UserWarning, match="only among the held-out"):
        model = undiffuse.train(data, labels=labels, condition=given, iterations=1)
    assert vars(model.codec) | {"widening": 1} == vars(plain.codec) | {"widening": 1}
    for part in ("condition", "classes"):
        assert getattr(model.config, part) == getattr(plain.config, part)
    assert torch.equal(model.denoiser.prior.variance, plain.denoiser.prior.variance)
    student = undiffuse.distill(model, data, labels=labels, condition=given, iterations=1)
    assert student.info()["classes"] == ["a", "z"]
