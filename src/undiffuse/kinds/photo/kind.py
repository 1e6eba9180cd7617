"""The kind for photographs, whose one network has two modes.

Given an image's embedding, the network is trained for the eye, with a loss in a pretrained
network's features. Without one it is a plain denoiser, so the jobs that need a score still have it.
A sample's starting noise decides its embedding, so a student and its ONNX graph need no more input.
"""

from dataclasses import replace
from typing import Any

from undiffuse.backbones import BACKBONES
from undiffuse.backbones.sizing import Allowance
from undiffuse.files.photographs.captioning import has_captions
from undiffuse.files.photographs.folder import summarise_headers
from undiffuse.kinds.array.kind import ArrayKind, with_final_steps
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo.generation import PhotoGeneration
from undiffuse.kinds.photo.reading import affordable_side, framing_of, read_folder
from undiffuse.kinds.photo.recipe import RECIPE
from undiffuse.kinds.photo.training_set import PhotoSet
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.results import ScoreBatches
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.settings import Denoising, Filling, Reading, Scoring, Training

# With any of these, pictures are taken as plain arrays.
FOR_ARRAYS = ("crop", "alpha", "condition", "periodic", "missing", "channel_axis")
FOR_TEXT = frozenset({"captions", "prompt", "negative_prompt", "prompts"})
BATCH, LARGEST_ON_CPU = 24, 32  # Hand-set: a short run gains more from updates than from precision.
MOST_BATCHED = 2**22  # Values in such a batch.


def with_features(plan: Plan, items: PhotoSet, settings: Training) -> Plan:
    """Add to a plan the alignment loss, the stored representations and the final steps."""
    return replace(
        with_final_steps(plan, items, settings),
        with_auxiliary_loss=items.with_alignment,
        attachments=items.attachments(),
    )


def without_text(settings: Filling) -> Filling:
    """Return the settings of a fill, which is decided by the known pixels and takes no prompt."""
    settings.refuse(["prompt", "negative_prompt"], "guides the fills only of a published pipeline")
    return settings


class PhotoKind(ArrayKind):
    """The kind of photographs, whose defaults aim at samples that look good.

    It claims a folder of photographs or of captioned images, and any images with `perceptual`.
    """

    name, subject = "photo", "photographs"
    accepts = ArrayKind.accepts - set(FOR_ARRAYS) | {"perceptual"} | FOR_TEXT
    inherits = ("head", "schedule")
    generation, ending = PhotoGeneration, ".png"

    def claims(self, data: Any, settings: Training) -> bool:
        if settings.perceptual or settings.captions or settings.prompt:
            return True
        found = None if settings.stated(*FOR_ARRAYS) else summarise_headers(data)
        return bool(found and (found.photographs or has_captions(data, settings)))

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        own = preparing.has_own_recipe(settings)
        recipe = choose_recipe(settings, None if own else RECIPE)
        side = affordable_side(allowance)
        pictures = preparing.read_images(data, settings, earlier, allowance.track, side)
        items = PhotoSet(pictures, settings, allowance, earlier)
        layout = items.codec.layout
        usual = allowance.batch_size(layout)
        usual = min(usual, LARGEST_ON_CPU) if allowance.device.type == "cpu" else usual
        plan = make_plan(
            self,
            items,
            settings,
            allowance,
            earlier,
            recipe=items.adapt(recipe),
            backbone=BACKBONES["unet-patches"],
            batch_size=max(min(BATCH, MOST_BATCHED // layout.size), usual),
        )
        return with_features(plan, items, settings)

    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return super().read(model, read_folder(data, framing_of(model.codec)), reading, labels)

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> Fill:
        return super().fill(model, data, without_text(settings))

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> Denoise:
        job = super().denoise(model, data, settings)
        if model.config.head == "direct":
            job.notices.append(
                "This model was trained for sampling, and blurs fine detail. To remove faint "
                "noise, train with `crop`."
            )
        return job

    def likelihood(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        every = read_folder(data, framing_of(model.codec), classes=False)
        return super().likelihood(model, every, settings)
