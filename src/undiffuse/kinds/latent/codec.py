"""The codec of images that pass through a pretrained autoencoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.latent.autoencoder import (
    Autoencoder,
    load_autoencoder,
    to_float_images,
    to_images,
    to_pixels,
)
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.layout import Layout

AT_ONCE = 64  # The images that are held as floats.


@dataclass(frozen=True)
class LatentCodec(ArrayCodec):
    """Encodes images as standardised latents. The inherited fields describe the pixels.

        encoded = (autoencoder's mean latents - centre) / spread

    Attributes:
        autoencoder: The autoencoder's Hub id, or the path of its folder.
        digest: The hash of the autoencoder's weights.
        latents: The shape of an image's latents: (C, h, w).
        centre: Each latent channel's mean.
        spread: The latents' standard deviation about that mean.
    """

    autoencoder: str
    digest: str
    latents: tuple[int, int, int]
    centre: list[float]
    spread: float

    @property
    def layout(self) -> Layout:
        return Layout(self.latents[0], self.latents[1:])

    @property
    def network(self) -> Autoencoder:
        found = load_autoencoder(self.autoencoder)
        if found.digest != self.digest:
            raise InputError(
                f"The autoencoder {self.autoencoder} has other weights than when this model was "
                "trained: restore them."
            )
        return found

    def scaled(self, latents: Tensor) -> Tensor:
        """Standardise the autoencoder's own latents, (B, C, h, w)."""
        return (latents - latents.new_tensor(self.centre)[:, None, None]) / self.spread

    def encode(self, batch: np.ndarray) -> Tensor:
        parts = (batch[rows] for rows in spans(len(batch), AT_ONCE))
        return self.scaled(torch.cat([self.network.encode(to_pixels(part)) for part in parts]))

    def encode_measured(self, batch: np.ndarray) -> Tensor:
        return self.encode(batch)

    def _pixels(self, x: Tensor) -> Tensor:
        return self.network.decode(x * self.spread + x.new_tensor(self.centre)[:, None, None])

    def decode(self, x: Tensor) -> np.ndarray:
        return to_images(self._pixels(x))

    def decode_differentiably(self, x: Tensor) -> Tensor:
        return to_float_images(self._pixels(x))

    def encode_for_comparison(self, batch: np.ndarray) -> Tensor:
        """Standardise the pixels, since a report compares images and not their latents."""
        return self.standardise(channels_first(batch, self.channel_axis))

    def bounds(self) -> tuple[Tensor, Tensor]:
        raise InputError("Latents have no range, which `clip` and the bounded `head` need.")

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"autoencoder": self.autoencoder, "latents": [*self.latents]}

    def __str__(self) -> str:
        return f"{super().__str__()}, as latents of shape {self.latents}"
