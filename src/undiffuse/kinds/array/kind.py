"""The kind for arrays without noise, which claims whatever data no other kind does.

A missing value stays NaN all the way to the loss, so cropping and augmentation need no second array
of weights. The objective hides each gap from a head that is told which values are known, noisy or
hidden, and a likelihood is that head's marginal.
"""

from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from undiffuse.backbones import BACKBONES
from undiffuse.backbones.sizing import Allowance
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.denoising import denoise
from undiffuse.kinds.array.export import export
from undiffuse.kinds.array.gaps.filling import fill
from undiffuse.kinds.array.gaps.recipe import ARRAY_HEADS
from undiffuse.kinds.array.gaps.report import filling_section
from undiffuse.kinds.array.physical import tails
from undiffuse.kinds.array.physical.choosing import SETTINGS
from undiffuse.kinds.array.pictures import below_mixture, fit_mixture
from undiffuse.kinds.array.scoring import score
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.kind import GridKind
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.results import ScoreBatches
from undiffuse.parts import Config, ModelParts
from undiffuse.report.general import Measure
from undiffuse.report.sets import Sets
from undiffuse.settings import (
    Denoising,
    Evaluating,
    Exporting,
    Filling,
    Scoring,
    Training,
)


def with_gaps_of_real(sets: Sets) -> Sets:
    """Give samples the missing values of real items, which would otherwise tell them apart."""
    if (gaps := np.isnan(sets.real)).any():
        sets.samples = np.where(gaps, sets.real, sets.samples)
    return sets


def with_final_steps(plan: Plan, items: ArraySet, settings: Training) -> Plan:
    """Add to the end of a run the calibration of fills and tails, and the choice of guidance."""
    seconds = min(tails.LONGEST, tails.SHARE * (settings.seconds or 0))
    return replace(
        plan,
        finish=items.calibrated_codec,
        finish_seconds=seconds if items.matches_tails else 0.0,
        judge=items.judge if items.chooses_guidance else None,
    )


class ArrayKind(GridKind):
    """The kind of images, vectors and other arrays without noise. It claims what no other does."""

    name, subject = "array", "images and arrays"
    codec: ClassVar[type[ArrayCodec]] = ArrayCodec
    accepts = GridKind.accepts | {"size", "schedule", "weighting", *SETTINGS}
    abilities = GridKind.abilities | {"denoise", "likelihood", "export"}
    heads = ARRAY_HEADS
    hints = MappingProxyType(
        {
            "clean": "give `noise_std` too",
            "given": "a class is given with `label`",
            "lora": "for a U-Net on pixels, sample the LoRA's own folder",
        }
    )

    def claims(self, data: Any, settings: Training) -> bool:
        return True

    def continues(self, found: Kind) -> bool:
        """Accept photographs and vectors with a condition too, as they are also arrays."""
        return isinstance(found, ArrayKind)

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        recipe, items = choose_recipe(settings), ArraySet(data, settings, allowance.device, earlier)
        recipe, is_ours = items.adapt(recipe), not earlier or earlier.fitted_prior
        mixture = fit_mixture(items, recipe, allowance.seconds) if is_ours else None
        recipe = below_mixture(recipe, settings) if mixture else recipe
        backbone = BACKBONES["unet-inverted"] if mixture else None
        plan = make_plan(
            self, items, settings, allowance, earlier, recipe=recipe, backbone=backbone
        )
        return with_final_steps(replace(plan, mixture=mixture), items, settings)

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        return denoise(model, data, settings)

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> Fill:
        return fill(model, data, settings)

    def sets(self, model: ModelParts, data: Any, settings: Evaluating) -> Sets:
        return with_gaps_of_real(super().sets(model, data, settings))

    def sections(self, sets: Sets) -> list[Measure]:
        """Add a test of filling, which for complete items is slow and needs `draws`."""
        asked = sets.settings.draws and sets.reference_conditions is None
        fills = (sets.model.codec.incomplete or asked) and sets.model.config.sampler.has_score
        return [*super().sections(sets), *([filling_section] if fills else [])]

    def likelihood(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        return score(model, data, settings)

    def export(self, model: ModelParts, path: Path, settings: Exporting) -> dict[str, list[int]]:
        return export(model, path, settings, self.generation)
