"""The kind of clean arrays."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from undiffuse.batches.cutter import Cutter
from undiffuse.errors import InputError
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.export import export
from undiffuse.kinds.array.scoring import score
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.denoising import FoundNoise
from undiffuse.kinds.grids.kind import GridKind
from undiffuse.kinds.grids.noise import describe
from undiffuse.kinds.grids.training_set import GridSet
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.training_set import Judge
from undiffuse.parts import Config, ModelParts
from undiffuse.recipes import Profile
from undiffuse.report.distances import discrepancy
from undiffuse.report.features import features
from undiffuse.settings import Exporting, PerChannel, Scoring, Training

SMALLEST_JUDGED = 24  # The side of pictures. Smaller ones are learned well without guidance.


class ArraySet(GridSet[ArrayCodec]):
    """Whole pictures of 8 bits, which are made to be looked at, may get a default guidance."""

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        super().__init__(data, settings, device, init)
        layout, plain = self.codec.layout, not (self.cutter.crop or self.condition)
        pictures = self.codec.dtype == "uint8" and len(layout.spatial) == 2
        self.selects = plain and pictures and min(layout.spatial) >= SMALLEST_JUDGED

    def judge(self) -> Judge | None:
        reference = features(self.load(self.judged_rows(), None))
        return lambda samples: discrepancy(reference, features(samples))

    def fit(self, cutter: Cutter, settings: Training) -> tuple[ArrayCodec, list[str]]:
        return ArrayCodec.fit(
            cutter.items, self._examples, cutter.axis, settings.clip, self._held_out
        ), []

    @cached_property
    def profile(self) -> Profile:
        bins = self.codec.bins
        return replace(super().profile, bin_width=float(bins.width.min()) if bins else None)


class ArrayKind(GridKind):
    name, subject, codec = "array", "images and arrays", ArrayCodec
    accepts = GridKind.accepts | {"size", "schedule", "weighting"}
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

    def find_noise(self, model: ModelParts, stated: PerChannel, grids: np.ndarray) -> FoundNoise:
        if stated is None:
            raise InputError("This model was trained on clean data: give `noise_std`, or auto.")
        noise = describe(grids, stated)
        return FoundNoise(noise, np.sqrt(noise.floor), np.array(model.codec.scale))

    def score(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        return score(model, data, settings)

    def export(self, model: ModelParts, path: Path, settings: Exporting) -> dict[str, list[int]]:
        return export(model, path, settings, self.generation)
