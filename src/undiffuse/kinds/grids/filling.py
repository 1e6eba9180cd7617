"""Inpainting: sampling the missing or masked values of items, given the known ones."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.masks import as_mask
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.outputs import gather_filled, write_filled
from undiffuse.kinds.grids.posterior import sample_given
from undiffuse.kinds.grids.reading import GridModel, notices_about_units, read_frames
from undiffuse.kinds.results import Filled
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.runtime.progress import Track, track
from undiffuse.settings import Filling

UNCERTAINTY_DRAWS = 16  # The fewest samples from which a standard deviation is taken.
# A function of (y, known, permanent gaps, condition, draws) that returns y with its gaps filled.
Estimate = Callable[[Tensor, Tensor, Tensor, Condition, Draws], Tensor]


class Filler(NamedTuple):
    """The way in which one model fills the gaps of encoded items.

    Attributes:
        sample: A function that draws items which agree with the known values.
        mean: A function that predicts the mean of such items, if the model has one.
        permanent_gaps: A mask of the places that stay missing, such as land: (C, *spatial).
    """

    sample: Estimate
    mean: Estimate | None = None
    permanent_gaps: np.ndarray | None = None


def posterior_filler(frames: Frames, settings: Filling) -> Filler:
    """Return the filler that any diffusion model has, which samples by `Posterior` guidance."""

    def sample(y: Tensor, known: Tensor, _: Tensor, condition: Condition, draws: Draws) -> Tensor:
        model, denoiser = frames.model, frames.denoiser
        return sample_given(model, denoiser, y, known, condition, settings.steps, draws)

    return Filler(sample)


class Fill:
    """A job that fills gaps. Iterating over it gives batches with values of shape (B, draws, ...).

    Args:
        model: A model that has a score, which a few-step student does not.
        data: The items, or their source.
        settings: The settings of the call.
        make_filler: A function that builds the model's `Filler` for the items.

    Attributes:
        count: The number of items.
        filled: The number of values to fill.
        notices: Warnings for the user about the data.
    """

    def __init__(
        self,
        model: GridModel,
        data: Any,
        settings: Filling,
        make_filler: Callable[[Frames, Filling], Filler] = posterior_filler,
    ) -> None:
        model.require_score("Filling")
        self.model, self.settings = model, settings
        self._frames = Frames(model, read_frames(model, data, settings), settings.batch_size)
        condition = matched_condition(model, settings.condition, self._frames.items)
        self._conditions = Conditions(model, settings.label, condition)
        self._conditions.match(self._frames.cropper)
        self._mask = (
            None if settings.mask is None else as_mask(settings.mask, like=self._frames.items)
        )
        self._filler = make_filler(self._frames, settings)
        self.count, self.filled = len(self._frames.items), 0
        low, high, any_gaps = np.inf, -np.inf, False
        for rows, grids in self._frames.batches():
            gaps = self._gaps(rows, grids)
            any_gaps |= bool(gaps.any())
            if (known := grids[~gaps]).size:
                low, high = min(low, float(known.min())), max(high, float(known.max()))
            self.filled += int((gaps & ~self._permanent_gaps(grids)).sum())
            self._frames.items.refuse(np.isinf(grids) & ~gaps, rows.start, "infinity")
        if not self.filled:
            marker = (
                "If a number marks the gaps, give it as `missing`."
                if settings.missing is None
                else f"No value is {settings.missing}."
            )
            besides = " outside the model's permanent gaps" * any_gaps
            mask = "is not given." if self._mask is None else "is 0 everywhere. Nonzero means fill."
            raise InputError(
                f"There is nothing to fill: the data has no NaN{besides}, and `mask` {mask} "
                f"{marker}"
            )
        if self._mask is not None and self._mask.all():
            raise InputError(
                "`mask` is nonzero everywhere, so nothing is known. Transparency counts as white."
            )
        items = self._frames.items
        self.notices = [*items.notices, *notices_about_units(model.codec, low, high, items)]

    def _permanent_gaps(self, grids: np.ndarray) -> np.ndarray:
        """Return a mask of the permanent gaps in `grids`, which are not filled."""
        mask = self._filler.permanent_gaps
        return np.broadcast_to(False if mask is None else mask, grids.shape)

    def _gaps(self, rows: range, grids: np.ndarray) -> np.ndarray:
        """Return a mask of the items' missing and masked values, with its channels first.

        A mask has an item's shape, with or without its channels, for all items or for each.
        """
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
        """Return the items with their gaps filled by sample number `draw`."""
        return self._fill_with(rows, grids, draw, self._filler.sample)

    def _fill_with(
        self, rows: range, grids: np.ndarray, draw: int, estimate: Estimate
    ) -> np.ndarray:
        """Fill items by `estimate`. A large frame's blocks are each given those before it."""
        frames, model, settings = self._frames, self.model, self.settings
        result, gaps, land = grids.copy(), self._gaps(rows, grids), self._permanent_gaps(grids)
        for number, (outer, inner, place) in enumerate(frames.pieces(grids, 4 * frames.batch_size)):
            if not (wanted := gaps[place] & ~land[place]).any():
                continue
            y = frames.encode(np.where(gaps[outer], 0, result[outer]))
            known, its_land = (torch.tensor(mask[outer], device=y.device) for mask in (~gaps, land))
            condition = self._conditions(rows, y.shape[2:], outer)
            draws = Draws([settings.seed, 7, draw, number], rows, max(1, 1024 // y[0].numel()))
            end = estimate(y, known, its_land, condition, draws)[inner]
            sampled = frames.decode(model.codec, end, grids.dtype)
            np.copyto(result[place], sampled, where=wanted)
            gaps[place] &= ~wanted
        return channels_back(result, frames.axis)

    def _batch(self, rows: range, grids: np.ndarray) -> Filled:
        """Fill the items `rows`, and measure their uncertainty if it is asked for."""
        settings, predict = self.settings, self._filler.mean
        kept = [self._fill_with(rows, grids, 0, predict)] if predict and not settings.draws else []
        wanted = settings.draws or 1
        count = max(wanted - len(kept), UNCERTAINTY_DRAWS * settings.uncertainty)
        mean = squares = np.zeros(())
        for draw in range(count):
            member = self._draw(rows, grids, draw)
            kept += [member] * (len(kept) < wanted)
            if settings.uncertainty:  # Welford's recurrence, which holds one member at a time.
                offset = member - mean
                mean = mean + offset / (draw + 1)
                squares = squares + offset * (member - mean)
        if not settings.uncertainty:
            return Filled(np.stack(kept, 1), None)
        stays = self._gaps(rows, grids) & self._permanent_gaps(grids)
        stays = channels_back(stays, self._frames.axis)
        deviation = np.sqrt(np.where(stays, np.nan, squares) / (count - 1))
        return Filled(np.stack(kept, 1), deviation.astype(np.float32))

    def __iter__(self) -> Iterator[Filled]:
        self._frames.require_memory(self.settings.draws, backward=True)
        for batch in self._frames.batches():
            yield self._batch(*batch)

    def result(self) -> Any:
        """Return all filled items, inside a `Filled` if `uncertainty` is asked for."""
        self._frames.require_one_shape()
        draws, items = self.settings.draws, self._frames.items
        self._frames.require_memory(draws, backward=True, whole=True)
        return gather_filled(list(track(self, self.count)), items, draws)

    def write(self, paths: dict[str, Path], track: Track) -> None:
        """Write each field of `Filled` that `paths` names to its path."""
        items, draws = self._frames.items, self.settings.draws
        write_filled(paths, track(self, self.count), items, self.model.codec, draws)
