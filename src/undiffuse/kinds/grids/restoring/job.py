"""The job behind `restore`: from measurements to posterior draws, their mean and their spread."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.grids.filling import UNCERTAINTY_DRAWS
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.outputs import gather_filled, write_filled
from undiffuse.kinds.grids.reading import GridModel, notices_about_units
from undiffuse.kinds.grids.restoring import blocks, kspace, optics, tomography
from undiffuse.kinds.grids.restoring.blocks import Block, FieldNoise, within
from undiffuse.kinds.grids.restoring.own_operator import measured_by
from undiffuse.kinds.grids.restoring.problem import MOST_SURVEYED, Problem, Size, channel_axis_of
from undiffuse.kinds.grids.restoring.sampler import PosteriorSampler
from undiffuse.kinds.results import Restored
from undiffuse.parts.batches import memory
from undiffuse.parts.batches.cropper import channels_and_size
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.channels import as_type
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.runtime import progress
from undiffuse.sampling.operators import Operator
from undiffuse.settings import Restoring

# The setting that names each instrument, and the function that poses its problem.
INSTRUMENTS: dict[str, Callable[[GridModel, Any, Restoring], Problem]] = {
    "blur": optics.blurred,
    "psf": optics.convolved,
    "downsample": optics.coarse,
    "kspace_mask": kspace.undersampled,
    "angles": tomography.projected,
}
WORKING_BYTES = 500  # For each value of a frame that cannot be cut, as its operator is not local.
GRID_PAIRS, VECTOR_PAIRS = 2, 16  # The pairs of mirrored draws behind a mean. Hand-set.
ROUNDING = 12**-0.5  # The deviation of the error in rounding to a whole number.
MISFIT = (
    "The results do not explain the measurements to within their noise. Check the operator, "
    "`noise_std`, and that the data is in the units that the model was trained on."
)


def _pose(model: GridModel, data: Any, operator: Operator | None, settings: Restoring) -> Problem:
    named = settings.stated(*INSTRUMENTS)
    if len(named) + (operator is not None) != 1:
        *others, last = (f"`{name}`" for name in INSTRUMENTS)
        raise InputError(
            f"Say how the data was measured, with exactly one of {', '.join(others)} and {last}. "
            "Python also takes an operator of your own."
        )
    if operator is not None:
        return measured_by(model, data, operator, settings)
    settings.refuse(["size"], "is for an operator of your own")
    if not model.codec.layout.spatial:
        raise InputError(
            f"`{named[0]}` is for images and grids, but the model's items are vectors of shape "
            f"{model.codec.shape}."
        )
    return INSTRUMENTS[named[0]](model, data, settings)


class Restore:
    """A job that restores items. Iterating over it gives batches with values (B, draws, ...).

    Args:
        model: A model that has a score, which a few-step student does not.
        data: The measurements, or their source.
        operator: The function that made them, unless the settings name an instrument.
        settings: The settings of the call.

    Attributes:
        count: The number of items.
        noise_std: The deviation of the Gaussian noise, as it was stated or estimated.
        notices: Warnings for the user about the data.
    """

    def __init__(
        self, model: GridModel, data: Any, operator: Operator | None, settings: Restoring
    ) -> None:
        model.require_score("Restoring")
        self.model, self.settings = model, settings
        self._problem = problem = _pose(model, data, operator, settings)
        self.count, self.notices = len(problem.results), [*problem.results.notices]
        try:
            self._frames = Frames(model, problem.results, settings.batch_size)
        except InputError as error:
            shape = problem.observed(range(1)).shape[2:]
            if shape == self._size_of_first():
                raise
            raise InputError(f"A measurement of size {shape} does not fit. {error}") from error
        condition = matched_condition(model, settings.condition, problem.results)
        self._conditions = Conditions(model, settings.label, condition)
        self._conditions.match(self._frames.cropper)
        self._is_cut = bool(model.crop and problem.reach)
        # A condition's grid ends with the frame, so nothing beyond it can be sampled.
        self._beyond = self._is_cut and self._conditions.frame_sizes is None
        if not self._is_cut:
            largest = max(math.prod(shape) for _, shape in problem.results.shapes())
            memory.require(WORKING_BYTES * largest)
        self._sampler = cache(self._make_sampler)
        self._survey()

    def _size_of_first(self) -> Size:
        results = self._problem.results
        axis = channel_axis_of(self.model, results)
        return tuple(channels_and_size(results.shape_of(0), axis)[1])

    def _survey(self) -> None:
        """Check the measurements, and find their noise and whether the data's range holds."""
        problem, settings, codec = self._problem, self.settings, self.model.codec
        low, high, estimates = math.inf, -math.inf, []
        estimator = None if settings.noise_gain or settings.noise_std is not None else problem.noise
        for rows in self._spans(MOST_SURVEYED):
            y = problem.observed(rows)
            problem.results.refuse(np.isinf(y), rows.start, "infinity")
            problem.results.refuse(np.isnan(y).reshape(len(y), -1).all(1), rows.start, "only NaN")
            low, high = min(low, np.nanmin(y.real)), max(high, np.nanmax(y.real))
            if estimator:
                estimates.append(estimator(y))
        stated = float(np.median(estimates)) if estimates else settings.noise_std or 0.0
        self.noise_std = max(stated, ROUNDING * problem.rounded)
        self._clip = codec.clip
        if problem.reach:
            self.notices += notices_about_units(codec, low, high, problem.results)
            slack = 6 * math.sqrt(self.noise_std**2 + settings.noise_gain * abs(high))
            self._clip &= bool(min(codec.low) - slack <= low and high <= max(codec.high) + slack)

    def _make_sampler(self, size: Size) -> PosteriorSampler:
        return PosteriorSampler(
            self.model, self._problem, self.settings, size, self.noise_std, not self._beyond
        )

    def _spans(self, values: int) -> list[range]:
        """Return the rows of each batch, for batches of about so many `values`."""
        items = self._problem.results
        size = max(1, values // math.prod(items.shape_of(0))) if items.alike else 1
        return [*spans(self.count, self.count if self._problem.together else size)]

    def _blocks(self, size: Size) -> list[Block]:
        problem, sides = self._problem, self.model.codec.layout.spatial
        if not (self._is_cut and problem.reach):
            return [blocks.whole(size)]
        return [*blocks.cut(size, sides, problem.reach, problem.factor, self._beyond)]

    @property
    def _members(self) -> tuple[list[tuple[int, int]], int]:
        """The number and the sign of each draw to make, and how many of them give the values.

        A mean takes pairs of draws with opposite noise, whose errors cancel to first order. Draws
        for the uncertainty are independent, so they have the sign 1.
        """
        settings = self.settings
        usual = GRID_PAIRS if self.model.codec.layout.spatial else VECTOR_PAIRS
        count = settings.draws or (2 * usual if settings.mean else 1)
        made = [(i // 2, (-1) ** i) if settings.mean else (i, 1) for i in range(count)]
        more = range(made[-1][0] + 1, UNCERTAINTY_DRAWS * settings.uncertainty)
        return [*made, *((number, 1) for number in more)], count

    def _draws(self, rows: range, observed: np.ndarray, block: Block) -> Iterator[np.ndarray]:
        """Yield each of `_members` for the core of a block, as floats: (B, C, ...)."""
        problem, sampler = self._problem, self._sampler(block.size)
        if self._is_cut and problem.reach:
            observed = blocks.measured_in(block, observed, problem.reach, problem.factor)
        dtype = np.complex64 if observed.dtype.kind == "c" else np.float32
        y, (members, _) = torch.from_numpy(np.array(observed, dtype, order="C")), self._members
        condition = self._conditions(rows, block.size, within(block.outer))
        shared = max(1, 1024 // self.model.codec.layout.size)
        codec = replace(self.model.codec, clip=self._clip)
        for number, sign in progress.steps(members, len(members)):
            key, outer = [self.settings.seed, 7, number], block.outer if self._is_cut else None
            x = sampler.draw(y, condition, FieldNoise(key, rows, shared, sign, outer), self._clip)
            if number == 0 and (sampler.misfit(x, y) > 3 or x.abs().mean() > 30):
                warnings.warn(MISFIT, stacklevel=2)
            yield self._frames.decode(codec, x[within(block.core, block.outer)], np.float64)

    def _batch(self, rows: range) -> Restored:
        """Restore the items `rows`, and measure their uncertainty if it is asked for."""
        settings, results, axis = self.settings, self._problem.results, self._frames.axis
        (members, count), observed = self._members, self._problem.observed(rows)
        shape = results.shape_of(rows.start)
        kept = np.empty((len(rows), self._kept or 1, *shape), results.dtype)
        deviations = np.empty((len(rows), *shape), np.float32) if settings.uncertainty else None
        values = [channels_first(each, axis) for each in kept.swapaxes(0, 1)]  # These are views.
        parts = self._blocks(values[0].shape[2:])
        for block in progress.steps(parts, len(parts)):
            place, total, mean, squares, seen = within(block.core), 0.0, 0.0, 0.0, 0
            for index, draw in enumerate(self._draws(rows, observed, block)):
                if index < count and settings.mean:
                    total = total + draw / count
                elif index < count:
                    values[index][place] = as_type(draw, results.dtype)
                if members[index][1] == 1:  # Welford's recurrence, which holds one at a time.
                    offset, seen = draw - mean, seen + 1
                    mean = mean + offset / seen
                    squares = squares + offset * (draw - mean)
            if settings.mean:
                values[0][place] = as_type(np.asarray(total), results.dtype)
            if deviations is not None:  # Student's t, as the draws' variance is itself uncertain.
                channels_first(deviations, axis)[place] = np.sqrt(squares / (seen - 3))
        return Restored(kept, deviations)

    def __iter__(self) -> Iterator[Restored]:
        self._frames.require_memory(self._kept, backward=True)
        return map(self._batch, self._batches)

    @property
    def _kept(self) -> int | None:
        """The number of draws that the user gets for each item, or None for no such axis."""
        return None if self.settings.mean else self.settings.draws

    @property
    def _batches(self) -> list[range]:
        particles = self._sampler(self._blocks(self._size_of_first())[0].size).particles
        return self._spans(self._frames.batch_size * self.model.codec.layout.size // particles)

    def _tracked(self) -> Iterator[Restored]:
        return progress.track(self, self.count, len(self._batches[0]))

    def result(self) -> Any:
        """Return all restored items, inside a `Restored` if `uncertainty` is asked for."""
        self._frames.require_one_shape()
        self._frames.require_memory(self._kept, backward=True, whole=True)
        return gather_filled(list(self._tracked()), self._frames.items, self._kept)

    def write(self, paths: dict[str, Path]) -> None:
        """Write each field of `Restored` that `paths` names to its path."""
        write_filled(paths, self._tracked(), self._frames.items, self.model.codec, self._kept)
