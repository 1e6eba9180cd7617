"""The kind of latent diffusion models: their training, evaluation and inpainting."""

import os
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from undiffuse.backbones import BACKBONES
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.kinds.abilities import GENERAL
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.report import gallery
from undiffuse.kinds.grids.report.fields import fields
from undiffuse.kinds.latent.autoencoder import load_autoencoder
from undiffuse.kinds.latent.codec import LatentCodec
from undiffuse.kinds.latent.encoding import latents_of
from undiffuse.kinds.latent.filling import LatentFill
from undiffuse.kinds.latent.generation import LatentGeneration
from undiffuse.kinds.latent.training_set import Encoded, LatentSet
from undiffuse.kinds.photo import KIND as PHOTO
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo.kind import with_features
from undiffuse.kinds.photo.reading import affordable_side
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Writer
from undiffuse.report import general
from undiffuse.report.comparison import Report
from undiffuse.report.copying import copying
from undiffuse.report.sets import Sets
from undiffuse.settings import Evaluating, Filling, Reading, Training

COMPARED = 128  # The samples in a report on a CPU, where each takes about a second to decode.
BATCH = 24  # Hand-set. A larger one leaves the budget too little for the network.


def _encode(data: Any, settings: Training, allowance: Allowance, earlier: Config | None) -> Encoded:
    """Read the photographs at one size, and compute or look up their latents and features."""
    name, device, track = os.fspath(settings.autoencoder or ""), allowance.device, allowance.track
    if earlier and name == earlier.training.get("settings", {}).get("autoencoder"):
        name = name if os.path.isdir(name) else earlier.codec.autoencoder  # From anywhere.
    name = os.path.abspath(name) if os.path.isdir(name) else name
    network, side = load_autoencoder(name), min(256, 2 * affordable_side(allowance))
    items = preparing.read_images(data, settings, earlier, track, side, network.factor)
    if any(length % network.factor for length in items.arrays[0].shape[:2]):
        raise InputError(
            f"This autoencoder takes sides that are multiples of {network.factor}, and the "
            f"pictures have shape {items.arrays[0].shape}: give such a `size`."
        )
    described = preparing.with_embeddings(items, settings, device, track)
    latents = latents_of(items, network, device, track)
    return Encoded(**vars(described), autoencoder=name, latents=latents)


class LatentKind(Kind):
    """The kind of photographs that are learned in the latents of a pretrained autoencoder."""

    name, subject, codec = "latent", "an autoencoder's latents", LatentCodec
    accepts = frozenset(
        {"autoencoder", "size", "labels", "augment", "perceptual", "noise", "from_"}
        | {"head", "schedule", "weighting", "uncertainty", "wrap"}
    )
    abilities = GENERAL | {"fill", "frames"}
    inherits = PHOTO.inherits
    generation, ending = LatentGeneration, ".png"
    hints = MappingProxyType(
        {
            "likelihood": "the autoencoder loses detail, so latents give no density of pictures",
            "denoise": "noise in the pixels is not Gaussian in the latents",
            "restore": "a linear measurement of the pixels is not linear in the latents",
            "export": "the graph would lack the autoencoder",
        }
    )

    def claims(self, data: Any, settings: Training) -> bool:
        return settings.autoencoder is not None

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        recipe = choose_recipe(settings)
        with allowance.untimed():
            encoded = _encode(data, settings, allowance, earlier)
        items = LatentSet(encoded, settings, allowance.device, earlier)
        usual = allowance.batch_size(items.codec.layout)
        plan = make_plan(
            self,
            items,
            settings,
            allowance,
            earlier,
            recipe=recipe,
            backbone=BACKBONES["unet-fine"],
            batch_size=min(BATCH, usual) if allowance.device.type == "cpu" else usual,
        )
        return with_features(plan, items, settings)

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return PHOTO.read(model, data, reading, labels)

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> LatentFill:
        return LatentFill(model, data, settings)

    def frames(self, writer: Writer) -> np.ndarray:
        return PHOTO.frames(writer)

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        """Leave out the sections that would decode several sets of samples, or encode the data."""
        settings = replace(
            settings, n=settings.n or (COMPARED if model.device.type == "cpu" else None)
        )
        sets = Sets(model, self.generation, self.read(model, data, settings), settings)
        measures = general.quality, lambda sets: copying(sets, gallery.pairs), general.curves
        return self._comparison(sets, [gallery.gallery, gallery.dino, *measures, fields])
