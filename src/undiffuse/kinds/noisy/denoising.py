"""Denoising by a model that was trained on noisy items."""

from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds.grids.denoising import Denoise, FoundNoise, InTiles, InViews
from undiffuse.kinds.grids.noise import describe, is_stated
from undiffuse.kinds.grids.noise.description import describe_correlated
from undiffuse.kinds.grids.reading import read_frames
from undiffuse.kinds.noisy.codec import NoisyCodec, fingerprints
from undiffuse.kinds.noisy.recipe import THINNING
from undiffuse.nets import UNet
from undiffuse.parts import ModelParts
from undiffuse.settings import Denoising, PerChannel


def _noise_to_remove(codec: NoisyCodec, stated: PerChannel, grids: np.ndarray) -> FoundNoise:
    """Return the noise of training, at the strength that `noise_std` states or finds in `grids`."""
    learned, scale = codec.noise, np.array(codec.scale)
    if learned.gain:
        if is_stated(stated):
            raise InputError("This model has its camera's noise built in: leave `noise_std` out.")
        inflation = 1 + THINNING**2 if codec.pedestal else 1.0
        return FoundNoise(learned, np.array([codec.deviation]), scale, inflation=inflation)
    noise = learned
    if stated is not None:
        lags = learned.correlation
        noise = describe_correlated(grids, stated, lags) if lags else describe(grids, stated)
    return FoundNoise(noise, np.sqrt(noise.floor), np.sqrt(learned.floor) * scale)


def _memorised(model: ModelParts[NoisyCodec], items: Items) -> float:
    """Return P / N if the model was trained on these items, and otherwise 0.

    A least-squares fit of P parameters to N values absorbs that fraction of their noise. A part
    that was cut from a training item is not recognised.
    """
    if not set(model.codec.seen) & set(fingerprints(items, range(len(items)))):
        return 0.0
    return model.parameters / model.codec.values_seen


def denoise(model: ModelParts[NoisyCodec], data: Any, settings: Denoising) -> Denoise:
    """Return the job that removes from `data` the sort of noise that the model was trained on."""
    items, network = read_frames(model, data, settings), model.denoiser.bare

    def find_noise(grids: np.ndarray) -> FoundNoise:
        found = _noise_to_remove(model.codec, settings.noise_std, grids)
        return found._replace(memorised=_memorised(model, items))

    takes_any_size = isinstance(network, UNet) and network.is_local
    return Denoise(model, items, settings, find_noise, InViews if takes_any_size else InTiles)
