"""The kind of photographs."""

from typing import Any

import torch

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.files.photographs.folder import summarise_headers
from undiffuse.kinds.array.kind import ArrayKind
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo import recipe as photographs
from undiffuse.kinds.photo.generation import PhotoGeneration
from undiffuse.kinds.photo.preparing import Photographs
from undiffuse.kinds.photo.reading import affordable_side, framing_of, read_folder
from undiffuse.kinds.photo.training_set import PhotoSet
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.layout import Layout
from undiffuse.recipes import Recipe
from undiffuse.runtime.progress import Track
from undiffuse.settings import Denoising, Reading, Scoring, Training

# With any of these, pictures are taken as plain arrays.
FOR_ARRAYS = ("crop", "alpha", "condition", "periodic", "missing", "channel_axis")
BATCH = 16  # Hand-set: a short run gains more from updates than from their precision.
MOST_BATCHED = 2**22  # Values in such a batch.


class PhotoKind(ArrayKind):
    """Arrays whose defaults serve the eye. They are asked for by `perceptual`, or by the files."""

    name, subject = "photo", "photographs"
    accepts = ArrayKind.accepts - set(FOR_ARRAYS) | {"perceptual"}
    inherits = ("head", "schedule")
    generation, ending = PhotoGeneration, ".png"

    def claims(self, data: Any, settings: Training) -> bool:
        if settings.perceptual:
            return True
        found = None if settings.stated(*FOR_ARRAYS) else summarise_headers(data)
        return bool(found and found.photographs)

    def prepare(
        self,
        data: Any,
        settings: Training,
        allowance: Allowance,
        earlier: Config | None,
        track: Track,
    ) -> Photographs:
        items = preparing.read_images(data, settings, earlier, track, affordable_side(allowance))
        return preparing.with_embeddings(items, settings, allowance.device, track)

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
        usual = super().batch_size(data, allowance)
        return max(min(BATCH, MOST_BATCHED // data.codec.layout.size), usual)

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return super().read(model, read_folder(data, framing_of(model.codec)), reading, labels)

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        job = super().denoise(model, data, settings)
        if model.config.head == "direct":
            job.notices.append(
                "This model was trained for sampling, and blurs fine detail. To remove faint "
                "noise, train with `crop`."
            )
        return job

    def score(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        every = read_folder(data, framing_of(model.codec), classes=False)
        return super().score(model, every, settings)
