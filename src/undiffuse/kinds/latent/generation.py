"""Samples of a model of an autoencoder's latents."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.sources import as_array
from undiffuse.kinds.grids.writer import save_preview
from undiffuse.kinds.latent.codec import LatentCodec
from undiffuse.kinds.photo.generation import PhotoGeneration
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.settings import Sampling

# The samples in a preview. With a large autoencoder, each takes about a second to decode on a CPU.
PREVIEWED, PREVIEWED_SLOWLY = 16, 4


class LatentGeneration(PhotoGeneration):
    """Images that are sampled as latents. Stated `noise` has the latents' shape, (N, C, h, w)."""

    def __init__(
        self, model: ModelParts[ChannelCodec], settings: Sampling, always_labelled: bool = False
    ) -> None:
        super().__init__(model, settings, always_labelled)
        # The network of features takes pixels. Real latents made a student worse than its guided
        # teacher's samples did, and take long to encode.
        self.teaching = replace(
            self.teaching, can_use_data=False, load_features=None, rounds_samples=False
        )

    def read_noise(self, noise: Any) -> np.ndarray:
        array, shape = as_array(noise, "`noise`"), self.layout.shape
        fits = array.shape[1:] == shape and len(array) and array.dtype.kind in "uif"
        if not (fits and np.isfinite(array).all()):
            raise InputError(
                f"`noise` has shape {array.shape}, but must be finite latents of shape {shape}."
            )
        return array

    def preview(self, path: Path, batch_size: int) -> None:
        codec = self.model.codec
        is_cheap = isinstance(codec, LatentCodec) and codec.network.is_tiny
        save_preview(self, min(batch_size, PREVIEWED if is_cheap else PREVIEWED_SLOWLY), path)
