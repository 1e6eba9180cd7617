"""The training set of arrays without noise, which may have missing values."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.files.limits import MOST_VALUES
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.gaps.learning import FromComplete, FromIncomplete, Learning
from undiffuse.kinds.array.physical.choosing import choose_transforms
from undiffuse.kinds.array.physical.tails import match_tails
from undiffuse.kinds.array.statistics import ItemStatistics
from undiffuse.kinds.grids.training_set import GridSet, Picked
from undiffuse.kinds.plan import Judge
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.recipes import Profile, Recipe
from undiffuse.report.distances import whitened_mmd
from undiffuse.report.features import features
from undiffuse.settings import Training

SMALLEST_JUDGED = 24  # The side of pictures. Smaller ones are learned well without guidance.
FEWEST_JUDGED = 100


def fit_codec(
    cropper: Cropper, examples: np.ndarray, held_out: np.ndarray, settings: Training
) -> ArrayCodec:
    """Fit a codec to the items of `cropper`, whose missing values are NaN."""
    survey = ItemStatistics(cropper, held_out)
    low, high, axis = survey.low, survey.high, cropper.axis
    codec = replace(
        ArrayCodec.between(low, high, examples, axis, settings.clip, cropper.items.origin),
        transforms=choose_transforms(channels_first(examples, axis), low, high, settings),
        missing=survey.missing,
        void=survey.void,
    )
    return codec.with_moments(examples) if codec.transforms else codec


class ArraySet(GridSet[ArrayCodec]):
    """A training set of arrays, whose batches have NaN where values are missing.

    For whole 8-bit images, which are made to be looked at, `chooses_guidance` is true: the run then
    ends by choosing a default guidance.
    """

    takes_gaps = True

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> None:
        super().__init__(data, settings, device, init)
        self._learning: Learning = (
            FromIncomplete(self.examples_with_gaps(), settings)
            if self.codec.incomplete
            else FromComplete(settings)
        )
        layout, plain = self.codec.layout, not (self.cropper.crop or self.condition)
        pictures = self.codec.dtype == "uint8" and len(layout.spatial) == 2
        self.chooses_guidance = plain and pictures and min(layout.spatial) >= SMALLEST_JUDGED

    def judged_rows(self) -> np.ndarray:
        """Return the validation items, or any items if those are too few to tell sets apart."""
        held_out = self.split.held_out
        rows = held_out if len(held_out) >= FEWEST_JUDGED else np.arange(len(self.items))
        most = max(FEWEST_JUDGED, min(1000, 4 * MOST_VALUES // self.cropper.size))
        return np.sort(rows[:most])

    def judge(self) -> Judge | None:
        """Build the distance between samples and real items by which guidance is chosen."""
        reference = features(self.load(self.judged_rows(), None))
        return lambda samples: whitened_mmd(reference, features(samples))

    def fit(self, cropper: Cropper, settings: Training) -> tuple[ArrayCodec, list[str]]:
        return fit_codec(cropper, self._examples, self._held_out, settings), []

    def widened(self, codec: ArrayCodec, cropper: Cropper) -> ArrayCodec:
        """Extend an earlier codec to the new data's range and missing values."""
        survey = ItemStatistics(cropper, self._held_out)
        if survey.missing and not codec.incomplete:
            raise InputError(
                f"{cropper.items.origin} has NaN or other gaps, and the earlier model was trained "
                "without any: train a new one."
            )
        low, high = np.minimum(survey.low, codec.low), np.maximum(survey.high, codec.high)
        transforms = [
            t.for_fine_tuning(*ends) for t, *ends in zip(codec.transforms, low, high, strict=False)
        ]
        codec = replace(codec, low=low.tolist(), high=high.tolist(), transforms=transforms)
        return replace(codec, missing=survey.missing or codec.missing, void=survey.void)

    def adapt(self, recipe: Recipe) -> Recipe:
        """Return the recipe, with the head and the loss for missing values if there are any."""
        return self._learning.adapt(recipe)

    def examples_with_gaps(self) -> Tensor:
        """Return the encoded examples, with NaN where values are missing."""
        return super().encoded_examples()

    def encoded_examples(self) -> Tensor:
        return self._learning.complete(self.examples_with_gaps())

    def initialise(self, head: Head) -> None:
        super().initialise(head)
        self._learning.initialise(head)

    @property
    def matches_tails(self) -> bool:
        """True if the run ends by matching the tails of its samples to the data's.

        A conditional model never does, as its condition decides the tails.
        """
        return not self.condition and self.codec.is_nonlinear

    def calibrated_codec(self, model: ModelParts) -> ArrayCodec:
        """Return the codec with its tails matched, and with its draws in gaps calibrated."""
        held_out = len(self.split.held_out) > 0
        cases = partial(self.batch, seed=self.seed, number=0, held_out=held_out)
        codec = replace(model.codec, dispersion=self._learning.calibrate(model, cases, held_out))
        if not self.matches_tails:
            return codec
        transforms = match_tails(model, self.cropper, self.split.trained, self.seed)
        return replace(codec, transforms=transforms)

    @cached_property
    def profile(self) -> Profile:
        bins = self.codec.bins
        return replace(super().profile, bin_width=float(bins.width.min()) if bins else None)

    def summary(self) -> str:
        return ", with ".join([super().summary(), *self.codec.remarks()])

    def assemble(self, items: Tensor, picked: Picked) -> tuple[Tensor, Condition]:
        """Add a little noise to any point mass, such as zero rain, to give it a density."""
        items, condition = super().assemble(items, picked)
        if any(transform.point_masses for transform in self.codec.transforms):
            items = items + self.codec.point_mass_widths(items) * picked.normal(items)
        return items, condition
