import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter, uniform_filter1d
from skimage import data

import undiffuse
from undiffuse import InputError
from undiffuse.kinds.grids.noise import Noise, NoiseCheck, describe, discover

CAMERA = data.camera()[None, None].astype(float)


def examine(grids, noise, given=()):
    return NoiseCheck(grids, noise).notices(given)


@pytest.mark.parametrize("name", ["camera", "coins", "cell"])
@pytest.mark.parametrize("std", [10, 40])
def test_auto_finds_white_noise_and_has_no_complaint(rng, name, std):
    clean = getattr(data, name)()[None, None]
    noisy = rng.normal(clean, std)
    noise = describe(noisy, "auto")
    assert noise.floor[0] ** 0.5 == pytest.approx(std, rel=0.05)
    assert not list(examine(noisy, noise))


def test_each_channel_has_its_own_noise(rng):
    stds = np.array([10, 20, 30])
    noisy = rng.normal(data.astronaut(), stds).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(np.sqrt(describe(noisy, "auto").floor), stds, rtol=0.06)
    assert describe(noisy, "10,20,30") == describe(noisy, stds) == Noise([100, 400, 900])


def test_camera_noise_is_found_and_made_even(rng):
    clean = 8 * CAMERA + 100
    noisy = 6 * rng.poisson((clean - 100) / 6) + rng.normal(100, 20, clean.shape)
    stated, found = describe(noisy, 20, 6, dark=100), describe(noisy, None, "auto")
    np.testing.assert_allclose(found.std(clean), stated.std(clean), rtol=0.08)
    errors = stated.stabilise(noisy, noisy=True) - stated.stabilise(clean, noisy=False)
    for part in (errors[clean < 400], errors[clean > 1500]):
        assert (part.mean(), part.std()) == pytest.approx((0, 1), abs=0.02)
    stabilised = torch.from_numpy(stated.stabilise(clean, noisy=False))
    np.testing.assert_allclose(stated.unstabilise(stabilised), clean)


@pytest.mark.parametrize("name", ["camera", "grass", "gravel", "brick"])
def test_texture_is_not_taken_for_a_gain_or_a_correlation(rng, name):
    noise = discover(rng.normal(getattr(data, name)()[None, None, :256], 15))
    assert (noise.gain, noise.correlation) == (None, None)


def test_clipping_is_not_taken_for_a_gain(rng):
    assert discover(rng.normal(CAMERA, 30).clip(0, 255)).gain is None


@pytest.mark.parametrize(
    ("filtered", "expected"),
    [
        (lambda z: gaussian_filter(z, 1, axes=(2, 3)), [np.exp([-1 / 4, -1])] * 2),
        (lambda z: uniform_filter1d(z, 3), [[], [2 / 3, 1 / 3]]),
    ],
)
def test_correlation_is_found(rng, filtered, expected):
    coloured = filtered(rng.normal(size=CAMERA.shape))
    noisy = CAMERA + 20 * coloured / coloured.std()
    noise = discover(noisy)
    assert (noise.gain, noise.floor[0] ** 0.5) == (None, pytest.approx(20, rel=0.05))
    for found, lags in zip(noise.correlation, expected, strict=True):
        np.testing.assert_allclose(found[:2], lags, atol=0.03)
    assert not list(examine(noisy, noise))


@pytest.mark.parametrize("shape", [(32, 1, 1000), (1, 1, 200, 200), (1, 1, 40, 40, 40)])
def test_a_gain_is_found_along_any_number_of_axes(rng, shape):
    field = gaussian_filter(rng.normal(size=shape), 6, axes=range(2, len(shape)))
    clean = 100 + 40 * np.exp(0.7 * field / field.std())
    noisy = 2 * rng.poisson((clean - 100) / 2) + rng.normal(100, 3, shape)
    noise, ends = discover(noisy), np.array([[120.0], [200.0]])
    assert noise.correlation is None
    np.testing.assert_allclose(noise.variance(ends), 2 * (ends - 100) + 9, rtol=0.1)
    (told,) = examine(noisy, Noise([90.0]))
    assert "grows with brightness" in told


def test_correlated_and_clipped_noise_are_told(rng):
    white = rng.normal(0, 25, CAMERA.shape)
    smooth = gaussian_filter(white, 0.6, axes=(2, 3))
    (told,) = examine(CAMERA + 25 * smooth / smooth.std(), Noise([625]))
    assert "correlated" in told
    (told,) = examine((CAMERA + white).clip(0, 255), Noise([625]))
    assert "clipped" in told


@pytest.mark.parametrize(
    ("std", "gain", "message"),
    [
        (40, None, "40` is more than the data can have"),
        (0, None, "must be above it"),
        ("1,2", None, "one for each of the 1"),
        (-3, None, "0 or more"),
        ("loud", None, "not loud"),
        (None, "auto", "does not grow with brightness"),
    ],
)
def test_impossible_noise_is_named(rng, std, gain, message):
    noisy = rng.normal(CAMERA, 20)
    with pytest.raises(InputError, match=message):
        list(examine(noisy, describe(noisy, std, gain), ["noise_std"]))


def test_understated_noise_is_told(rng):
    (told,) = examine(rng.normal(CAMERA, 30), Noise([15**2]))
    assert "larger `noise_std`" in told


def test_an_estimate_that_looks_too_strong_is_a_warning_and_never_refused(rng):
    noisy = rng.normal(CAMERA, 5)
    (told,) = examine(noisy, Noise([40**2]))
    assert "estimated noise, 40" in told and "`" not in told
    with pytest.raises(InputError, match="from `noise_gain` is more") as refusal:
        list(examine(noisy, Noise([1.0], [30.0]), ["noise_gain"]))
    assert "noise_std" not in str(refusal.value)


@pytest.mark.slow
def test_a_stack_of_uneven_frames_trains_with_an_estimated_gain(rng):
    """Dark frames have less noise than the fit to all of them says."""
    frames = np.stack([rng.poisson(CAMERA[0, 0] * light) * 4.0 for light in (0.002, 0.05, 0.3)])
    model = undiffuse.train(frames, noise_gain="auto", crop=16, iterations=1, batch_size=4)
    assert model.info()["noise"]["gain"][0] == pytest.approx(4, rel=0.3)


@pytest.mark.slow
def test_an_estimate_outside_a_models_levels_denoises_at_the_nearest(rng):
    model = undiffuse.train(rng.normal(CAMERA[0], 20), noise_std="auto", crop=16, iterations=1)
    fainter = rng.normal(CAMERA[0, :, :96, :96], 8)
    with pytest.warns(UserWarning, match="estimated noise.*It denoises as for noise of 2"):
        assert model.denoise(fainter, noise_std="auto").shape == fainter.shape
    with pytest.raises(InputError, match="`noise_std=8` is outside"):
        model.denoise(fainter, noise_std=8)
