import numpy as np
import pytest
import xarray as xr

import undiffuse
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.jobs.train import training
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.settings import Training

TINY = {"iterations": 1, "width": 8, "batch_size": 4}


def test_a_crop_has_a_size_for_each_axis(rng):
    volumes = rng.normal(size=(3, 5, 9, 8, 2))
    cropper, rows = Cropper(Items(volumes, "volumes"), 4, (2, 6, 8)), np.arange(300) % 3
    corners = cropper.corners(rows, rng)
    assert np.max(corners, 0).tolist() == [3, 3, 0]
    starts = np.ravel(
        Cropper(Items(np.zeros((1, 64)), "line"), None, 8).corners(np.zeros(9999, int), rng)
    )
    assert np.maximum(8 - starts, 0).mean() / 8 == pytest.approx(8 / 64, abs=0.01)
    z, y, _ = corners[1]
    assert (cropper.at(rows, corners)[1] == volumes[1, z : z + 2, y : y + 6]).all()


def test_a_model_of_such_crops_denoises_whole_volumes(rng, tmp_path):
    volumes = rng.normal(size=(2, 5, 9, 8))
    undiffuse.train(volumes, tmp_path / "model", crop="2x6x4", learning_rate=1e-12, **TINY)
    model = undiffuse.load(tmp_path / "model")
    assert model.sample(1, steps=2).shape == (1, 2, 6, 4)
    assert model.denoise(volumes, noise_std=1) == pytest.approx(volumes / 2, abs=0.15)


@pytest.mark.parametrize(
    ("crop", "cause"),
    [
        ("8xx", "whole number"),
        ("0x4", "whole number"),
        (2.5, "whole"),
        ("2x4x4", "3 sizes"),
        ("4x9", "4x9` does not fit"),
    ],
)
def test_a_bad_crop_is_named(rng, crop, cause):
    with pytest.raises(InputError, match=cause):
        undiffuse.train(rng.normal(size=(4, 8, 8)), crop=crop, **TINY)


def test_the_last_times_are_held_out(rng):
    values = np.arange(30.0)[:, None, None] + rng.random((30, 4, 4))
    highs = [
        training(
            xr.DataArray(values, dims=[dim, "y", "x"]), None, Training(**TINY)
        ).task.config.codec.high[0]
        for dim in ("time", "sample")
    ]
    assert 26 < highs[0] < 27 < highs[1]
