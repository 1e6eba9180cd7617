"""The job that denoises the user's items, batch by batch and block by block."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import VE, Condition, Denoiser, Draws, Level
from undiffuse.files.geometry import channels_back
from undiffuse.files.items import Items
from undiffuse.kinds.grids.denoising.covering import Covering
from undiffuse.kinds.grids.denoising.examples import Examples
from undiffuse.kinds.grids.denoising.level import FoundNoise
from undiffuse.kinds.grids.denoising.risk import stein_risk
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.noise import NoiseCheck, background, is_stated
from undiffuse.kinds.grids.noise.response import Estimator, posterior_variance
from undiffuse.kinds.grids.outputs import write_results
from undiffuse.kinds.grids.reading import GridModel, mark_or_refuse_gaps
from undiffuse.kinds.results import Denoised
from undiffuse.parts.batches.completing import interpolated
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.runtime.progress import Track, track
from undiffuse.sampling import Multistep, grid, solve
from undiffuse.sampling.tiling import OVERLAP, Window
from undiffuse.sampling.tweedie import moments, scatter
from undiffuse.settings import Denoising

UNCERTAINTY_DRAWS = 16  # Posterior samples for the uncertainty of an item that is not tiled.
DRAW_CALLS = 16  # Network calls (NFE) for one posterior sample.
# The relative error that SURE may have. Its root is within 25% of the true RMS error if the true
# squared error is between 36% below it and 78% above it, and SURE mostly errs too low.
TOLERANCE = 0.5
# A model that knows only stronger noise removes at most this many times the variance that was
# found. Removing twice the true variance would do harm.
MOST_REMOVED = 1.5


class Denoise:
    """A job that denoises arrays. Iterating over it gives the results, a batch at a time.

    Args:
        model: A model that has a score, which a few-step student does not.
        items: The noisy items, as `read_frames` returns them.
        settings: The settings of the call.
        find_noise: A function that describes the noise in some of the items, (N, C, ...).
        covering: The class that applies the network to large frames: `InTiles` or `InViews`.

    Attributes:
        noise: The description of the noise.
        noise_std: The RMS of the noise outside any constant background, in the data's units.
        notices: Warnings for the user about the data and its noise.
    """

    def __init__(
        self,
        model: GridModel,
        items: Items,
        settings: Denoising,
        find_noise: Callable[[np.ndarray], FoundNoise],
        covering: Callable[[Frames], Covering],
    ) -> None:
        model.require_score("Denoising")
        self.model, self.settings = model, settings
        items = mark_or_refuse_gaps(model, items)
        self._frames = Frames(model, items, settings.batch_size)
        self._covering = covering(self._frames)
        self._conditions = Conditions(
            model, settings.label, matched_condition(model, settings.condition, items)
        )
        self._conditions.match(self._frames.cropper)
        self._examples = examples = Examples(self._frames, self._conditions, settings.seed)
        self._found = found = find_noise(examples.grids)
        self.noise = found.noise
        deviations = self.noise.std(examples.grids)[examples.noisy if examples.noisy.any() else ...]
        self.noise_std = float(np.sqrt(np.mean(deviations**2)))
        given = ["noise_std"] if is_stated(settings.noise_std) else []
        trained_with = model.config.training.get("settings", {}).get("noise_std")
        self._stated = is_stated(trained_with if settings.noise_std is None else settings.noise_std)
        distinct = examples.total_values // model.codec.layout.channels
        self._check = NoiseCheck(examples.grids, self.noise, distinct)
        self.notices = [*items.notices, *([] if examples.has_gaps else self._check.notices(given))]
        if self.noise.gain and settings.noise_std is not None:
            self.notices.append("This model has its camera's noise built in, and uses that.")
        self._codec = replace(model.codec, clip=False)
        ratio, notices = found.nearest_level(model.denoiser.span, bool(given))
        self.notices += notices
        fainter = float(np.mean(found.deviations / found.units)) / ratio
        self._level = Level.of(1.0, ratio)
        self._removed = self.noise.removed * min(1.0, MOST_REMOVED * fainter**2)

    def _mean(self, denoiser: Denoiser, grids: np.ndarray, condition: Condition) -> Tensor:
        """Return the encoded posterior mean, or a shorter step toward it if the noise is unsure."""
        y = self._frames.encode(grids)
        return y.lerp(denoiser(y, self._level, condition).clean, self._removed)

    def _estimator(self, denoiser: Denoiser, condition: Condition) -> Estimator:
        def estimate(grids: np.ndarray) -> np.ndarray:
            return self._frames.decode(self._codec, self._mean(denoiser, grids, condition), float)

        return estimate

    @cached_property
    @torch.no_grad()
    def _risk(self) -> tuple[float, float]:
        """SURE's mean squared error outside any background, and its standard error."""
        values = self._frames.batch_size * self._codec.layout.size
        at_once = max(1, values // (OVERLAP * self._examples.grids[0].size))
        estimator = partial(self._estimator, self._covering.denoiser())
        return stein_risk(self._examples, self.noise, estimator, at_once, self.settings.seed)

    def doubt(self) -> str | None:
        """Return the reason why `error` cannot be trusted, or None if it can."""
        if self._examples.has_gaps:
            return "the data has gaps"
        if not self._examples.noisy.any():
            return "the data is all constant areas, which have no noise"
        variance = self.noise_std**2
        memorised = self._found.memorised * variance
        misjudged = self._check.variance_error(self._stated) * variance
        # Denoising at least halves the variance, so large doubts need no call of the network.
        large = max(memorised, misjudged) > TOLERANCE * variance / 2
        risk, chance = (0.0, 0.0) if large else self._risk
        doubts = {
            "the model was trained on these items, and may have learned some of their noise: "
            "denoise other items to measure it": memorised,
            "the noise is not known exactly enough, beside so small an error": misjudged,
            "there are too few values to measure so small an error": 2 * chance,
        }
        trusted = math.hypot(*doubts.values()) < TOLERANCE * risk
        return None if trusted else max(doubts, key=doubts.__getitem__)

    def error(self) -> float:
        """Return SURE's estimate of the RMS error that is left, or NaN if there is a `doubt`."""
        return math.nan if self.doubt() else math.sqrt(self._risk[0])

    def _draws(self, y: Tensor, condition: Condition, count: int, draws: Draws) -> Iterator[Tensor]:
        """Yield `count` posterior samples for encoded items y, by the reverse SDE.

        If the model knows no lower noise level, they come from a Gaussian with Tweedie's moments.
        """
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
        """Return the posterior variance of each value of a large frame y, from the Jacobian.

        The noise's strength is taken at the denoised brightness, `mean`.
        """
        estimates = [self._estimator(each, condition) for each in self._covering.quick_denoisers()]
        rng, lags = np.random.default_rng(key), self.noise.correlation or ()
        variance = posterior_variance(estimates, y, self.noise.std(mean), lags, rng)
        return self._found.inflation * variance

    @torch.no_grad()
    def _batch(self, rows: range, grids: np.ndarray) -> Denoised:
        """Denoise the items `rows`. Constant areas and missing values stay as they are."""
        frames, settings, codec = self._frames, self.settings, self._codec
        probed = settings.uncertainty and frames.tiled
        count = max(settings.draws or 0, UNCERTAINTY_DRAWS * (settings.uncertainty and not probed))
        gaps = np.isnan(grids) if np.isnan(grids).any() else None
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
        for number, (outer, inner, place) in enumerate(self._covering.blocks(grids)):
            condition, kept[place] = given(outer), background(grids[outer])[inner]
            estimate = self._mean(self._covering.denoiser(), grids[outer], condition)
            mean[place] = frames.decode(codec, estimate[inner], grids.dtype)
            if count:
                centre[place] = frames.decode(codec, estimate[inner], float)
            if probed:
                unrounded = frames.decode(codec, estimate, float)
                key = [settings.seed, 8, number, rows.start]
                variance[place] = self._variance(grids[outer], unrounded, condition, key)[inner]
                variance[place] += (grids.dtype.kind != "f") / 12  # The mean is rounded.
        # Posterior samples keep an autograd graph, so their blocks are smaller.
        smaller = frames.pieces(grids, 4 * frames.batch_size) if count else ()
        for number, (outer, inner, place) in enumerate(smaller):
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
        if gaps is not None:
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
        """Denoise all items at once, and raise the notices as warnings."""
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
        """Write each field of `Denoised` that `paths` names to its path."""
        items = self._frames.items
        batches = map(vars, track(self, len(items)))
        write_results(paths, batches, items, self.model.codec, self.settings.draws or 1)
