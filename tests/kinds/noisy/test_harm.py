"""Denoising keeps what has no noise, and removes little where the noise is in doubt."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter
from skimage import data
from skimage.transform import downscale_local_mean

import undiffuse
from undiffuse import InputError
from undiffuse.kinds.grids.noise import background, discover

CAMERA = data.camera()[::2, ::2].astype(float)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def found(grid):
    return background(grid[None, None])[0, 0]


def blob(rng, shape):
    """A mask with a ragged edge, of about 40% of the places."""
    field = gaussian_filter(rng.normal(size=shape), 2)
    radius = np.linalg.norm(np.indices(shape).T / shape - 0.5, axis=-1).T
    return radius + 0.02 * field / field.std() < 0.36 + 0.1 * (len(shape) - 2)


@pytest.mark.parametrize("shape", [(128, 128), (40, 40, 24)])
def test_a_mask_is_found_to_the_last_value(rng, shape):
    inside = blob(rng, shape)
    np.testing.assert_array_equal(found(rng.normal(400, 9, shape).round() * inside), ~inside)


@pytest.mark.parametrize("width", [2, 30])
@pytest.mark.parametrize("value", [0, 128])
def test_padding_is_found_though_the_picture_has_its_value_too(rng, width, value):
    noisy = rng.normal(CAMERA, 30).clip(0, 255).round()
    mask, padding = found(np.pad(noisy, width, constant_values=value)), np.pad(0 * noisy + 1, width)
    assert mask[padding == 0].all() and mask[padding == 1].mean() < 0.002


def test_what_noise_makes_equal_is_no_background(rng):
    assert not found(rng.normal(CAMERA, 30).clip(0, 255)).any()
    assert not found(rng.poisson(0.1 + CAMERA / 200)).any()
    assert not found(rng.normal(50, 0.4, CAMERA.shape).round()).any()


def test_padding_does_not_draw_in_the_zeros_of_few_photons(rng):
    mask = found(np.pad(rng.poisson(0.1, (200, 200)), 30))
    assert mask[:30].all() and mask[30:-30, 30:-30].mean() < 0.05


def test_a_saturated_area_is_background_but_not_its_speckled_rim(rng):
    clean = np.broadcast_to(np.linspace(150, 400, 256), (256, 256))
    mask = found(rng.normal(clean, 10).clip(0, 255))
    assert mask[clean > 305].all() and not mask[clean < 260].any()


@pytest.mark.parametrize("value", [0, 128])
def test_a_background_does_not_move_the_estimate(rng, value):
    inside = blob(rng, CAMERA.shape)
    noise = discover(np.where(inside, rng.normal(CAMERA, 20), value)[None, None])
    assert (noise.gain, noise.correlation, noise.removed) == (None, None, 1)
    assert noise.floor[0] ** 0.5 == pytest.approx(20, rel=0.07)


def test_a_picture_of_flat_areas_alone_is_refused():
    with pytest.raises(InputError, match="without their constant areas"):
        discover(np.kron(np.eye(2), np.ones((64, 64)))[None, None])


@pytest.mark.parametrize(("name", "factor"), [("grass", 1), ("gravel", 1), ("gravel", 2)])
def test_texture_is_not_removed_as_noise(rng, name, factor):
    """Removing over twice the true variance would do harm."""
    clean = downscale_local_mean(getattr(data, name)(), factor)
    noise = discover(rng.normal(clean, 3)[None, None])
    assert noise.correlation is None and noise.removed * noise.floor[0] < 2 * 3**2


@pytest.mark.parametrize("shape", [(4000,), (64, 64), (256, 256), (24, 24, 24)])
def test_plain_noise_is_removed_in_full(rng, shape):
    assert discover(rng.normal(size=(1, 1, *shape))).removed == 1


@pytest.mark.slow
def test_a_masked_texture_comes_nearer_to_the_truth_and_keeps_its_background(rng, command):
    inside = blob(rng, (256, 256))
    clean = inside * (300 + 4 * downscale_local_mean(data.gravel(), 2))
    noisy = (inside * rng.normal(clean, 16)).round().astype(np.int16)
    tifffile.imwrite("scan.tif", noisy)
    assert "texture" in command("train scan.tif -o m --noise-std auto --iterations 150")[2]
    command("denoise m scan.tif -o out.tif --uncertainty doubt.tif")
    result, doubt = tifffile.imread("out.tif"), tifffile.imread("doubt.tif")
    assert rms(result - clean) < rms(noisy - clean)
    assert not result[~inside].any() and not doubt[~inside].any() and doubt[inside].all()


def test_whole_items_keep_their_padding_in_means_and_draws(rng):
    items = np.pad(rng.normal(5, 1, (64, 12, 12)), [(0, 0), (2, 2), (2, 2)], constant_values=0.1)
    model = undiffuse.train(items, noise_std=1, iterations=10, batch_size=8, width=8)
    result, padding = model.denoising(items[:2], draws=2).result(), items[0] == 0.1
    assert (result.mean[:, padding] == 0.1).all() and (result.samples[..., padding] == 0.1).all()
    assert (result.mean != items[:2])[:, ~padding].all()


def test_a_model_of_stronger_noise_removes_less(rng):
    model = undiffuse.train(rng.normal(CAMERA[None], 40), noise_std=40, iterations=30)
    fainter = rng.normal(CAMERA[None], 5)
    with pytest.warns(UserWarning, match="outside what this model knows"):
        assert rms(model.denoise(fainter, noise_std="auto") - CAMERA) < 5
