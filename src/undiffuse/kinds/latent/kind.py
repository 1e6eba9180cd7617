"""The kind of latent diffusion models: their training, evaluation and inpainting."""

import os
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from undiffuse.backbones import BACKBONES
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds.abilities import GENERAL
from undiffuse.kinds.grids.report import gallery
from undiffuse.kinds.grids.report.fields import fields
from undiffuse.kinds.latent import choosing
from undiffuse.kinds.latent.autoencoder import load_autoencoder
from undiffuse.kinds.latent.choosing import default_autoencoder, suits_latents
from undiffuse.kinds.latent.codec import LatentCodec
from undiffuse.kinds.latent.filling import LatentFill
from undiffuse.kinds.latent.generation import LatentGeneration
from undiffuse.kinds.latent.recipe import RECIPE
from undiffuse.kinds.latent.training_set import LatentSet
from undiffuse.kinds.photo import KIND as PHOTO
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo.kind import FOR_ARRAYS, FOR_TEXT, PhotoKind, with_features, without_text
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.parts import Config, ModelParts
from undiffuse.recipes.heads import HEADS
from undiffuse.report import general
from undiffuse.report.comparison import Report
from undiffuse.report.copying import copying
from undiffuse.report.sets import Sets
from undiffuse.runtime import processes
from undiffuse.settings import Evaluating, Filling, Training

COMPARED = 128  # The samples in a report on a CPU, if each takes about a second to decode.
DECODING = 0.015  # The share of a run that decoding the trials of guidance takes.
BATCH = 24  # Hand-set. A larger one leaves the budget too little for the network.


def _locate(name: str, earlier: Config | None) -> str:
    """Return an autoencoder's Hub id, or the path of its folder from anywhere."""
    if earlier and name in ("", earlier.training.get("settings", {}).get("autoencoder")):
        name = name if os.path.isdir(name) else earlier.codec.autoencoder
    return os.path.abspath(name) if os.path.isdir(name) else name


def _read(
    data: Any, factor: int, settings: Training, allowance: Allowance, earlier: Config | None
) -> Items:
    """Read the photographs at one size, whose sides are multiples of `factor`."""
    side = choosing.latent_side(allowance)
    items = preparing.read_images(data, settings, earlier, allowance.track, side, factor)
    if any(length % factor for length in items.arrays[0].shape[:2]):
        raise InputError(
            f"This autoencoder takes sides that are multiples of {factor}, and the "
            f"pictures have shape {items.arrays[0].shape}: give such a `size`."
        )
    return items


class LatentKind(PhotoKind):
    """The kind of photographs that are learned in the latents of a pretrained autoencoder.

    It claims large colour photographs, and any images with `autoencoder`. If no autoencoder can be
    had, its plan is that of photographs in pixels.
    """

    name, subject, codec = "latent", "an autoencoder's latents", LatentCodec
    accepts = frozenset(
        {"autoencoder", "size", "labels", "augment", "perceptual", "noise", "from_"}
        | {"head", "schedule", "weighting", "uncertainty", "wrap", "reward"}
        | FOR_TEXT
    )
    abilities = GENERAL | {"fill", "frames"}
    heads = MappingProxyType(HEADS)
    generation, ending = LatentGeneration, ".png"
    hints = MappingProxyType(
        {
            "likelihood": "the autoencoder loses detail, so latents give no density of pictures",
            "denoise": "noise in the pixels is not Gaussian in the latents",
            "restore": 'train in pixels, with `autoencoder="none"` or with `crop`',
            "export": "the graph would lack the autoencoder",
        }
    )

    def claims(self, data: Any, settings: Training) -> bool:
        if settings.autoencoder is not None:
            return settings.autoencoder != "none"
        for_pixels = (name for name in PHOTO.accepts - self.accepts if hasattr(settings, name))
        return not settings.stated(*FOR_ARRAYS, *for_pixels) and suits_latents(data, settings)

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        if settings.autoencoder == "none":
            raise InputError("The earlier model is of latents, and needs its `autoencoder`.")
        name: str | None = _locate(os.fspath(settings.autoencoder or ""), earlier)
        notices: list[str] = []
        if not name:
            side = settings.size or choosing.latent_side(allowance)
            name, notices = processes.first(lambda: default_autoencoder(data, allowance, side))
        if name:
            plan = self._plan_in_latents(data, name, settings, allowance, earlier)
        else:
            plan = PHOTO.plan(data, settings, allowance, earlier)
        plan.data.notices[:0] = notices
        return plan

    def _plan_in_latents(
        self, data: Any, name: str, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        recipe = choose_recipe(settings, None if preparing.has_own_recipe(settings) else RECIPE)
        pictures = _read(data, load_autoencoder(name).factor, settings, allowance, earlier)
        items = LatentSet(pictures, name, settings, allowance, earlier)
        usual = allowance.batch_size(items.codec.layout)
        plan = make_plan(
            self,
            items,
            settings,
            allowance,
            earlier,
            recipe=items.adapt(recipe),
            backbone=BACKBONES["unet-fine"],
            batch_size=min(BATCH, usual) if allowance.device.type == "cpu" else usual,
        )
        finish_seconds = DECODING * (settings.seconds or 0)
        return replace(with_features(plan, items, settings), finish_seconds=finish_seconds)

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> LatentFill:
        return LatentFill(model, data, without_text(settings))

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        """Leave out the sections that would decode several sets of samples, or encode the data."""
        is_slow = model.device.type == "cpu" and not model.codec.network.is_tiny
        settings = replace(settings, n=settings.n or (COMPARED if is_slow else None))
        sets = Sets(model, self.generation, self.read(model, data, settings), settings)
        measures = general.quality, lambda sets: copying(sets, gallery.pairs), general.curves
        return self._comparison(sets, [gallery.gallery, gallery.dino, *measures, fields])
