"""Denoising: Tweedie's posterior mean, draws around it, and SURE's estimate of its error."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.batches.cutter import Cutter
from undiffuse.batches.progress import Track
from undiffuse.batches.rows import spans
from undiffuse.core import VE, Condition, Draws, Level
from undiffuse.core.divergence import FEW_DIMENSIONS, probes
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.generation import Conditions
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.noise import Noise, examine, is_stated
from undiffuse.kinds.grids.outputs import write_results
from undiffuse.kinds.grids.reading import GridModel, read_frames
from undiffuse.kinds.results import Denoised
from undiffuse.objectives.stein import sure
from undiffuse.sampling import Multistep, grid, solve
from undiffuse.sampling.posterior import moments, scatter
from undiffuse.sampling.tiling import OVERLAP, Window
from undiffuse.settings import Denoising

EXAMINED = 2**21  # Values from which the noise and the error are estimated.
WINDOW = 2**15  # Values of a large frame that SURE differentiates at once.
UNCERTAINTY_DRAWS, DRAW_CALLS = 16, 16


class FoundNoise(NamedTuple):
    """The items' noise; and for each channel, its deviation and one encoded unit, on one scale."""

    noise: Noise
    deviations: np.ndarray
    units: np.ndarray


class Denoise:
    """A `DenoisingJob`. `find_noise` gets some of the items, with their channels first."""

    def __init__(
        self,
        model: GridModel,
        data: Any,
        settings: Denoising,
        find_noise: Callable[[np.ndarray], FoundNoise],
    ) -> None:
        model.require_score("Denoising")
        self.model, self.settings = model, settings
        self._frames = Frames(model, read_frames(model, data, settings), settings.batch_size)
        self._frames.items.refuse_gaps()
        self._conditions = Conditions(model, settings.label, settings.condition)
        self._conditions.match(self._frames.cutter)
        self._choose_examples()
        found = find_noise(self._examples)
        self.noise = found.noise
        self.noise_std = float(np.sqrt(np.mean(self.noise.std(self._examples) ** 2)))
        given = ["noise_std"] if is_stated(settings.noise_std) else []
        self.notices = [*self._frames.items.notices, *examine(self._examples, self.noise, given)]
        self._codec = replace(model.codec, clip=False)
        self._level = Level.of(1.0, self._ratio(found, bool(given)))

    def _choose_examples(self) -> None:
        """Some of the items, or of windows a few tiles wide."""
        frames, items, sides = self._frames, self._frames.items, None
        rng = np.random.default_rng(self.settings.seed)
        if frames.tiled:
            shortest = np.min([frames.cutter.spatial(row) for row, _ in items.shapes()], 0)
            layout = self.model.codec.layout
            widest = round((WINDOW / layout.channels) ** (1 / len(layout.spatial)))
            wanted = np.clip(widest, frames.sides, np.multiply(4, frames.sides))
            sides = tuple(np.minimum(shortest, wanted).tolist())
        cutter = Cutter(items, frames.axis, sides)
        each = (math.prod(items.shape_of(row)) for row in range(len(items)))
        sizes = np.array([*each] if sides else [cutter.size * len(items)])
        count = max(1, min(EXAMINED, sizes.sum()) // cutter.size)
        self._rows = rng.choice(
            len(items), count, bool(sides), sizes / sizes.sum() if sides else None
        )
        self._corners = cutter.corners(self._rows, rng)
        self._examples = channels_first(cutter.at(self._rows, self._corners), frames.axis)

    def _condition_of_examples(self, numbers: range) -> Condition:
        if self._corners is None:
            return self._conditions(self._rows[numbers])
        spatial, parts = self._examples.shape[2:], []
        for number in numbers:
            window: Window = (
                ...,
                *map(slice, self._corners[number], self._corners[number] + spatial),
            )
            parts.append(self._conditions(self._rows[[number]], spatial, window))
        return Condition.join(parts)

    def _ratio(self, found: FoundNoise, given: bool) -> float:
        """The one level that describes the noise, once it is encoded.

        What the model does not know is refused if it was `given`. An estimate gets the nearest.
        """
        (low, high), ratios = self.model.denoiser.span, found.deviations / found.units
        ratio, doubts = min(high, max(low, float(ratios.mean()))), []
        if ratios.max() > 1.15 * ratios.min():
            scales = ", ".join(f"{unit:.3g}" for unit in found.units)
            doubts.append(
                f"This model needs noise in the same proportion to each channel's scale "
                f"({scales}): train one with this `noise_std`."
            )
        if not 0.9 * low <= ratios.mean() <= high:
            deviation = f"{found.deviations[0]:.4g}"
            subject = f"`noise_std={deviation}`" if given else f"The estimated noise, {deviation},"
            doubts.append(
                f"{subject} is outside what this model knows: "
                f"{low * found.units[0]:.4g} to {high * found.units[0]:.4g}."
            )
        if doubts and given:
            raise InputError(doubts[0])
        used = ratio * found.units[0]
        self.notices += [f"{doubt} It denoises as for noise of {used:.4g}." for doubt in doubts]
        return ratio

    def _estimator(self, condition: Condition) -> Callable[[Tensor], Tensor]:
        denoiser = self._frames.denoiser
        return lambda y: denoiser(y, self._level, condition).clean

    @torch.no_grad()
    def error(self) -> float:
        frames, size, ratio = self._frames, self._examples[0].size, float(self._level.sigma)
        at_once = max(1, frames.batch_size * self._codec.layout.size // (OVERLAP * size))
        errors = []
        for numbers in spans(len(self._examples), at_once):
            grids = self._examples[numbers]
            y, estimate = (
                frames.encode(grids),
                self._estimator(self._condition_of_examples(numbers)),
            )
            if self.noise.gain:  # The noise goes by the true brightness.
                grids = frames.decode(self._codec, estimate(y), float)
            units = torch.from_numpy(self.noise.std(grids) / ratio).to(y)
            signs = probes(y, size > FEW_DIMENSIONS, Draws([self.settings.seed, 5], numbers, 1))
            errors.append(sure(estimate, y, ratio, signs, units))
        return math.sqrt(torch.cat(errors).mean().clamp(min=0))

    def _draws(self, y: Tensor, condition: Condition, count: int, draws: Draws) -> Iterator[Tensor]:
        """By the reverse SDE from y; where the model knows no lower level, by Tweedie's moments."""
        denoiser, ratio = self._frames.denoiser, float(self._level.sigma)
        lowest = denoiser.span[0]
        if ratio < 1.5 * lowest:
            mean, covariance = moments(denoiser, y, self._level, condition)
            return (mean + scatter(covariance, draws.normal(y)) for _ in range(count))
        levels = grid("karras", DRAW_CALLS, (max(lowest, min(ratio / 20, 0.03)), ratio), VE())
        return (solve(denoiser, y, levels, Multistep(2, 1), condition, draws) for _ in range(count))

    @torch.no_grad()
    def _batch(self, rows: range, grids: np.ndarray) -> Denoised:
        frames, settings, codec = self._frames, self.settings, self._codec
        count = max(settings.draws or 0, UNCERTAINTY_DRAWS if settings.uncertainty else 0)
        mean, *samples = (np.empty_like(grids) for _ in range(1 + (settings.draws or 0)))
        variance = np.zeros(grids.shape if settings.uncertainty else 0, np.float32)
        pieces = frames.pieces(grids, frames.batch_size * (4 if count else 32))
        for number, (outer, inner, place) in enumerate(pieces):
            y = frames.encode(grids[outer])
            condition = self._conditions(rows, y.shape[2:], outer)
            estimate = self._estimator(condition)(y)[inner]
            mean[place] = frames.decode(codec, estimate, grids.dtype)
            if not count:
                continue
            unrounded = frames.decode(codec, estimate, float)
            draws = Draws([settings.seed, 6, number], rows, block=max(1, 1024 // y[0].numel()))
            for index, draw in enumerate(self._draws(y, condition, count, draws)):
                if index < len(samples):
                    samples[index][place] = frames.decode(codec, draw[inner], grids.dtype)
                if settings.uncertainty:
                    offset = frames.decode(codec, draw[inner], float) - unrounded
                    variance[place] += offset**2 / count
        deviation = np.sqrt(variance, out=variance)
        return Denoised(
            channels_back(mean, frames.axis),
            np.stack([channels_back(s, frames.axis) for s in samples], 1) if samples else None,
            channels_back(deviation, frames.axis) if settings.uncertainty else None,
        )

    def __iter__(self) -> Iterator[Denoised]:
        return (self._batch(*batch) for batch in self._frames.batches())

    def result(self) -> Denoised:
        self._frames.require_one_shape()
        for notice in self.notices:
            warnings.warn(notice, stacklevel=2)
        batches = list(self)

        def joined(name: str) -> Any:
            parts = [getattr(batch, name) for batch in batches]
            if parts[0] is None:
                return None
            draws = self.settings.draws if name == "samples" else None
            return self._frames.items.wrap(np.concatenate(parts), draws)

        return Denoised(joined("mean"), joined("samples"), joined("uncertainty"))

    def write(self, paths: dict[str, Path], track: Track) -> None:
        items = self._frames.items
        batches = map(vars, track(self, len(items)))
        write_results(paths, batches, items, self.model.codec, self.settings.draws or 1)
