"""The codec of pictures that pass through an autoencoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.latent.autoencoder import Autoencoder, autoencoder
from undiffuse.parts.layout import Layout


@dataclass(frozen=True)
class LatentCodec(ArrayCodec):
    """encoded = (autoencoder's mean latents - centre) / spread. The other fields are the pixels'.

    Attributes:
        autoencoder: Its Hub id, or the path of its folder.
        digest: Of its weights.
        latents: Their shape: (C, h, w).
        centre: Each latent channel's mean.
        spread: The latents' deviation about it.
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
        found = autoencoder(self.autoencoder)
        if found.digest != self.digest:
            raise InputError(
                f"The autoencoder {self.autoencoder} has other weights than when this model was "
                "trained: restore them."
            )
        return found

    def scaled(self, latents: Tensor) -> Tensor:
        """The autoencoder's own latents, (B, C, h, w), as encoded items."""
        return (latents - latents.new_tensor(self.centre)[:, None, None]) / self.spread

    def encode(self, batch: np.ndarray) -> Tensor:
        return self.scaled(self.network.encode(batch, torch.device("cpu")))

    def encode_measured(self, batch: np.ndarray) -> Tensor:
        return self.encode(batch)

    def decode(self, x: Tensor) -> np.ndarray:
        return self.network.decode(x * self.spread + x.new_tensor(self.centre)[:, None, None])

    def encode_for_comparison(self, batch: np.ndarray) -> Tensor:
        """Pictures are compared by their pixels."""
        return self.standardise(channels_first(batch, self.channel_axis))

    def bounds(self) -> tuple[Tensor, Tensor]:
        raise InputError("Latents have no range, which `clip` and the bounded `head` need.")

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"autoencoder": self.autoencoder, "latents": [*self.latents]}

    def __str__(self) -> str:
        return f"{super().__str__()}, as latents of shape {self.latents}"
