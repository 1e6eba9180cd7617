"""The kind of downscaling models: recognising their data, training and evaluation."""

from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.sources import read
from undiffuse.kinds.array import KIND as ARRAY
from undiffuse.kinds.array.gaps.recipe import ARRAY_HEADS
from undiffuse.kinds.array.kind import with_gaps_of_real
from undiffuse.kinds.array.physical.choosing import SETTINGS
from undiffuse.kinds.base import Kind
from undiffuse.kinds.downscaling.coarse import Model, enlarge
from undiffuse.kinds.downscaling.codec import DownscalingCodec
from undiffuse.kinds.downscaling.generation import DownscalingGeneration, InflatedGeneration
from undiffuse.kinds.downscaling.training_set import DownscalingSet, require_pairs
from undiffuse.kinds.grids.report import gallery
from undiffuse.kinds.grids.report.fields import fields
from undiffuse.kinds.grids.report.skill import skill
from undiffuse.kinds.grids.training_conditions import condition_axis
from undiffuse.kinds.grids.training_set import channels_of
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper, channels_and_size
from undiffuse.parts.generation.conditions import read_condition
from undiffuse.report import general
from undiffuse.report.comparison import Report
from undiffuse.report.copying import copying
from undiffuse.report.sets import Sets
from undiffuse.settings import (
    Evaluating,
    Reading,
    Training,
)


def _interpolation(sets: Sets, grids: np.ndarray) -> np.ndarray | None:
    """Return the cubic interpolation of the coarse fields, if they are of the same quantities."""
    codec = sets.model.codec
    coarse, channels = codec.coarse, len(codec.low)
    if len(coarse.low) != channels or np.any(np.greater(coarse.low, codec.high)):
        return None
    if np.any(np.less(coarse.high, codec.low)):
        return None
    return coarse.values(torch.from_numpy(grids[:, :channels]))


class DownscalingKind(Kind):
    """The kind of models that draw fine fields given coarse ones, and are trained on crops."""

    name, subject, codec = "downscaling", "fields to make finer", DownscalingCodec
    accepts = frozenset(
        {
            "condition",
            "condition_key",
            "crop",
            "axes",
            "draws",
            "augment",
            "labels",
            "clip",
            *SETTINGS,
        }
    )
    generation, ending = DownscalingGeneration, ".npy --condition coarse.npy"
    hints = MappingProxyType(
        dict.fromkeys(["likelihood", "denoise", "fill"], "for that, train without `crop`")
        | dict.fromkeys(
            ["distill", "calibrate"], "it samples in tiles. For speed, give fewer `steps`"
        )
        | {"verify": "use undiffuse evaluate", "wrap": "its denoiser sees only residuals"}
    )
    heads = ARRAY_HEADS
    abilities = frozenset({"train", "evaluate"})

    def claims(self, data: Any, settings: Training) -> bool:
        """Claim data that is cropped, and has a condition on a coarser grid."""
        if not settings.crop or settings.condition is None:
            return False
        if settings.stated("noise_std", "noise_gain", "upscale", "autoencoder"):
            return False
        how: dict[str, Any] = {
            "axes": settings.axes,
            "crop": settings.cropping,
            "alpha": settings.alpha,
        }
        items = read(data, "none", settings.key, axis=settings.channel_axis, **how)
        fine = Cropper(items, channels_of(items, settings), settings.cropping)
        given = read_condition(settings.condition, len(fine.sides), vars(settings))
        coarse, size = (
            channels_and_size(given.shape_of(0), condition_axis(given, fine))[1],
            fine.spatial(0),
        )
        return len(coarse) == len(size) and coarse != size and all(np.less_equal(coarse, size))

    def continues(self, found: Kind) -> bool:
        """Accept plain arrays too, so that the training set can ask for the missing condition."""
        return found in (self, ARRAY)

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        recipe = choose_recipe(settings)
        if not recipe.is_regression:
            raise InputError("Downscaling is learned by `objective` edm, ddpm, score or flow.")
        items = DownscalingSet(data, settings, allowance.device, earlier)
        plan = make_plan(self, items, settings, allowance, earlier, recipe=items.adapt(recipe))
        return replace(plan, finish=items.calibrated_codec)

    def read(self, model: Model, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return ARRAY.read(model, data, reading, labels)

    def report(self, model: Model, data: Any, settings: Evaluating) -> Report:
        cropper = self.read(model, data, settings)
        enlarged = enlarge(model, settings.condition, cropper.items)
        require_pairs(cropper, enlarged)
        settings = replace(settings, condition=enlarged, n=settings.n or 128)
        sets = with_gaps_of_real(Sets(model, InflatedGeneration, cropper, settings))
        ensembles = partial(skill, baseline=_interpolation)
        copies = partial(copying, show=gallery.pairs)
        sections = gallery.gallery, ensembles, general.quality, copies, general.curves, fields
        return self._comparison(sets, sections)
