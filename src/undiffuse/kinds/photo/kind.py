"""The kind of photographs."""

from typing import Any

import torch

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.batches.cutter import Cutter
from undiffuse.batches.progress import Track
from undiffuse.core.layout import Layout
from undiffuse.core.processes import team
from undiffuse.files.photographs import survey
from undiffuse.kinds.array.kind import ArrayKind
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo.generation import PhotoGeneration
from undiffuse.kinds.photo.preparing import Photographs
from undiffuse.kinds.photo.reading import affordable_side, framing_of, read_folder
from undiffuse.kinds.photo.training_set import PhotoSet
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config, ModelParts
from undiffuse.recipes import Recipe, photographs
from undiffuse.settings import Reading, Scoring, Training

# With any of these, pictures are taken as plain arrays.
FOR_ARRAYS = ("crop", "alpha", "condition", "periodic", "missing", "channel_axis")
BATCH = 16  # Hand-set: a short run gains more from updates than from their precision.


class PhotoKind(ArrayKind):
    """Arrays whose defaults serve the eye. They are asked for by `perceptual`, or by the files."""

    name, subject = "photo", "photographs"
    accepts = ArrayKind.accepts - set(FOR_ARRAYS) | {"perceptual"}
    generation, ending = PhotoGeneration, ".png"

    def claims(self, data: Any, settings: Training) -> bool:
        if settings.perceptual:
            return True
        found = None if settings.stated(*FOR_ARRAYS) else survey(data)
        return bool(found and found.photographs)

    def prepare(
        self,
        data: Any,
        settings: Training,
        allowance: Allowance,
        earlier: Config | None,
        track: Track,
    ) -> Photographs:
        items = preparing.pictures(data, settings, earlier, track, affordable_side(allowance))
        return preparing.described(items, settings, allowance.device, track)

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> PhotoSet:
        return PhotoSet(data, settings, device, init)

    def recipe(self, settings: Training) -> Recipe:
        return (
            super().recipe(settings) if preparing.has_own_recipe(settings) else photographs.RECIPE
        )

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return super().backbone("unet-patches" if name == "auto" else name, layout)

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        if allowance.device.type != "cpu":
            return max(super().batch_size(data, allowance), 2 * BATCH * team.size)
        return max(BATCH, super().batch_size(data, allowance))

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cutter:
        return super().read(model, read_folder(data, framing_of(model.codec)), reading, labels)

    def score(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        return super().score(model, read_folder(data, framing_of(model.codec)), settings)
