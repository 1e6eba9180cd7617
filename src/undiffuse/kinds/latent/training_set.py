"""The training set of photographs in an autoencoder's latents."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Spectrum
from undiffuse.errors import InputError
from undiffuse.kinds.latent.autoencoder import load_autoencoder
from undiffuse.kinds.latent.codec import LatentCodec
from undiffuse.kinds.photo.preparing import Photographs
from undiffuse.kinds.photo.training_set import PhotoSet
from undiffuse.kinds.plan import Judge
from undiffuse.parts import ChannelCodec, Config
from undiffuse.parts.batches.augmentation import Augmentation, Mirror
from undiffuse.parts.batches.cropper import Corners, Cropper
from undiffuse.recipes import Profile
from undiffuse.settings import Training

EXAMPLES = 4096  # The most images that the codec and the prior are fitted to.
STEPS = 12  # Hand-set. As in pixels, a solver of first order did better than one of second.


@dataclass(frozen=True)
class Encoded(Photographs):
    """Photographs, with an autoencoder's name and their latents: (N, C, h, w)."""

    autoencoder: str = field(kw_only=True)
    latents: np.ndarray = field(kw_only=True)


class LatentSet(PhotoSet):
    """A training set of cached latents, so that training never calls the autoencoder."""

    codec: LatentCodec

    def __init__(
        self, data: Encoded, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        self._name, self._latents = data.autoencoder, data.latents
        super().__init__(data, settings, device, init)

    def fit(self, cropper: Cropper, settings: Training) -> tuple[LatentCodec, list[str]]:
        pixels = ChannelCodec.fit(
            cropper.items, self._examples, cropper.axis, False, self._held_out
        )
        some = self._latents[np.setdiff1d(np.arange(len(self._latents)), self._held_out)[:EXAMPLES]]
        centre = some.mean((0, 2, 3), np.float64)
        codec = LatentCodec(
            **asdict(replace(pixels, low=[0.0] * 3, high=[255.0] * 3)),
            autoencoder=self._name,
            digest=load_autoencoder(self._name).digest,
            latents=some.shape[1:],
            centre=centre.tolist(),
            spread=float((some - centre[:, None, None]).std()),
        )
        return codec, []

    def kept(self, codec: ChannelCodec, cropper: Cropper) -> tuple[LatentCodec, list[str]]:
        assert isinstance(codec, LatentCodec)
        if not codec.takes(self._examples) or load_autoencoder(self._name).digest != codec.digest:
            raise InputError(f"The earlier model is of {codec}: keep its `size` and `autoencoder`.")
        return replace(codec, autoencoder=self._name), []

    def choose_augmentation(self, wanted: bool | None) -> Augmentation | None:
        """Mirror the latents, which is safe because the network is told of it."""
        return None if wanted is False else Mirror()

    def fits_on_device(self) -> bool:
        return False

    def load(self, rows: np.ndarray, corners: Corners) -> Tensor:
        return self.codec.scaled(torch.from_numpy(self._latents[rows]))

    def encoded_examples(self) -> Tensor:
        return self.load(np.sort(self.split.trained[:EXAMPLES]), None)

    @cached_property
    def profile(self) -> Profile:
        return Profile(Spectrum.fit(self.encoded_examples()), "ancestral", STEPS)

    def judge(self) -> Judge | None:
        """Return None, as decoding enough samples would take longer than the run."""
        return None
