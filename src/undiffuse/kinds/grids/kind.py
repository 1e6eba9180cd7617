"""The abilities and the report that clean and noisy arrays share."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from undiffuse.files.arrays.named_axes import may_have_names
from undiffuse.files.geometry import channels_back
from undiffuse.kinds.abilities import GENERAL
from undiffuse.kinds.base import Kind
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.kinds.grids.reading import (
    GridModel,
    array_like_items,
    mark_or_refuse_gaps,
    read_exactly,
    read_frames,
    warn_of_notices,
    with_channel,
)
from undiffuse.kinds.grids.report import gallery
from undiffuse.kinds.grids.report.fields import fields
from undiffuse.kinds.grids.report.skill import skill
from undiffuse.kinds.grids.restoring import Restore
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Conditions, Generation, Writer
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.report.comparison import Report
from undiffuse.report.general import Measure, usual_sections
from undiffuse.report.sets import Sets
from undiffuse.sampling.encoding import encode
from undiffuse.sampling.operators import Operator
from undiffuse.settings import (
    Encoding,
    Evaluating,
    Filling,
    Reading,
    Restoring,
)


class GridKind(Kind):
    """The base of the kinds whose items are arrays, and whose codec is a `ChannelCodec`."""

    accepts = frozenset(
        {"labels", "condition", "crop", "alpha", "clip", "periodic", "head", "noise", "augment"}
        | {"from_", "axes", "draws", "condition_key", "uncertainty", "wrap", "reward"}
    )
    abilities = GENERAL | {"fill", "restore", "encode", "frames"}
    generation: ClassVar[type[Generation]] = GridGeneration

    def read(self, model: GridModel, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        if not model.crop:
            return Cropper(read_exactly(model, data, reading, labels), model.codec.channel_axis)
        items = warn_of_notices(read_frames(model, data, reading, labels))
        frames = Frames(model, mark_or_refuse_gaps(model, with_channel(items, model.codec)))
        return Cropper(frames.items, frames.axis, model.crop)

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        sets = self.sets(model, data, settings)
        return self._comparison(sets, self.sections(sets))

    def sets(self, model: ModelParts, data: Any, settings: Evaluating) -> Sets:
        """Return the samples and the real items that the report compares."""
        cropper = self.read(model, data, settings)
        settings = replace(
            settings, condition=matched_condition(model, settings.condition, cropper.items)
        )
        return Sets(model, self.generation, cropper, settings)

    def fill(self, model: GridModel, data: Any, settings: Filling) -> Fill:
        return Fill(model, data, settings)

    def restore(
        self, model: ModelParts, data: Any, operator: Operator | None, settings: Restoring
    ) -> Restore:
        return Restore(model, data, operator, settings)

    def encode(self, model: GridModel, items: Any, settings: Encoding) -> np.ndarray:
        denoiser, codec = model.require_score("Encoding"), model.codec
        if may_have_names(items):
            items = read_exactly(model, items, Reading()).arrays
        items, conditions = (
            array_like_items(codec, items, "The data", codec.incomplete),
            Conditions(model, settings.label),
        )
        span, noises = model.config.sampler.whole_span(denoiser), []
        for rows in spans(len(items), model.batch_size()):
            clean = codec.encode(items[rows]).to(model.device)
            noises.append(encode(denoiser, clean, span, settings.steps, conditions(rows)))
        return channels_back(torch.cat(noises).cpu().numpy(), codec.channel_axis)

    def frames(self, writer: Writer) -> np.ndarray:
        assert writer.frames
        return writer.frames()

    def sections(self, sets: Sets) -> list[Measure]:
        """Return the sections of the report."""
        pictures: list[Measure] = [gallery.gallery]
        if gallery.are_images(sets):
            pictures.append(gallery.dino)
        if sets.reference_conditions is not None:
            pictures.append(skill)
        return [*pictures, *usual_sections(sets, gallery.pairs), fields]
