"""Filling by a model that was trained on gaps, and so can be told what is known."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws, Level, Part
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.land import land_of, landless, require_own_grid
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.posterior import solve_from_noise
from undiffuse.parts import ModelParts
from undiffuse.settings import Filling

STEPS = 16  # For grids.


class Completion(Fill):
    """Without `draws`, a gap gets its mean, in one call. Land is left as it is."""

    model: ModelParts[ArrayCodec]

    def __init__(self, model: ModelParts[ArrayCodec], data: Any, settings: Filling) -> None:
        self._with_land = model
        super().__init__(landless(model), data, settings)
        if not (settings.draws or settings.uncertainty):
            settings.refuse(["steps"], "is for samples, and this model gives means: add `draws`")

    @cached_property
    def _land(self) -> np.ndarray | None:
        require_own_grid(self._with_land, self._frames.items)
        return land_of(self._with_land, self._frames.cutter)

    def void(self, grids: np.ndarray) -> np.ndarray:
        return np.broadcast_to(False if self._land is None else self._land, grids.shape)

    def _guess(self, rows: range, grids: np.ndarray) -> np.ndarray:
        return self._filled(rows, grids, 0, self._mean)

    @torch.no_grad()
    def _mean(
        self, y: Tensor, known: Tensor, void: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        condition |= Condition(cells=Part(y, known)) | Condition.of(gaps=~known)
        return self._frames.denoiser(y, Level.of(1.0, 1.0), condition).clean

    def sample(
        self, y: Tensor, known: Tensor, void: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        condition |= Condition(cells=Part(y, known)) | Condition.of(gaps=void & ~known)
        steps = self.settings.steps or (STEPS if y.ndim > 2 else None)
        return solve_from_noise(self.model, self._frames.denoiser, y, condition, steps, draws)
