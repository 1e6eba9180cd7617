"""Noise that a caller states for a model of latents."""

from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.sources import as_array
from undiffuse.parts.layout import Layout


def latent_noise(noise: Any, layout: Layout) -> np.ndarray:
    """It has the latents' shape, with their channels first: (N, C, h, w)."""
    array, shape = as_array(noise, "`noise`"), layout.shape
    fits = array.shape[1:] == shape and len(array) and array.dtype.kind in "uif"
    if not (fits and np.isfinite(array).all()):
        raise InputError(
            f"`noise` has shape {array.shape}, but must be finite latents of shape {shape}."
        )
    return array
