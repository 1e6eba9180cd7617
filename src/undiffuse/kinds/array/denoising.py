"""Denoising by a model that was trained on clean arrays, at the noise that the user gives."""

from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.gaps.land import require_own_grid, without_permanent_gaps
from undiffuse.kinds.array.physical.linear import with_linear_codec
from undiffuse.kinds.grids.denoising import Denoise, FoundNoise, InTiles
from undiffuse.kinds.grids.noise import describe
from undiffuse.kinds.grids.reading import read_frames
from undiffuse.parts import ModelParts
from undiffuse.settings import Denoising


def denoise(model: ModelParts[ArrayCodec], data: Any, settings: Denoising) -> Denoise:
    """Return the job that removes white Gaussian noise, in the data's own units, from `data`."""
    items = read_frames(model, data, settings)
    require_own_grid(model, items)
    linear = with_linear_codec(without_permanent_gaps(model))

    def find_noise(grids: np.ndarray) -> FoundNoise:
        if settings.noise_std is None:
            raise InputError("This model was trained on clean data: give `noise_std`, or auto.")
        noise = describe(grids, settings.noise_std)
        return FoundNoise(noise, np.sqrt(noise.floor), np.array(linear.codec.scale))

    return Denoise(linear, items, settings, find_noise, InTiles)
