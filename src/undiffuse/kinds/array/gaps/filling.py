"""Filling the gaps in arrays without noise, with samples whose spread is calibrated."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Draws, Level, Part
from undiffuse.ensembles import inflated
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess
from undiffuse.kinds.array.gaps.head import IncompleteHead
from undiffuse.kinds.array.gaps.land import (
    find_permanent_gaps,
    require_own_grid,
    without_permanent_gaps,
)
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.posterior import solve_from_noise
from undiffuse.parts import ModelParts
from undiffuse.settings import Filling

STEPS = 16  # The default number of sampling steps for items on a grid.


def first_guess_of(denoiser: Denoiser) -> LowRankGuess:
    """Return the first guess of a model that was trained on gaps."""
    assert isinstance(denoiser, IncompleteHead)
    return denoiser.gaussian


@torch.no_grad()
def mean_in_gaps(denoiser: Denoiser, y: Tensor, known: Tensor, condition: Condition) -> Tensor:
    """Predict the mean of encoded items, (B, ...), given y where `known`, in one network call."""
    condition |= Condition(cells=Part(y, known)) | Condition.of(gaps=~known)
    return denoiser(y, Level.of(1.0, 1.0), condition).clean


def sample_in_gaps(
    model: ModelParts[ArrayCodec],
    denoiser: Denoiser,
    y: Tensor,
    known: Tensor,
    condition: Condition,
    steps: int | None,
    draws: Draws,
) -> Tensor:
    """Draw the network's uncalibrated sample of encoded items, given y where `known`.

    The model must have been trained on gaps. Other models use `sample_given`.
    """
    steps = steps or (STEPS if y.ndim > 2 else None)
    condition |= Condition(cells=Part(y, known))
    return solve_from_noise(model, denoiser, y, condition, steps, draws)


class Inpainting(Fill):
    """Inpainting by a model of complete items, with any noise that calibration found lacking."""

    model: ModelParts[ArrayCodec]

    def sample(
        self, y: Tensor, known: Tensor, void: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        codec, sample = self.model.codec, super().sample(y, known, void, condition, draws)
        if not codec.dispersion:
            return sample
        return codec.move_within_limits(sample, sample + codec.dispersion.noise(known, draws))


class IncompleteFill(Fill):
    """Filling by a model that was trained on gaps, whose network is told the known values.

    Without `draws`, each gap gets its mean, in one network call. Permanent gaps stay missing.
    """

    model: ModelParts[ArrayCodec]

    def __init__(self, model: ModelParts[ArrayCodec], data: Any, settings: Filling) -> None:
        self._with_land = model
        super().__init__(without_permanent_gaps(model), data, settings)
        if not (settings.draws or settings.uncertainty):
            settings.refuse(["steps"], "is for samples, and this model gives means: add `draws`")

    @cached_property
    def _land(self) -> np.ndarray | None:
        require_own_grid(self._with_land, self._frames.items)
        return find_permanent_gaps(self._with_land, self._frames.cropper)

    def void(self, grids: np.ndarray) -> np.ndarray:
        return np.broadcast_to(False if self._land is None else self._land, grids.shape)

    def _guess(self, rows: range, grids: np.ndarray) -> np.ndarray:
        return self._filled(rows, grids, 0, self._mean)

    def _mean(
        self, y: Tensor, known: Tensor, void: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        return mean_in_gaps(self._frames.denoiser, y, known, condition)

    def sample(
        self, y: Tensor, known: Tensor, void: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        model, denoiser, steps = self.model, self._frames.denoiser, self.settings.steps
        on_land = condition | Condition.of(gaps=void & ~known)
        sample = sample_in_gaps(model, denoiser, y, known, on_land, steps, draws)
        if not (needed := model.codec.dispersion):
            return sample
        amplitude = needed.amplitude(first_guess_of(model.denoiser), y, known)
        kept = inflated(sample, mean_in_gaps(denoiser, y, known, condition), needed.kept)
        return model.codec.move_within_limits(sample, kept + amplitude * needed.noise(known, draws))
