"""Denoising: Tweedie's posterior mean, draws around it, and SURE's estimate of its error."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import VE, Draws, Level
from undiffuse.core.divergence import FEW_DIMENSIONS, probes
from undiffuse.data.batches import Cutter
from undiffuse.data.geometry import channels_back, channels_first
from undiffuse.data.noise import describe, examine
from undiffuse.errors import InputError
from undiffuse.model.frames import Frames
from undiffuse.objectives.stein import sure
from undiffuse.sampling import Multistep, grid, solve
from undiffuse.sampling.posterior import moments, scatter
from undiffuse.sampling.tiling import OVERLAP
from undiffuse.settings import Denoising

if TYPE_CHECKING:
    from undiffuse.model.model import Model

EXAMINED = 2**21  # Values from which the noise and the error are estimated.
WINDOW = 2**15  # Values of a large frame that SURE differentiates at once.
UNCERTAINTY_DRAWS, DRAW_CALLS = 16, 16


@dataclass(frozen=True)
class Denoised:
    """`mean` and `uncertainty` are shaped as the items, and `samples` as (N, draws, ...)."""

    mean: np.ndarray
    samples: np.ndarray | None
    uncertainty: np.ndarray | None


class Denoise:
    """One denoising of some items. Iterate over it for the results, a batch at a time."""

    def __init__(self, model: Model, data: Any, asked: Denoising) -> None:
        model.needs_arrays("Denoising")
        model.density("Denoising")
        self.model, self.asked = model, asked
        self.frames = frames = Frames(
            model, model.read(data, asked, shaped=False), asked.batch_size
        )
        for start, chunk in frames.items.chunks():
            frames.items.refuse_gaps(start, chunk)
        self._examples, codec = self._sample_of_items(), model.codec
        if asked.noise_std is None and codec.noise is None:
            raise InputError("This model was trained on clean data: give --noise-std, or auto.")
        if asked.noise_std is not None and codec.noise and codec.noise.gain:
            raise InputError("This model has its camera's noise built in: leave --noise-std out.")
        own = codec.noise if asked.noise_std is None else None
        self.noise = own or describe(self._examples, asked.noise_std)
        self.noise_std = float(np.sqrt(np.mean(self.noise.std(self._examples) ** 2)))
        self.notices = list(examine(self._examples, self.noise))
        self.codec, self.level = replace(codec, clip=False), Level.of(1.0, self._ratio())

    def _sample_of_items(self) -> np.ndarray:
        """Some of the items, or of windows a few tiles wide, with their channels first."""
        items, axis, side = self.frames.items, self.frames.axis, None
        if self.frames.tiled:
            shortest = min(min(channels_first(c, axis).shape[2:]) for _, c in items.chunks())
            layout = self.model.codec.layout
            widest = round((WINDOW / layout.channels) ** (1 / len(layout.spatial)))
            side = min(shortest, max(self.frames.side, min(4 * self.frames.side, widest)))
        cut, rng = Cutter(items, axis, side), np.random.default_rng(self.asked.seed)
        sizes = np.array([item.size for item in items.arrays] if side else [cut.size * len(items)])
        count = max(1, min(EXAMINED, sizes.sum()) // cut.size)
        rows = rng.choice(len(items), count, bool(side), sizes / sizes.sum() if side else None)
        return channels_first(cut(rows, rng), axis)

    def _ratio(self) -> float:
        """The one level that describes the noise, once it is encoded."""
        codec, (low, high) = self.model.codec, self.model.denoiser.span
        units = np.sqrt(codec.noise.floor) if codec.noise and not codec.noise.gain else 1.0
        stds = np.ones(1) if self.noise.gain else np.sqrt(self.noise.floor)
        ratios, scales = stds / (units * np.array(codec.scale)), units * np.array(codec.scale)
        if ratios.max() > 1.15 * ratios.min():
            raise InputError(
                "This model needs noise in the same proportion to each channel's scale "
                f"({', '.join(f'{s:.3g}' for s in scales)}): train one with this --noise-std."
            )
        if not 0.9 * low <= ratios.mean() <= high:
            raise InputError(
                f"--noise-std {stds[0]:.4g} is outside what this model knows: "
                f"{low * scales[0]:.4g} to {high * scales[0]:.4g}."
            )
        return max(low, float(ratios.mean()))

    def _estimate(self, y: Tensor) -> Tensor:
        return self.frames.denoiser(
            y, self.level, self.model.labels(self.asked.label, len(y))
        ).clean

    @torch.no_grad()
    def error(self) -> float:
        """SURE's estimate of the RMS error that is left, in the data's units."""
        size, ratio, errors = self._examples[0].size, float(self.level.sigma), []
        step = max(1, self.frames.batch_size * self.codec.layout.size // (OVERLAP * size))
        for start in range(0, len(self._examples), step):
            grids = self._examples[start : start + step]
            y, rows = self.frames.encode(self.codec, grids, True), range(start, start + len(grids))
            if self.noise.gain:
                grids = self.frames.decode(self.codec, self._estimate(y), float)
            units = torch.from_numpy(self.noise.std(grids) / ratio).to(y)
            signs = probes(y, size > FEW_DIMENSIONS, Draws([self.asked.seed, 5], rows, 1))
            errors.append(sure(self._estimate, y, ratio, signs, units))
        return math.sqrt(torch.cat(errors).mean().clamp(min=0))

    def _draws(self, y: Tensor, count: int, draws: Draws) -> Iterator[Tensor]:
        """By the reverse SDE from y; where the model knows no lower level, by Tweedie's moments."""
        denoiser, ratio = self.frames.denoiser, float(self.level.sigma)
        labels, lowest = self.model.labels(self.asked.label, len(y)), denoiser.span[0]
        if ratio < 1.5 * lowest:
            mean, covariance = moments(denoiser, y, self.level, labels)
            yield from (mean + scatter(covariance, draws.normal(y)) for _ in range(count))
            return
        levels = grid("karras", DRAW_CALLS, (max(lowest, min(ratio / 20, 0.03)), ratio), VE())
        yield from (
            solve(denoiser, y, levels, Multistep(2, 1), labels, draws) for _ in range(count)
        )

    @torch.no_grad()
    def _batch(self, rows: range, grids: np.ndarray) -> Denoised:
        frames, asked, codec = self.frames, self.asked, self.codec
        count = max(asked.draws or 0, UNCERTAINTY_DRAWS * asked.uncertainty)
        mean, *samples = (np.empty_like(grids) for _ in range(1 + (asked.draws or 0)))
        spread = np.zeros(grids.shape if asked.uncertainty else 0, np.float32)
        pieces = frames.pieces(grids, frames.batch_size * (4 if count else 32))
        for number, (outer, inner, place) in enumerate(pieces):
            y = frames.encode(codec, grids[outer], True)
            estimate = self._estimate(y)[inner]
            mean[place], exact = (frames.decode(codec, estimate, t) for t in (grids.dtype, float))
            draws = Draws([asked.seed, 6, number], rows, block=max(1, 1024 // y[0].numel()))
            for index, draw in enumerate(self._draws(y, count, draws) if count else ()):
                if index < len(samples):
                    samples[index][place] = frames.decode(codec, draw[inner], grids.dtype)
                if asked.uncertainty:
                    spread[place] += (frames.decode(codec, draw[inner], float) - exact) ** 2 / count
        return Denoised(
            channels_back(mean, frames.axis),
            np.stack([channels_back(s, frames.axis) for s in samples], 1) if samples else None,
            channels_back(np.sqrt(spread, spread), frames.axis) if asked.uncertainty else None,
        )

    def __iter__(self) -> Iterator[Denoised]:
        return (self._batch(*batch) for batch in self.frames.batches())

    def result(self) -> Denoised:
        """For all items at once. What breaks SURE is raised as a warning."""
        batches = self.frames.whole(self, self.notices)
        columns = zip(*(vars(batch).values() for batch in batches), strict=True)
        return Denoised(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]
