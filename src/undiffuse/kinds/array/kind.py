"""The kind of clean arrays."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.export import export
from undiffuse.kinds.array.gaps.filling import IncompleteFill, Inpainting
from undiffuse.kinds.array.gaps.land import require_own_grid, without_permanent_gaps
from undiffuse.kinds.array.gaps.recipe import ARRAY_HEADS
from undiffuse.kinds.array.gaps.report import filling_section
from undiffuse.kinds.array.physical import tails
from undiffuse.kinds.array.physical.choosing import SETTINGS
from undiffuse.kinds.array.physical.linear import with_linear_codec
from undiffuse.kinds.array.scoring import score
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.denoising import Denoise, FoundNoise
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.kind import GridKind
from undiffuse.kinds.grids.noise import describe
from undiffuse.kinds.grids.reading import read_frames
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config, ModelParts
from undiffuse.report.general import Measure
from undiffuse.report.sets import Sets
from undiffuse.sampling.operators import Operator
from undiffuse.settings import (
    Denoising,
    Evaluating,
    Exporting,
    Filling,
    PerChannel,
    Restoring,
    Scoring,
    Training,
)
from undiffuse.training import Budget


def with_gaps_of_real(sets: Sets) -> Sets:
    """Samples get the gaps of real items, by which they could otherwise be told apart."""
    if sets.model.codec.incomplete:
        sets.samples = np.where(np.isnan(sets.real), sets.real, sets.samples)
    return sets


class ArrayKind(GridKind):
    name, subject, codec = "array", "images and arrays", ArrayCodec
    accepts = GridKind.accepts | {"size", "schedule", "weighting", *SETTINGS}
    heads = ARRAY_HEADS
    hints = MappingProxyType(
        {"clean": "give `noise_std` too", "given": "a class is given with `label`"}
    )

    def claims(self, data: Any, settings: Training) -> bool:
        return True

    def continues(self, found: Kind) -> bool:
        """Photographs are arrays too."""
        return isinstance(found, ArrayKind)

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> ArraySet:
        return ArraySet(data, settings, device, init)

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        """Set aside the time that matching heavy tails takes."""
        if not (budget.seconds and isinstance(data, ArraySet) and data.matches_tails):
            return budget
        return replace(
            budget, seconds=budget.seconds - min(tails.LONGEST, tails.SHARE * budget.seconds)
        )

    def find_noise(self, model: ModelParts, stated: PerChannel, grids: np.ndarray) -> FoundNoise:
        if stated is None:
            raise InputError("This model was trained on clean data: give `noise_std`, or auto.")
        noise = describe(grids, stated)
        return FoundNoise(noise, np.sqrt(noise.floor), np.array(model.codec.scale))

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        items = read_frames(model, data, settings)
        require_own_grid(model, items)
        return super().denoise(
            with_linear_codec(without_permanent_gaps(model)),
            items,
            replace(settings, key=None, axes=None, missing=None),
        )

    def restore(
        self, model: ModelParts, observed: Any, operator: Operator, std: float, settings: Restoring
    ) -> np.ndarray:
        return super().restore(with_linear_codec(model), observed, operator, std, settings)

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> Fill:
        return (IncompleteFill if model.codec.incomplete else Inpainting)(model, data, settings)

    def sets(self, model: ModelParts, data: Any, settings: Evaluating) -> Sets:
        return with_gaps_of_real(super().sets(model, data, settings))

    def sections(self, sets: Sets) -> list[Measure]:
        """A model of complete items fills slowly, so that is tested only if `draws` asks for it."""
        asked = sets.settings.draws and sets.reference_conditions is None
        fills = (sets.model.codec.incomplete or asked) and sets.model.config.sampler.has_score
        return [
            *super().sections(sets),
            *([partial(filling_section, fill=self.fill)] if fills else []),
        ]

    def score(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        return score(model, data, settings)

    def export(self, model: ModelParts, path: Path, settings: Exporting) -> dict[str, list[int]]:
        return export(model, path, settings, self.generation)
