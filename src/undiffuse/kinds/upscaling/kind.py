"""The kind of super-resolution models: their training and evaluation."""

import math
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import torch

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.disk.spool import spool
from undiffuse.files.items import Items
from undiffuse.files.photographs.folder import Framing, summarise_headers
from undiffuse.files.sources import read
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.reading import warn_of_notices
from undiffuse.kinds.grids.report import gallery
from undiffuse.kinds.grids.report.fields import fields
from undiffuse.kinds.photo.reading import read_folder, require_pictures
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.upscaling.codec import UpscalingCodec, enlarge, shrink
from undiffuse.kinds.upscaling.generation import DetailGeneration, Model, UpscalingGeneration
from undiffuse.kinds.upscaling.training_set import UpscalingSet
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.report import general
from undiffuse.report.comparison import Report
from undiffuse.report.copying import copying
from undiffuse.report.sets import Sets
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import (
    Evaluating,
    Reading,
    Training,
)

CROP = 48
# The shorter side that larger photographs are shrunk to. At full size a camera's are mostly noise
# and blur, which small pictures lack.
LARGEST = 512
OWN_CONDITION = "is made from the pictures by `upscale`: leave it out"


def _crop(settings: Training, earlier: Config | None) -> int:
    assert settings.upscale
    usual = settings.upscale * max(8, math.ceil(CROP / settings.upscale))
    crop = settings.cropping or (earlier.codec.layout.spatial[0] if earlier else usual)
    if isinstance(crop, tuple) or crop % settings.upscale:
        raise InputError(
            f"`crop` must be one side, and a multiple of `upscale={settings.upscale}`."
        )
    return crop


def _whole(data: Any, crop: int, grey: bool, track: Track = untracked) -> Any:
    framing = Framing((crop, max(crop, LARGEST)), grey, whole=True)
    return read_folder(data, framing, track, classes=False)


class UpscalingKind(Kind):
    """The kind of super-resolution models, which learn from crops of photographs."""

    name, subject, codec = "upscaling", "pictures to enlarge", UpscalingCodec
    accepts = frozenset({"upscale", "crop", "augment", "condition"})
    generation, ending = UpscalingGeneration, ".png --condition small.png"
    abilities = frozenset({"train", "evaluate"})
    hints = MappingProxyType(
        dict.fromkeys(
            ["distill", "calibrate"], "it samples in tiles. For speed, give fewer `steps`"
        )
        | {"verify": "use undiffuse evaluate", "wrap": "its denoiser sees only residuals"}
        | {"size": "it trains on crops of any size, whose side is `crop`"}
    )

    def claims(self, data: Any, settings: Training) -> bool:
        return settings.upscale is not None

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        settings.refuse(["condition"], OWN_CONDITION)
        recipe, crop = choose_recipe(settings), _crop(settings, earlier)
        if not recipe.judged_by_loss:
            raise InputError("`upscale` samples in tiles, which a few-step `objective` cannot.")
        found = summarise_headers(data)
        grey = len(earlier.codec.shape) == 2 if earlier else bool(found and found.grey)
        pictures = _whole(data, crop, grey, allowance.track)
        settings = replace(settings, crop=crop, labels="none")
        items = UpscalingSet(pictures, settings, allowance.device, earlier)
        return make_plan(self, items, settings, allowance, earlier, recipe=recipe)

    def read(self, model: Model, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        codec = model.codec
        items = read(_whole(data, codec.shape[0], len(codec.shape) == 2), "none", reading.key)
        require_pictures(items, "This model")
        if items.arrays[0].ndim != len(codec.shape):
            raise InputError(f"The model takes {codec}, and {items.name(0)} has other channels.")
        return Cropper(warn_of_notices(items), codec.channel_axis, model.crop)

    def report(self, model: Model, data: Any, settings: Evaluating) -> Report:
        """Compare each picture with a sample that is given its shrunk and interpolated copy."""
        settings.refuse(["condition"], OWN_CONDITION)
        cropper, codec = self.read(model, data, settings), model.codec

        def blurred(picture: Any) -> Any:
            x = codec.encode(picture[None])
            spare = [end for side in reversed(x.shape[2:]) for end in (0, -side % codec.factor)]
            small = shrink(torch.nn.functional.pad(x, spare, "replicate"), codec.factor)
            return codec.decode(enlarge(small, codec.factor))[0, : x.shape[2], : x.shape[3]]

        conditions = Items(spool(map(blurred, cropper.items.arrays)), "the small pictures")
        sets = Sets(model, DetailGeneration, cropper, replace(settings, condition=conditions))
        copies = partial(copying, show=gallery.pairs)
        measures = general.quality, general.following, copies, general.steps, general.curves
        return self._comparison(sets, [gallery.gallery, gallery.dino, *measures, fields])
