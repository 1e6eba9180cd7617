"""Sampling the gaps in items, given the rest."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.batches.progress import Track
from undiffuse.core import Condition, Draws
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.masks import as_mask
from undiffuse.generation import Conditions
from undiffuse.generation.matching import matched
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.outputs import write_results
from undiffuse.kinds.grids.posterior import iterations, solve_from_noise
from undiffuse.kinds.grids.reading import GridModel, read_frames
from undiffuse.sampling import Posterior, masking
from undiffuse.settings import Filling


class Fill:
    """A `FillingJob`. Iterating gives batches of shape (B, draws, ...)."""

    def __init__(self, model: GridModel, data: Any, settings: Filling) -> None:
        model.require_score("Filling")
        self.model, self.settings = model, settings
        self._frames = Frames(model, read_frames(model, data, settings), settings.batch_size)
        condition = matched(model, settings.condition, self._frames.items)
        self._conditions = Conditions(model, settings.label, condition)
        self._conditions.match(self._frames.cutter)
        self._mask = (
            None if settings.mask is None else as_mask(settings.mask, like=self._frames.items)
        )
        self.count, self.filled = len(self._frames.items), 0
        low, high = np.inf, -np.inf
        for rows, grids in self._frames.batches():
            gaps = self._gaps(rows, grids)
            if (known := grids[~gaps]).size:
                low, high = min(low, float(known.min())), max(high, float(known.max()))
            self.filled += int((gaps & ~self.void(grids)).sum())
            self._frames.items.refuse(np.isinf(grids) & ~gaps, rows.start, "infinity")
        if not self.filled:
            marker = (
                "If a number marks the gaps, give it as `missing`."
                if settings.missing is None
                else f"No value is {settings.missing}."
            )
            besides = " outside the model's permanent gaps" * model.codec.incomplete
            mask = "is not given." if self._mask is None else "is 0 everywhere. Nonzero means fill."
            raise InputError(
                f"There is nothing to fill: the data has no NaN{besides}, and `mask` {mask} "
                f"{marker}"
            )
        if self._mask is not None and self._mask.all():
            raise InputError(
                "`mask` is nonzero everywhere, so nothing is known. Transparency counts as white."
            )
        self.notices = [*self._frames.items.notices, *self._doubts_about_units(low, high)]

    def _doubts_about_units(self, low: float, high: float) -> Iterator[str]:
        least, most = min(self.model.codec.low), max(self.model.codec.high)
        enough = math.prod(self._frames.items.shape_of(0)) > 16
        if enough and not 0.02 < (high - low) / (most - least) < 20:
            yield (
                f"The known values span {low:g} to {high:g}, but the model's data {least:g} to "
                f"{most:g}: are they in the same units?"
            )

    def void(self, grids: np.ndarray) -> np.ndarray:
        """True where a gap in `grids` is to stay one."""
        return np.broadcast_to(False, grids.shape)

    def estimate(
        self, y: Tensor, known: Tensor, void: Tensor, condition: Condition, draws: Draws
    ) -> Tensor:
        """Encoded items that agree with `y` where that is `known`."""
        model, operator = self.model, masking(known)
        std, denoiser = model.codec.noise_level, self._frames.denoiser
        posterior = Posterior(denoiser, operator, operator(y), std, iterations(model))
        return solve_from_noise(model, posterior, y, condition, self.settings.steps, draws)

    def _gaps(self, rows: range, grids: np.ndarray) -> np.ndarray:
        """A mask has an item's shape, with or without its channels, for all items or for each."""
        axis, count = self._frames.axis, self.count
        own = channels_first(self._frames.items.find_gaps(rows), axis)
        if (mask := self._mask) is None:
            return own
        item, spatial = channels_back(grids, axis).shape[1:], grids.shape[2:]
        for shape, its_axis in [(item, axis), (spatial, None)] if spatial else [(item, axis)]:
            if mask.shape in (shape, (1, *shape), (count, *shape)):
                masks = np.broadcast_to(mask, (count, *shape))[rows.start : rows.stop]
                return channels_first(masks, its_axis) | own
        raise InputError(
            f"`mask` has shape {mask.shape}, but must have an item's, {item}, with or without its "
            f"channels, or be one such mask for each of the {count} items."
        )

    def _draw(self, rows: range, grids: np.ndarray, draw: int) -> np.ndarray:
        """A large frame is filled block by block, each given those before it."""
        frames, model, settings = self._frames, self.model, self.settings
        result, gaps, void = grids.copy(), self._gaps(rows, grids), self.void(grids)
        for number, (outer, inner, place) in enumerate(frames.pieces(grids, 4 * frames.batch_size)):
            if not (wanted := gaps[place] & ~void[place]).any():
                continue
            y = frames.encode(np.where(gaps[outer], 0, result[outer]))
            known, its_void = (torch.tensor(mask[outer], device=y.device) for mask in (~gaps, void))
            condition = self._conditions(rows, y.shape[2:], outer)
            draws = Draws([settings.seed, 7, draw, number], rows, max(1, 1024 // y[0].numel()))
            end = self.estimate(y, known, its_void, condition, draws)[inner]
            sampled = frames.decode(model.codec, end, grids.dtype)
            np.copyto(result[place], sampled, where=wanted)
            gaps[place] &= ~wanted
        return channels_back(result, frames.axis)

    def __iter__(self) -> Iterator[np.ndarray]:
        self._frames.require_memory(self.settings.draws, backward=True)
        for rows, grids in self._frames.batches():
            draws = range(self.settings.draws or 1)
            yield np.stack([self._draw(rows, grids, draw) for draw in draws], 1)

    def result(self) -> Any:
        self._frames.require_one_shape()
        draws = self.settings.draws
        self._frames.require_memory(draws, backward=True, whole=True)
        filled = np.concatenate(list(self))
        return self._frames.items.wrap(filled if draws else filled[:, 0], draws)

    def write(self, path: Path, track: Track) -> None:
        batches = ({"samples": batch} for batch in track(self, self.count))
        items, draws = self._frames.items, self.settings.draws or 1
        write_results({"samples": path}, batches, items, self.model.codec, draws)
