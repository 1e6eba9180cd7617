import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import undiffuse
from undiffuse import InputError
from undiffuse.backbones import BACKBONES, Demand
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Condition, Spectrum
from undiffuse.jobs.distill import distillation
from undiffuse.jobs.train import training
from undiffuse.kinds.photo import features
from undiffuse.kinds.photo.reading import affordable_side
from undiffuse.kinds.photo.recipe import RECIPE
from undiffuse.kinds.photo.representations import SIZE, Prior, project
from undiffuse.parts.layout import Layout
from undiffuse.settings import Distilling, Training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL = {"size": 16, "width": 16, "batch_size": 8, "perceptual": True}


@pytest.fixture(scope="module")
def model(album):
    return undiffuse.train(album, iterations=10, **SMALL)


@pytest.fixture(scope="module")
def converged(album):
    return undiffuse.train(album, iterations=250, **SMALL)


def redness(samples):
    return (samples[..., 0].astype(float) - samples[..., 2]).mean((1, 2))


def test_mixed_sizes_train_with_no_flag_and_the_size_is_told(album, command):
    shutil.copytree(album, "photos")
    Path("photos/red/broken.jpg").write_bytes(b"\xff\xd8 no more")
    status, _, errors = command("train photos -o model --iterations 2 --width 16")
    assert status == 0 and "at 56 x 56 pixels" in errors and "broken.jpg" in errors
    model = undiffuse.load("model")
    assert model.sample(1, steps=2).shape == (1, 56, 56, 3)
    assert (model.config.head, model.config.network["transform"]) == ("direct", 4)


def test_photographs_of_one_size_keep_it(tmp_path, rng):
    for number in range(4):
        Image.fromarray(rng.integers(0, 256, (52, 70, 3), np.uint8)).save(
            tmp_path / f"{number}.png"
        )
    model = undiffuse.train(tmp_path, iterations=1, width=16, batch_size=2)
    assert (model.config.kind, model.sample(1, steps=2).shape) == ("photo", (1, 52, 70, 3))


def test_the_size_grows_with_the_work_and_the_levels_with_the_size():
    def side(minutes):
        return affordable_side(Allowance(Training(minutes=minutes), torch.device("mps"), None))

    assert [side(minutes) for minutes in (0.1, 1, 10, 600)] == [64, 64, 128, 256]
    small, large = (RECIPE.level_distribution((1e-9, 1e9), Spectrum((3, n, n))) for n in (64, 256))
    torch.testing.assert_close(large(torch.tensor(0.3)), 4 * small(torch.tensor(0.3)))


@pytest.mark.parametrize("name", ["unet", "unet-patches", "unet-fine", "transformer", "unet-large"])
@pytest.mark.parametrize("side", [64, 256])
def test_no_preset_is_narrower_than_the_noise_that_it_must_carry(name, side):
    design = BACKBONES[name].design(Demand(Layout(3, (side, side)), 1000, 10**7, 1e6))
    assert design.get("width", design.get("widths", [0])[0]) >= 3 * design["patch"] ** 2


@pytest.mark.slow
def test_samples_follow_their_label_and_are_guided_by_default(converged, tmp_path):
    assert redness(converged.sample(8, label="red")).mean() > 25
    assert redness(converged.sample(8, label="blue")).mean() < -25
    weight, usual = converged.info()["sampler"]["guidance"], converged.sample(3)
    assert weight > 1 and (usual == converged.sample(3, guidance=weight)).all()
    assert (usual != converged.sample(3, guidance=1)).any()
    converged.save(tmp_path)
    assert (undiffuse.load(tmp_path).sample(3) == usual).all()
    assert np.abs(converged.sample(3, batch_size=1).astype(int) - usual).max() <= 1


@pytest.mark.slow
def test_the_report_finds_the_training_data_again(model, album, monkeypatch):
    monkeypatch.setattr("undiffuse.kinds.grids.report.gallery.are_images", lambda sets: False)
    assert undiffuse.evaluate(model, album, n=8, steps=2)["is_training_data"]
    assert np.isfinite(model.likelihood(album, steps=2).bits_per_dim).all()


@pytest.mark.slow
def test_a_student_draws_its_representation_as_its_exported_graph_does(
    converged, album, tmp_path, rng
):
    student = undiffuse.distill(converged, album, iterations=2, batch_size=4, method="consistency")
    assert student.attachments.keys() == {"representations"}
    student.export(tmp_path / "student.onnx", steps=1)
    noise = rng.normal(size=(3, 16, 16, 3)).astype(np.float32)
    graph = onnxruntime.InferenceSession(tmp_path / "student.onnx")
    (exported,) = graph.run(None, {"noise": noise, "label": np.ones(3, np.int64)})
    assert (
        np.abs(exported.astype(int) - student.sample(noise=noise, label="red", steps=1)).max() < 2
    )


def test_a_student_learns_in_features_alone_or_says_that_it_cannot(model, monkeypatch):
    def missing():
        raise undiffuse.InputError("No weights.")

    settings = Distilling(iterations=2, batch_size=4)
    run = distillation(model, None, None, settings)
    assert len(run.task.objective.matchings) == 2 and not run.task.objective.fakes
    assert not run.notices
    monkeypatch.setattr("undiffuse.kinds.photo.features.weights", missing)
    run = distillation(model, None, None, settings)
    assert len(run.task.objective.fakes) == 2 and not run.task.objective.matchings
    assert run.notices == ["No weights. Without it, samples will be grainier."]


@pytest.mark.slow
def test_a_resumed_run_is_the_unbroken_one(album, tmp_path):
    settings = SMALL | {"iterations": 8, "checkpoint_seconds": 1e-9}
    whole = training(album, None, Training(**settings))
    steps = iter(training(album, tmp_path, Training(**settings)))
    next(step for step in steps if step.iteration == 5)
    steps.close()
    resumed = training(album, tmp_path, Training(**settings, resume=True))
    assert resumed.complete().digest() == whole.complete().digest()
    torch.testing.assert_close(resumed.state.early, whole.state.early)
    torch.testing.assert_close(*(run.state.longer.module.state_dict() for run in (resumed, whole)))


def test_a_fine_tune_forgets_what_the_vectors_meant_only_for_other_data(model, album, rng):
    def vector_weights(data):
        run = training(data, None, Training(init=model, iterations=1))
        return run.task.denoiser.network.embed.vector.weight

    assert vector_weights(album).equal(model.denoiser.network.embed.vector.weight)
    assert not vector_weights(rng.integers(0, 256, (12, 16, 16, 3), np.uint8)).any()


def test_a_model_of_arrays_goes_on_as_one(album, rng):
    earlier = undiffuse.train(rng.integers(0, 256, (9, 8, 8, 3), np.uint8), iterations=1, width=16)
    assert undiffuse.train(album, init=earlier, size=8, iterations=1).config.kind == "array"


def test_without_the_hub_a_run_goes_on_with_a_notice_unless_features_were_asked_for(
    album, monkeypatch
):
    def absent():
        raise InputError("The Hub did not give it.")

    monkeypatch.setattr(features, "weights", absent)
    run = training(album, None, Training(iterations=1, width=16))
    assert "goes on without" in run.notices[-1] and "vector" not in run.task.config.network
    with pytest.raises(InputError, match="did not give"):
        undiffuse.train(album, iterations=1, perceptual=True)


def test_another_objective_gets_its_own_recipe(album):
    config = undiffuse.train(album, size=32, objective="ddpm", iterations=1, width=16).config
    assert (config.head, config.network["patch"], "vector" in config.network) == ("noise", 2, False)


def test_representations_are_half_whitened_principal_components(rng):
    deviations = np.geomspace(0.1, 3, 40)
    vectors = project(5 + rng.normal(size=(20_000, 40)) * deviations, np.arange(20_000))
    expected = deviations[-SIZE:] / deviations[-SIZE:].mean()
    np.testing.assert_allclose(vectors.T.cov(), np.diag(expected), atol=0.12)


def test_drawn_vectors_are_the_blurred_ones_of_the_class():
    centres = torch.tensor([10.0, 0, 30, 20])[:, None].expand(4, SIZE)
    mixture = Prior.of(centres, torch.tensor([1, 0, 1, 1]), 2, 0.5)
    for label, expected in {0: [1, 0, 0, 0], 1: [0, 1 / 3, 1 / 3, 1 / 3], -1: [0.25] * 4}.items():
        condition = Condition.of_labels(torch.full((4000,), label))
        vectors = mixture.draw(condition, torch.randn(4000, 50)).vector.values * 1.25**0.5
        nearest = (vectors.mean(1) / 10).round()
        assert (nearest.long().bincount(minlength=4) / 4000).tolist() == pytest.approx(
            expected, abs=0.03
        )
        assert (vectors - 10 * nearest[:, None]).std() == pytest.approx(0.5, rel=0.02)


@pytest.mark.slow
def test_encoding_and_decoding_give_the_picture_back(converged):
    pictures = converged.sample(2, eta=0.5)
    assert np.abs(converged.decode(converged.encode(pictures)).astype(int) - pictures).mean() < 1


def test_a_fine_tune_keeps_a_recipe_that_the_user_chose(album):
    earlier = undiffuse.train(album, size=32, head="v", iterations=1, width=16)
    tuned = undiffuse.train(album, init=earlier, iterations=1)
    assert tuned.config.sampler.solver == "dpm++2m-sde" and not tuned.attachments


def test_a_built_in_name_is_no_folder(album, tmp_path, monkeypatch):
    shutil.copytree(album, tmp_path / "moons")
    monkeypatch.chdir(tmp_path)
    assert undiffuse.train("moons", iterations=1, width=16).codec.shape == (2,)


@pytest.mark.slow
def test_an_edit_is_given_a_representation_that_suits_its_picture(converged, album):
    """At full strength nothing else is left of the picture."""
    for name, sign in ("red/00.jpg", 1), ("blue/01.jpg", -1):
        edits = converged.sample(12, from_=album / name, strength=1)
        assert (sign * redness(edits) > 0).mean() > 0.9


@pytest.mark.slow
def test_the_aligned_layer_is_seen_through_the_compiler(album, monkeypatch):
    compile_ = torch.nn.Module.compile
    monkeypatch.setattr(
        torch.nn.Module, "compile", lambda self, **_: compile_(self, backend="eager")
    )
    plain, compiled = (
        undiffuse.train(album, iterations=4, compile=c, **SMALL) for c in (False, True)
    )
    torch.testing.assert_close(compiled.denoiser.state_dict(), plain.denoiser.state_dict())


@pytest.mark.parametrize("side", [32, 64, 128, 256])
def test_the_last_layer_writes_small_patches_from_enough_features(side):
    """Larger patches, or fewer features than twice their values, left a lattice."""
    for name, channels, patch in ("unet-patches", 3, 2), ("unet-fine", 32, 1):
        demand = Demand(Layout(channels, (side, side)), 1000, 10**7, 1e6, filtered=channels == 3)
        design = BACKBONES[name].design(demand)
        assert design["patch"] == patch and design["widths"][0] >= 2 * channels * patch**2
