"""The kind of photographs in latents."""

import os
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.report import gallery
from undiffuse.kinds.grids.report.fields import fields
from undiffuse.kinds.latent.autoencoder import autoencoder
from undiffuse.kinds.latent.codec import LatentCodec
from undiffuse.kinds.latent.encoding import latents_of
from undiffuse.kinds.latent.filling import LatentFill
from undiffuse.kinds.latent.noise import latent_noise
from undiffuse.kinds.latent.training_set import Encoded, LatentSet
from undiffuse.kinds.photo import KIND as PHOTO
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo.generation import PhotoGeneration
from undiffuse.kinds.photo.reading import affordable_side
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import ChannelCodec, Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation
from undiffuse.parts.generation.generation import require_finite
from undiffuse.parts.layout import Layout
from undiffuse.report import general
from undiffuse.report.copying import copying
from undiffuse.report.general import Measure
from undiffuse.report.sets import Sets
from undiffuse.runtime.progress import Track
from undiffuse.settings import Evaluating, Filling, Reading, Training

COMPARED, PREVIEWED = 128, 4  # Samples, each of which takes about a second to decode on a CPU.
BATCH = 24  # Hand-set. A larger one leaves the budget too little for the network.


class LatentGeneration(PhotoGeneration):
    """`noise` has the latents' shape, (N, C, h, w)."""

    follows_data, most_previewed = False, PREVIEWED

    @property
    def shaped_codec(self) -> ChannelCodec:
        return self.model.codec

    def perception(self) -> None:
        """Latents are no pictures."""

    def read_noise(self, noise: Any) -> np.ndarray:
        return latent_noise(noise, self.layout)

    def rounded(self) -> Tensor:
        batches = map(self.encoded, spans(self.count, self.batch_size))
        return require_finite(torch.cat([*batches])).cpu()


class LatentKind(Kind):
    name, subject, codec = "latent", "an autoencoder's latents", LatentCodec
    accepts = frozenset(
        {"autoencoder", "size", "labels", "augment", "perceptual", "noise", "from_"}
        | {"head", "schedule", "weighting", "uncertainty"}
    )
    inherits = PHOTO.inherits
    generation, ending = LatentGeneration, ".png"
    hints = MappingProxyType(
        {
            "score": "the autoencoder loses detail, so a density of latents is none of pictures",
            "denoise": "noise in the pixels is not Gaussian in the latents",
            "restore": "a linear measurement of the pixels is not linear in the latents",
            "export": "the graph would lack the autoencoder",
        }
    )

    def claims(self, data: Any, settings: Training) -> bool:
        return settings.autoencoder is not None

    def prepare(
        self,
        data: Any,
        settings: Training,
        allowance: Allowance,
        earlier: Config | None,
        track: Track,
    ) -> Encoded:
        name = os.fspath(settings.autoencoder or "")
        if earlier and name == earlier.training.get("settings", {}).get("autoencoder"):
            name = name if os.path.isdir(name) else earlier.codec.autoencoder  # From anywhere.
        name = os.path.abspath(name) if os.path.isdir(name) else name
        network, side = autoencoder(name), min(256, 2 * affordable_side(allowance))
        items = preparing.read_images(data, settings, earlier, track, side, network.factor)
        if any(length % network.factor for length in items.arrays[0].shape[:2]):
            raise InputError(
                f"This autoencoder takes sides that are multiples of {network.factor}, and the "
                f"pictures have shape {items.arrays[0].shape}: give such a `size`."
            )
        described = preparing.with_embeddings(items, settings, allowance.device, track)
        latents = latents_of(items, network, allowance.device, track)
        return Encoded(**vars(described), autoencoder=name, latents=latents)

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> LatentSet:
        return LatentSet(data, settings, device, init)

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return super().backbone("unet-fine" if name == "auto" else name, layout)

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        usual = super().batch_size(data, allowance)
        return min(BATCH, usual) if allowance.device.type == "cpu" else usual

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return PHOTO.read(model, data, reading, labels)

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> LatentFill:
        return LatentFill(model, data, settings)

    def film(self, generation: Generation) -> np.ndarray:
        return PHOTO.film(generation)

    def sets(self, model: ModelParts, data: Any, settings: Evaluating) -> Sets:
        usual = COMPARED if model.device.type == "cpu" else None
        return super().sets(model, data, replace(settings, n=settings.n or usual))

    def sections(self, sets: Sets) -> list[Measure]:
        """None that would decode several sets of samples, or encode the data."""
        measures = general.quality, lambda sets: copying(sets, gallery.pairs), general.curves
        return [gallery.gallery, gallery.dino, *measures, fields]
