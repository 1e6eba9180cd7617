"""A frame that is thinner than a model's crops is mirrored at its ends."""

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.kinds.grids.padding import Padded


class Shifted(Denoiser):
    """Estimates each row as the one before it."""

    def forward(self, x, level, condition=None):
        assert x.shape[2:] == (8, 4)
        return Prediction.from_clean(x.roll(1, 2), x, level)


def test_the_estimate_is_cut_back_to_the_frame():
    rows = torch.arange(5.0).view(1, 1, 5, 1).expand(1, 1, 5, 4)
    clean = Padded(Shifted((0.1, 1)), (8, 2))(rows, Level.of(1.0, 0.5)).clean
    assert clean[0, 0, :, 0].tolist() == [1, 0, 1, 2, 3]


def test_thin_frames_are_denoised_and_filled(rng):
    values = rng.normal(size=(4, 8, 10)).astype("f4")
    model = undiffuse.train(values, crop=8, iterations=1, width=8, batch_size=2)
    thin, hole = values[:1, :5], np.eye(5, 10, dtype=bool)
    np.testing.assert_allclose(model.denoise(thin, noise_std=0.02), thin, atol=0.05)
    np.testing.assert_array_equal(model.fill(thin, mask=hole, steps=2)[0] != thin[0], hole)
    with pytest.raises(undiffuse.InputError, match="or larger, or down to 3x3"):
        model.denoise(values[:, :2], noise_std=0.1)
