import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

import undiffuse
from undiffuse import InputError
from undiffuse.jobs.diagnose import diagnostics
from undiffuse.oracles import Gaussian
from undiffuse.sampling import downsampling, masking
from undiffuse.settings import Diagnosing

COVARIANCE, MEAN = np.array([[100.0, 90], [90, 100]]), np.array([50.0, -20])
QUICK = {"batch_size": 256, "width": 32, "holdout": 0, "precision": "float32"}
SLOW = pytest.mark.slow
PLAIN = pytest.param("plain", marks=SLOW)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def pairs(rng, count):
    return rng.multivariate_normal(MEAN, COVARIANCE, count)


def fields(rng, *shape):
    """Smooth 16-bit frames, clean and with noise of deviation 200."""
    clean = 5000 + 5000 * gaussian_filter(rng.normal(size=shape), 3, axes=(1, 2))
    return clean, rng.normal(clean, 200).round().astype(np.uint16)


@pytest.fixture(scope="module")
def oracle():
    """Return a model whose denoiser is the exact one of `pairs`, in the codec's units."""
    model = undiffuse.train(pairs(np.random.default_rng(0), 20_000), iterations=1, **QUICK)
    mean, *moved = model.codec.encode(MEAN + np.vstack([[0, 0], np.eye(2)]))
    scale = torch.stack(moved) - mean
    exact = Gaussian(mean, scale.T @ torch.tensor(COVARIANCE).float() @ scale)
    model.denoiser.forward = exact.forward
    return model


@pytest.fixture(scope="module")
def plain():
    return undiffuse.train(pairs(np.random.default_rng(0), 20_000), iterations=900, **QUICK)


@pytest.fixture(scope="module")
def noisy_only():
    rng = np.random.default_rng(0)
    return undiffuse.train(rng.normal(pairs(rng, 20_000), 6), noise_std=6, iterations=400, **QUICK)


def train_on_noisy_fields(folder, iterations):
    noisy = fields(np.random.default_rng(0), 6, 96, 96)[1]
    undiffuse.train(noisy, folder, noise_std="auto", crop=16, iterations=iterations, width=16)
    return folder


@pytest.fixture(scope="module")
def microscope(tmp_path_factory):
    return train_on_noisy_fields(tmp_path_factory.mktemp("m"), 200)


@pytest.fixture(scope="module")
def barely_trained(tmp_path_factory):
    return train_on_noisy_fields(tmp_path_factory.mktemp("m"), 2)


@pytest.mark.parametrize("name", ["oracle", PLAIN, pytest.param("noisy_only", marks=SLOW)])
def test_denoising_gives_the_gaussians_posterior(request, rng, name):
    clean = pairs(rng, 2000)
    y = rng.normal(clean, 6)
    job = request.getfixturevalue(name).denoising(y, noise_std=6, draws=2, uncertainty=True)
    left, result = np.linalg.inv(np.linalg.inv(COVARIANCE) + np.eye(2) / 36), job.result()
    assert rms(result.mean - MEAN - (y - MEAN) @ left / 36) < 0.5
    assert job.error() == pytest.approx(rms(result.mean - clean), rel=0.06)
    assert rms(result.uncertainty) == pytest.approx(left[0, 0] ** 0.5, rel=0.08)
    np.testing.assert_allclose(np.cov((result.samples[:, 1] - result.mean).T), left, atol=3)


@pytest.mark.slow
def test_noisy_data_gives_samples_without_its_noise(noisy_only, rng):
    """Across the ridge the clean variance is 10, the noisy 46, and the posterior mean's 2.2."""

    def across(model):
        return np.var(model.sample(4000) @ [1, -1]) / 2

    with pytest.warns(UserWarning, match="smoother than clean data"):
        assert across(noisy_only) == pytest.approx(2.2, abs=1)
    noisy, clean = rng.normal(pairs(rng, 20_000), 6), pairs(rng, 2000)
    helped = undiffuse.train(noisy, clean=clean, noise_std=6, iterations=400, **QUICK)
    with warnings.catch_warnings(action="error"):
        assert across(helped) == pytest.approx(10, abs=1.5)
    with pytest.raises(InputError, match="no likelihood"):
        noisy_only.likelihood(clean)


@pytest.mark.slow
def test_hyvarinens_objective_learns_the_data(rng):
    model = undiffuse.train(pairs(rng, 20_000), objective="hyvarinen", iterations=500, **QUICK)
    np.testing.assert_allclose(np.cov(model.sample(4000).T), COVARIANCE, atol=15)


@pytest.mark.slow
def test_a_stack_of_another_size_is_denoised(command, microscope, rng):
    clean, noisy = fields(rng, 2, 140, 121)
    tifffile.imwrite("noisy.tif", noisy)
    line = f"denoise {microscope} noisy.tif -o out.tif --uncertainty sd.tif --json"
    result, out = json.loads(command(line)[1]), tifffile.imread("out.tif")
    assert (out.dtype, result["noise_std"]) == (np.uint16, pytest.approx(200, rel=0.04))
    assert rms(out - clean) < 90
    assert result["rms_error"] == pytest.approx(rms(out - clean), rel=0.15)
    assert rms(tifffile.imread("sd.tif")) == pytest.approx(rms(out - clean), rel=0.35)


@pytest.mark.slow
def test_a_folder_keeps_its_names_and_sizes(command, microscope, rng):
    Path("in/day 2").mkdir(parents=True)
    frames = {"a.1.png": fields(rng, 1, 40, 50), "day 2/b.png": fields(rng, 1, 33, 70)}
    for name, (_, noisy) in frames.items():
        Image.fromarray(noisy[0]).save(f"in/{name}")
    assert command(f"denoise {microscope} in -o out")[0] == 0
    for name, (clean, _) in frames.items():
        assert rms(np.asarray(Image.open(f"out/{name}")) - clean[0]) < 100
    assert "must be a folder" in command(f"denoise {microscope} in -o out.npy")[2]


@pytest.mark.slow
def test_camera_noise_is_removed_without_bias(rng, tmp_path):
    clean = 60 * np.exp((fields(rng, 8, 96, 96)[0] - 5000) / 600)
    noisy = 4 * rng.poisson(clean / 4) + rng.normal(0, 3, clean.shape)
    undiffuse.train(
        noisy[:6], tmp_path, noise_std=3, noise_gain=4, crop=16, iterations=200, width=16
    )
    job = undiffuse.load(tmp_path).denoising(noisy[6:])
    errors = job.result().mean - clean[6:]
    assert abs(errors.mean()) < 0.5
    assert rms(errors) < rms(noisy - clean) / 2
    assert job.error() == pytest.approx(rms(errors), rel=0.25)


@pytest.mark.parametrize("name", ["oracle", PLAIN])
def test_filling_gives_the_conditional_and_keeps_the_rest(request, name):
    model = request.getfixturevalue(name)
    data = np.array([[60.123456789, np.nan]] * 1500)
    filled = model.fill(data, draws=2)
    assert (filled[:, :, 0] == data[:, :1]).all()
    assert (filled[:, 0, 1] != filled[:, 1, 1]).all()
    assert filled[..., 1].mean() == pytest.approx(-20 + 0.9 * 10.12, abs=0.5)
    assert filled[..., 1].var() == pytest.approx(19, rel=0.15)
    np.testing.assert_allclose(model.fill(data[:9], batch_size=4), filled[:9, 0], atol=0.05)


@pytest.mark.parametrize("name", ["oracle", PLAIN])
def test_any_operator_works_in_the_datas_units(request, name):
    model, a = request.getfixturevalue(name), np.array([1.0, 2.0])
    items = model.restore(np.full((3000, 1), 40.0), lambda x: x[:, :1] + 2 * x[:, 1:], 10)
    gain = COVARIANCE @ a / (a @ COVARIANCE @ a + 100)
    np.testing.assert_allclose(items.mean(0), MEAN + gain * (40 - a @ MEAN), atol=0.5)
    np.testing.assert_allclose(np.cov(items.T), COVARIANCE - np.outer(gain, a @ COVARIANCE), atol=3)


@pytest.mark.slow
def test_a_hole_in_a_large_frame_is_filled(command, microscope, rng):
    (clean, noisy), mask = fields(rng, 1, 40, 50), np.zeros((40, 50), bool)
    mask[:, 20:23] = True
    np.save("x.npy", noisy * ~mask)
    Image.fromarray(mask).save("mask.png")
    assert command(f"fill {microscope} x.npy --mask mask.png -o out.npy --steps 12")[0] == 0
    out = np.load("out.npy")
    assert (out.dtype, (out == noisy)[:, ~mask].all()) == (np.uint16, True)
    assert rms((out - clean)[:, mask]) < clean.std() / 2


@pytest.mark.slow
def test_a_coarse_image_is_restored(microscope, rng):
    clean = fields(rng, 4, 16, 16)[0]
    coarse = downsampling(2)(torch.from_numpy(clean)[:, None])
    restored = undiffuse.load(microscope).restore(coarse, downsampling(2), 10, steps=12)
    assert rms(restored - clean) < clean.std() / 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fill {} x.npy -o o.npy --mask small.npy", "--mask has shape (1, 9, 9)"),
        ("fill {} x.npy -o o.npy", "nothing to fill"),
        ("denoise {} tiny.npy -o o.npy", "(16, 16) or larger"),
        ("denoise {} x.npy -o o.npy --noise-std 900", "more than the data can have"),
        ("denoise {} x.npy -o o.npy --noise-std 20", "outside what this model knows"),
        ("denoise {} x.npy -o x.npy", "--force"),
        ("denoise {} x.npy -o o.npy --samples o.npy", "a name of its own"),
        ("train x.npy -o m --noise-std 900", "more than the data can have"),
        ("train x.npy -o m --clean x.npy", "give --noise-std"),
        ("train x.npy -o m --noise-std 200 --clean small.npy", "--clean holds items of shape"),
        ("train moons -o m --noise-std auto", "too small to estimate"),
    ],
)
def test_mistakes_are_named(command, barely_trained, rng, line, message):
    np.save("x.npy", fields(rng, 2, 40, 40)[1])
    np.save("small.npy", np.ones((1, 9, 9)))
    np.save("tiny.npy", np.ones((1, 5, 9)))
    status, _, errors = command(line.format(barely_trained))
    assert (status, message in errors) == (2, True), errors


def test_one_item_is_denoised_as_it_is_among_many(oracle, rng):
    y = rng.normal(pairs(rng, 200), 6)
    alone, among = (oracle.denoise(items, noise_std=6) for items in (y[:1], y))
    np.testing.assert_allclose(alone, among[:1], atol=1e-3)


def test_byte_order_and_a_wrong_ending_cost_nothing(command, barely_trained, rng):
    noisy = fields(rng, 1, 40, 40)[1]
    for name, order in (("big", ">u2"), ("little", "<u2")):
        np.save(name, noisy.astype(order))
        assert command(f"denoise {barely_trained} {name}.npy -o {name}-out.npy")[0] == 0
    np.testing.assert_array_equal(np.load("big-out.npy"), np.load("little-out.npy"))
    assert "A CSV holds vectors" in command(f"denoise {barely_trained} big.npy -o out.csv")[2]


def test_settings_of_any_ordinary_type_are_saved(rng, tmp_path):
    noisy = 100 + 2 * rng.poisson(50, (4, 40, 40, 3)) + rng.normal(0, 3, (4, 40, 40, 3))
    noisy[..., 2] = 255
    camera = {"noise_gain": np.full(3, 2), "noise_std": 3, "noise_offset": 100}
    undiffuse.train(
        noisy, tmp_path, crop=np.int64(8), iterations=2, device=torch.device("cpu"), **camera
    )
    model = undiffuse.load(tmp_path)
    assert model.info()["noise"] == {"floor": [-191] * 3, "gain": [2] * 3}
    assert (model.denoise(noisy)[..., 2] == 255).all()


@pytest.mark.slow
def test_each_item_can_have_its_own_mask_and_other_units_are_told(microscope, rng):
    model, clean = undiffuse.load(microscope), fields(rng, 3, 16, 16)[0]
    known = torch.rand(3, 1, 16, 16) < 0.5
    restored = model.restore(
        clean * known[:, 0].numpy(), masking(known), 50, steps=12, batch_size=2
    )
    assert rms(restored - clean) < clean.std() / 3
    with pytest.warns(UserWarning, match="same units"):
        model.fill(clean / 65535, ~known[:, 0], steps=2)


def test_clean_items_in_other_units_are_told(rng):
    noisy, clean = rng.normal(pairs(rng, 500), 6), pairs(rng, 50)
    with pytest.warns(UserWarning, match="same units"):
        undiffuse.train(noisy, clean=clean * 255, noise_std=6, iterations=2, **QUICK)


def test_a_mask_that_hides_everything_is_refused(oracle, rng):
    with pytest.raises(InputError, match="nonzero everywhere"):
        oracle.fill(pairs(rng, 3), mask=np.ones(2))


def test_diagnosing_colour_crops_with_grey_frames_names_the_shape(rng):
    model = undiffuse.train(rng.random((2, 12, 12, 3)), crop=8, iterations=1)
    with pytest.raises(InputError, match=r"has shape \(12, 12\)"):
        next(diagnostics(model, rng.random((2, 12, 12)), Diagnosing()))


def test_writing_into_a_folder_keeps_its_permissions(oracle, tmp_path):
    (folder := tmp_path / "private").mkdir(mode=0o700)
    oracle.save(folder)
    assert folder.stat().st_mode & 0o777 == 0o700
