import json
import math

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter, uniform_filter

import undiffuse
from undiffuse.kinds.grids.noise import Noise, NoiseCheck, discover
from undiffuse.kinds.grids.noise.response import posterior_variance


def micrograph(rng):
    """Clean, and with a few photons a pixel above a dark value of 100."""
    field = gaussian_filter(rng.normal(size=(160, 160)), 5)
    photons = 3 * np.exp(0.8 * field / field.std())
    return 100 + 8 * photons, (100 + 8 * rng.poisson(photons)).astype(np.uint16)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.slow
def test_one_image_needs_no_other_flag(command, rng):
    clean, noisy = micrograph(rng)
    tifffile.imwrite("one.tif", noisy)
    told = command("train one.tif -o m --noise-std auto --iterations 60")[2]
    assert "grows with brightness" in told and "correlated" not in told
    result = json.loads(command("denoise m one.tif -o out.tif --noise-std auto --json")[1])
    assert result["rms_error"] is None and "trained on these items" in result["doubt"]
    errors = tifffile.imread("out.tif") - clean
    assert rms(errors) < rms(noisy - clean) / 2 and abs(errors.mean()) < 1
    model = undiffuse.load("m")
    assert math.isnan(model.denoising(noisy[None].astype(float)).error())
    assert "trained on" not in (model.denoising(micrograph(rng)[1][None]).doubt() or "")


@pytest.mark.parametrize(
    ("size", "lags", "expected"),
    [
        (3, [], 4 / 9),  # The mean of 9 values of variance 4 ...
        (3, [[], [0.25]], 4 * 1.5 / 9),  # ... two of which are correlated with the central one.
    ],
)
def test_the_posterior_variance_is_the_diagonal_of_j_s(rng, monkeypatch, size, lags, expected):
    monkeypatch.setattr("undiffuse.kinds.grids.noise.response.FLOOR", 0)
    y = rng.normal(size=(1, 2, 24, 24))

    def estimate(y):
        return uniform_filter(y, size, axes=(2, 3))

    found = posterior_variance([estimate], y, np.full(y.shape, 2.0), lags, rng)
    np.testing.assert_allclose(found[..., 6:-6, 6:-6], expected, rtol=1e-5)


def test_an_estimate_that_overshoots_still_has_an_uncertainty(rng):
    y = rng.normal(size=(1, 1, 24, 24))
    found = posterior_variance([lambda y: -0.1 * y], y, np.full(y.shape, 2.0), [], rng)
    np.testing.assert_allclose(found, 1.5 * 0.04, rtol=1e-5)


def test_a_border_of_zeros_does_not_move_a_cameras_floor(rng):
    ramp = np.broadcast_to(np.linspace(1, 15, 256)[:, None], (256, 256))
    frame = 100 + 40.0 * rng.poisson(ramp)
    frame[:, :2] = 0
    noise = discover(frame[None, None])
    assert -noise.floor[0] / noise.gain[0] == pytest.approx(100, abs=25)


def test_a_masked_band_casts_no_doubt_on_the_noise_and_samples_keep_the_datas_size(rng):
    frames = rng.normal(100, 25, (2, 96, 96))
    model = undiffuse.train(frames, noise_std=25, iterations=1, batch_size=4, width=4)
    assert model.sample(1, steps=1).shape == (1, 96, 96)
    fresh = rng.normal(100, 25, (1, 1, 96, 96))
    assert NoiseCheck(fresh, Noise([625.0])).variance_error(given=True) < 0.05
    fresh[..., :10] = 100
    assert NoiseCheck(fresh, Noise([625.0])).variance_error(given=True) < 0.05
