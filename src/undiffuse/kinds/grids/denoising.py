"""Denoising: Tweedie's posterior mean, draws around it, and SURE's estimate of its error."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import VE, Condition, Denoiser, Draws, Level
from undiffuse.core.divergence import FEW_DIMENSIONS, probes
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.noise import Noise, NoiseCheck, background, is_stated
from undiffuse.kinds.grids.noise.response import Estimator, posterior_variance, response
from undiffuse.kinds.grids.outputs import write_results
from undiffuse.kinds.grids.reading import GridModel, mark_or_refuse_gaps, read_frames
from undiffuse.kinds.results import Denoised
from undiffuse.parts.batches.completing import interpolated
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched
from undiffuse.runtime.progress import Track, track
from undiffuse.sampling import Multistep, grid, solve
from undiffuse.sampling.posterior import moments, scatter
from undiffuse.sampling.tiling import OVERLAP, Window
from undiffuse.settings import Denoising

EXAMINED = 2**20  # Values from which the noise and the error are estimated.
WINDOW = 2**15  # Values of a large frame that SURE probes at once.
UNCERTAINTY_DRAWS, DRAW_CALLS = 16, 16
# Of SURE. Its root is within 25% of the true one if it is no more than 36% too high or 78% too low,
# and its errors are mostly of the second sort.
TOLERANCE = 0.5
# The most variance that is removed, over that found, by a model of stronger noise. 2 would do harm.
MOST_REMOVED = 1.5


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
        items = mark_or_refuse_gaps(model, read_frames(model, data, settings))
        self._frames = Frames(model, items, settings.batch_size)
        self._conditions = Conditions(
            model, settings.label, matched(model, settings.condition, items)
        )
        self._conditions.match(self._frames.cropper)
        self._choose_examples()
        found = find_noise(self._examples)
        self.noise = found.noise
        self._noisy = ~background(self._examples)
        deviations = self.noise.std(self._examples)[self._noisy if self._noisy.any() else ...]
        self.noise_std = float(np.sqrt(np.mean(deviations**2)))
        given = ["noise_std"] if is_stated(settings.noise_std) else []
        trained_with = model.config.training.get("settings", {}).get("noise_std")
        self._given = is_stated(trained_with if settings.noise_std is None else settings.noise_std)
        distinct = self._values // model.codec.layout.channels
        self._examination = NoiseCheck(self._examples, self.noise, distinct)
        self.notices = [
            *items.notices,
            *([] if self._incomplete else self._examination.notices(given)),
        ]
        if self.noise.gain and settings.noise_std is not None:
            self.notices.append("This model has its camera's noise built in, and uses that.")
        self._codec = replace(model.codec, clip=False)
        ratio = self._ratio(found, bool(given))
        fainter = float(np.mean(found.deviations / found.units)) / ratio
        self._level = Level.of(1.0, ratio)
        self._removed = self.noise.removed * min(1.0, MOST_REMOVED * fainter**2)

    def _choose_examples(self) -> None:
        """All of the items if they are few; or else some, or windows a few tiles wide."""
        frames, items = self._frames, self._frames.items
        rng = np.random.default_rng(self.settings.seed)
        if items.alike:
            sizes = np.broadcast_to(math.prod(items.shape_of(0)), len(items))
        else:
            sizes = np.array([math.prod(items.shape_of(row)) for row in range(len(items))])
        if not frames.tiled or (items.alike and sizes.sum() <= EXAMINED):
            cropper = Cropper(items, frames.axis)
            self._rows = rng.permutation(len(items))[: max(1, EXAMINED // cropper.size)]
        else:
            shortest = np.min([frames.cropper.spatial(row) for row, _ in items.shapes()], 0)
            layout = self.model.codec.layout
            widest = round((WINDOW / layout.channels) ** (1 / len(layout.spatial)))
            wanted = np.clip(widest, frames.sides, np.multiply(4, frames.sides))
            cropper = Cropper(items, frames.axis, tuple(np.minimum(shortest, wanted).tolist()))
            count = max(1, min(EXAMINED, 4 * sizes.sum()) // cropper.size)
            self._rows = rng.choice(len(items), count, p=sizes / sizes.sum())
        self._corners = cropper.corners(self._rows, rng)
        examples = channels_first(cropper.at(self._rows, self._corners), frames.axis)
        self._values = int(sizes.sum())
        self._incomplete = self.model.codec.incomplete and bool(np.isnan(examples).any())
        self._examples = interpolated(examples, 1) if self._incomplete else examples

    def _condition_of_examples(self, numbers: range) -> Condition:
        if self._corners is None:
            return self._conditions(self._rows[numbers], self._examples.shape[2:])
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

    def denoiser(self) -> Denoiser:
        """Of the blocks that `pieces` gives."""
        return self._frames.denoiser

    def quick_denoisers(self) -> list[Denoiser]:
        """Some that are like `denoiser` and cost less, to be probed many times."""
        frames = self._frames
        stride = [side - side // 8 for side in frames.sides]
        return [frames.in_tiles(stride)]

    def pieces(self, grids: np.ndarray, drawing: bool) -> Iterator[tuple[Window, Window, Window]]:
        """As `blocks`. Draws keep a graph, so theirs are smaller."""
        return self._frames.pieces(grids, self._frames.batch_size * (4 if drawing else 32))

    def optimism(self) -> float:
        """How far SURE may fall short on these items, as a share of the noise's variance."""
        return 0.0

    def inflation(self) -> float:
        """The variance of the noise that the network expects, over that which the items have."""
        return 1.0

    def _mean(self, denoiser: Denoiser, grids: np.ndarray, condition: Condition) -> Tensor:
        """Give the encoded estimate, which takes only a share of Tweedie's step if in doubt."""
        y = self._frames.encode(grids)
        return y.lerp(denoiser(y, self._level, condition).clean, self._removed)

    def _estimator(self, denoiser: Denoiser, condition: Condition) -> Estimator:
        def estimate(grids: np.ndarray) -> np.ndarray:
            return self._frames.decode(self._codec, self._mean(denoiser, grids, condition), float)

        return estimate

    @cached_property
    @torch.no_grad()
    def _risk(self) -> tuple[float, float]:
        """SURE's mean squared error outside any background, and the standard error of that."""
        size, lags, errors = self._examples[0].size, self.noise.correlation or (), []
        at_once = max(1, self._frames.batch_size * self._codec.layout.size // (OVERLAP * size))
        for numbers in spans(len(self._examples), at_once):
            y = self._examples[numbers].astype(float)
            estimate = self._estimator(self.denoiser(), self._condition_of_examples(numbers))
            at, variance = estimate(y), self.noise.variance(y)
            draws = Draws([self.settings.seed, 5], numbers, 1)
            signs = probes(torch.from_numpy(y), size > FEW_DIMENSIONS, draws).contiguous().numpy()
            deviation = np.sqrt(variance)
            products = [z * response(estimate, y, at, deviation, lags, z) for z in signs]
            diagonal = deviation * np.mean(products, 0)
            risks = (at - y) ** 2 - variance + 2 * diagonal
            errors.append(risks[self._noisy[numbers]].astype(np.float32))
        each = np.concatenate(errors)
        rounding = (self._examples.dtype.kind != "f") / 12
        standard_error = each.std(dtype=float) / math.sqrt(min(len(each), self._values))
        return float(each.mean(dtype=float)) + rounding, float(standard_error)

    def doubt(self) -> str | None:
        if self._incomplete:
            return "the data has gaps"
        if not self._noisy.any():
            return "the data is all constant areas, which have no noise"
        variance = self.noise_std**2
        memorised = self.optimism() * variance
        misjudged = self._examination.variance_error(self._given) * variance
        # Denoising at least halves the variance, so large doubts need no call of the network.
        large = max(memorised, misjudged) > TOLERANCE * variance / 2
        risk, chance = (0.0, 0.0) if large else self._risk
        doubts = {
            "the model was trained on these items, and may have learned some of their noise: take "
            "it from others": memorised,
            "the noise is not known exactly enough, beside so small an error": misjudged,
            "there are too few values to measure so small an error": 2 * chance,
        }
        trusted = math.hypot(*doubts.values()) < TOLERANCE * risk
        return None if trusted else max(doubts, key=doubts.__getitem__)

    def error(self) -> float:
        return math.nan if self.doubt() else math.sqrt(self._risk[0])

    def _draws(self, y: Tensor, condition: Condition, count: int, draws: Draws) -> Iterator[Tensor]:
        """By the reverse SDE from y; where the model knows no lower level, by Tweedie's moments."""
        denoiser, ratio = self._frames.denoiser, float(self._level.sigma)
        lowest = denoiser.span[0]
        if ratio < 1.5 * lowest:
            mean, covariance = moments(denoiser, y, self._level, condition)
            return (mean + scatter(covariance, draws.normal(y)) for _ in range(count))
        levels = grid("karras", DRAW_CALLS, (max(lowest, min(ratio / 20, 0.03)), ratio), VE())
        return (solve(denoiser, y, levels, Multistep(2, 1), condition, draws) for _ in range(count))

    def _variance(
        self, y: np.ndarray, mean: np.ndarray, condition: Condition, key: list[int]
    ) -> np.ndarray:
        """Of each value of a large frame. The noise goes by the true brightness."""
        estimates = [self._estimator(denoiser, condition) for denoiser in self.quick_denoisers()]
        rng, lags = np.random.default_rng(key), self.noise.correlation or ()
        return self.inflation() * posterior_variance(estimates, y, self.noise.std(mean), lags, rng)

    @torch.no_grad()
    def _batch(self, rows: range, grids: np.ndarray) -> Denoised:
        frames, settings, codec = self._frames, self.settings, self._codec
        probed = settings.uncertainty and frames.tiled
        count = max(settings.draws or 0, UNCERTAINTY_DRAWS * (settings.uncertainty and not probed))
        gaps = np.isnan(grids) if self.model.codec.incomplete else None
        grids = grids if gaps is None else interpolated(grids, 1)
        mean, *samples = (np.empty_like(grids) for _ in range(1 + (settings.draws or 0)))
        variance = np.zeros(grids.shape if settings.uncertainty else 0, np.float32)

        def given(outer: Window) -> Condition:
            condition = self._conditions(rows, grids[outer].shape[2:], outer)
            if gaps is None:
                return condition
            return condition | Condition.of(
                gaps=torch.tensor(gaps[outer], device=self.model.device)
            )

        centre, kept = np.empty(grids.shape if count else 0), np.empty(grids.shape, bool)
        for number, (outer, inner, place) in enumerate(self.pieces(grids, drawing=False)):
            condition, kept[place] = given(outer), background(grids[outer])[inner]
            estimate = self._mean(self.denoiser(), grids[outer], condition)
            mean[place] = frames.decode(codec, estimate[inner], grids.dtype)
            if count:
                centre[place] = frames.decode(codec, estimate[inner], float)
            if probed:
                unrounded = frames.decode(codec, estimate, float)
                key = [settings.seed, 8, number, rows.start]
                variance[place] = self._variance(grids[outer], unrounded, condition, key)[inner]
                variance[place] += (grids.dtype.kind != "f") / 12  # Of the mean's rounding.
        for number, (outer, inner, place) in enumerate(self.pieces(grids, True) if count else ()):
            y = frames.encode(grids[outer])
            draws = Draws([settings.seed, 6, number], rows, block=max(1, 1024 // y[0].numel()))
            for index, draw in enumerate(self._draws(y, given(outer), count, draws)):
                if index < len(samples):
                    samples[index][place] = frames.decode(codec, draw[inner], grids.dtype)
                if settings.uncertainty and not probed:
                    offset = frames.decode(codec, draw[inner], float) - centre[place]
                    variance[place] += offset**2 / count
        for result in mean, *samples:
            np.copyto(result, grids, where=kept)
        if settings.uncertainty:
            variance[kept] = 0
        deviation = np.sqrt(variance, out=variance)
        if gaps is not None and gaps.any():
            for result in (mean, *samples, *[deviation] * settings.uncertainty):
                result[gaps] = np.nan
        return Denoised(
            channels_back(mean, frames.axis),
            np.stack([channels_back(s, frames.axis) for s in samples], 1) if samples else None,
            channels_back(deviation, frames.axis) if settings.uncertainty else None,
        )

    def __iter__(self) -> Iterator[Denoised]:
        self._frames.require_memory(self.settings.draws, backward=False)
        for batch in self._frames.batches():
            yield self._batch(*batch)

    def result(self) -> Denoised:
        self._frames.require_one_shape()
        self._frames.require_memory(self.settings.draws, backward=False, whole=True)
        for notice in self.notices:
            warnings.warn(notice, stacklevel=2)
        batches = list(track(self, len(self._frames.items)))

        def joined(name: str) -> Any:
            parts = [getattr(batch, name) for batch in batches]
            if parts[0] is None:
                return None
            draws = self.settings.draws if name == "samples" else None
            items = self._frames.items
            if name == "uncertainty":
                return items.wrap_deviations(np.concatenate(parts))
            return items.wrap(np.concatenate(parts), draws)

        return Denoised(joined("mean"), joined("samples"), joined("uncertainty"))

    def write(self, paths: dict[str, Path], track: Track) -> None:
        items = self._frames.items
        batches = map(vars, track(self, len(items)))
        write_results(paths, batches, items, self.model.codec, self.settings.draws or 1)
