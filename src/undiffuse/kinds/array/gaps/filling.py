"""Filling the gaps in arrays without noise, with samples whose spread is calibrated."""

from functools import partial
from typing import Any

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
from undiffuse.kinds.grids.filling import Fill, Filler, posterior_filler
from undiffuse.kinds.grids.frames import Frames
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


def _complete_filler(codec: ArrayCodec, frames: Frames, settings: Filling) -> Filler:
    """Inpaint by a model of complete items, and add any noise that calibration found lacking."""
    plain, dispersion = posterior_filler(frames, settings), codec.dispersion
    if not dispersion:
        return plain

    def sample(
        y: Tensor, known: Tensor, land: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        own = plain.sample(y, known, land, condition, draws)
        return codec.move_within_limits(own, own + dispersion.noise(known, draws))

    return Filler(sample)


def _incomplete_filler(model: ModelParts[ArrayCodec], frames: Frames, settings: Filling) -> Filler:
    """Fill by a model that was trained on gaps, whose network is told the known values."""
    require_own_grid(model, frames.items)
    codec, dispersion = model.codec, model.codec.dispersion

    def mean(y: Tensor, known: Tensor, land: Tensor, condition: Condition, draws: Draws) -> Tensor:
        return mean_in_gaps(frames.denoiser, y, known, condition)

    def sample(
        y: Tensor, known: Tensor, land: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        with_land = condition | Condition.of(gaps=land & ~known)
        own = sample_in_gaps(model, frames.denoiser, y, known, with_land, settings.steps, draws)
        if not dispersion:
            return own
        amplitude = dispersion.amplitude(first_guess_of(model.denoiser), y, known)
        kept = inflated(own, mean(y, known, land, condition, draws), dispersion.kept)
        return codec.move_within_limits(own, kept + amplitude * dispersion.noise(known, draws))

    return Filler(sample, mean, find_permanent_gaps(model, frames.cropper))


def fill(model: ModelParts[ArrayCodec], data: Any, settings: Filling) -> Fill:
    """Return the job that fills the gaps in `data`.

    A model of complete items always samples. One that was trained on gaps gives each gap its mean,
    in one network call, unless `draws` asks for samples. Its permanent gaps stay missing.
    """
    if not model.codec.incomplete:
        return Fill(model, data, settings, partial(_complete_filler, model.codec))
    job = Fill(without_permanent_gaps(model), data, settings, partial(_incomplete_filler, model))
    if not (settings.draws or settings.uncertainty):
        settings.refuse(["steps"], "is for samples, and this model gives means: add `draws`")
    return job
