"""Sampling in artificial holes, and comparing the spread of the samples with their errors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.ensembles import covered, inflated, widest_level
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.dispersion import Dispersion
from undiffuse.kinds.array.gaps.holes import Holes
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans

# All hand-set.
MOST_SCALES = 6  # The most scales of noise in a dispersion.
MOST_TRIAL_VALUES = 2**17  # The most values in all items of a trial.
FEWEST_CASES, MOST_CASES = 8, 1024  # The limits on the number of items in a trial.
TOLERATED = 0.1  # A spread that misses the error by less, beyond chance, is left as it is.
POOLED = 50  # A channel with this many hidden values is judged half by the other channels.
RIDGE = 0.05  # Holes are seldom wide enough to tell the broadest scales apart.
LIMITS, DOUBT = (0.5, 2.0), 0.1  # For the factor by which coverage corrects the RMS error's size.

Cases = tuple[Tensor, Condition]  # Encoded items and their conditions, on the model's device.
GapSampler = Callable[..., Tensor]  # `sample_given` or `sample_in_gaps`.


class Ensemble(NamedTuple):
    """The network's uncalibrated mean, (B, ...), and samples, (K, B, ...), in some holes."""

    holes: Holes
    mean: Tensor
    samples: Tensor

    @property
    def errors(self) -> Tensor:
        """The truth minus the mean inside the holes, and 0 outside them."""
        return (self.holes.truth - self.mean) * self.holes.cut

    @property
    def offsets(self) -> Tensor:
        """The samples minus their own mean, scaled to have an unbiased variance."""
        count = len(self.samples)
        return (self.samples - self.samples.mean(0)) * self.holes.cut * (count / (count - 1)) ** 0.5

    def drift_cost(self, kept: float) -> Tensor:
        """Return each channel's factor on the error, (C, 1, ...), from its samples' drift.

        The samples' own mean drifts from the network's, and the draws keep a share `kept` of that.
        What this adds to the squared error counts only beyond one standard error.
        """
        missed = self.errors - kept * (self.samples.mean(0) - self.mean) * self.holes.cut
        by_chance = (kept * self.offsets).square().mean(0) / len(self.samples)
        excess = missed.square() - by_chance - self.errors.square()
        significant = (_by_channel(excess) - _by_channel(excess.square()).sqrt()).clamp(min=0)
        cost = (1 + (significant / _by_channel(self.errors.square())).nan_to_num(0, 0)).sqrt()
        return cost.reshape(-1, *[1] * (missed.ndim - 2))


def sample_in_holes(
    model: ModelParts[ArrayCodec],
    solve: GapSampler,
    holes: Holes,
    condition: Condition,
    count: int,
    batch_size: int,
    seed: int,
) -> Tensor:
    """Draw `count` uncalibrated samples in the holes by `solve`, on the CPU: (K, B, ...)."""
    y, known = (each.to(model.device) for each in holes.given)

    def sample(member: int, rows: range) -> Tensor:
        part, draws = slice(rows.start, rows.stop), Draws([seed, 8, member], rows, len(y))
        return solve(model, model.denoiser, y[part], known[part], condition[part], None, draws)

    batches = list(spans(len(y), batch_size))
    return torch.stack(
        [torch.cat([sample(k, rows) for rows in batches]) for k in range(count)]
    ).cpu()


def rms(values: Tensor) -> float:
    """Return the root mean square of `values`, and at least 1e-9 so that it can divide."""
    return max(1e-9, float(values.square().mean().sqrt().nan_to_num()))


def _by_channel(values: Tensor) -> Tensor:
    """Sum values, (B, C, ...), for each channel."""
    return values.transpose(0, 1).flatten(1).sum(1)


def noise_in_holes(dispersion: Dispersion, holes: Holes, count: int, *key: int) -> Tensor:
    """Draw `count` fields of a dispersion's noise for each item, which are 0 outside the holes."""
    rows = range(len(holes.truth))
    draws = (Draws([*key, 11, number], rows, len(rows)) for number in range(count))
    return torch.stack([dispersion.noise(holes.known, each) for each in draws]) * holes.cut


def _variogram(fields: Tensor, holes: Holes, lags: list[int]) -> np.ndarray:
    """Return the summed squares of fields, (K, B, C, ...), and of their differences at each lag.

    A pair with a value in a true gap does not count. The sums are means over K.
    """
    marked = fields.where(holes.known | holes.cut, torch.nan)

    def squares(lag: int) -> Iterator[Tensor]:
        for axis in range(3, marked.ndim):
            if (length := marked.shape[axis] - lag) > 0:
                yield (marked.narrow(axis, lag, length) - marked.narrow(axis, 0, length)).square()

    sums = [marked.square().nansum(), *(sum(s.nansum() for s in squares(lag)) for lag in lags)]
    return np.array(sums, float) / len(fields)


def fit_variogram(start: Dispersion, errors: Tensor, offsets: Tensor, holes: Holes) -> Dispersion:
    """Fit the dispersion whose noise, added to `offsets`, has the variogram of `errors`.

    Variograms add, so the squared weights of the scales are found by non-negative least squares.
    """
    squares, variance, counts = map(
        _by_channel, (errors.square(), offsets.square().mean(0), holes.cut)
    )
    weight, overall = counts / (counts + POOLED), squares.sum() / variance.sum().clamp(min=1e-30)
    pooled = (overall * variance).lerp(squares, weight)
    channels = ((pooled - variance) / counts).clamp(min=0).sqrt()
    channels = channels.nan_to_num(float(channels.nanmean()))
    columns = errors.movedim(1, -1).flatten(0, -2)
    units, count = columns / columns.norm(dim=0).clamp(min=1e-9), len(channels)
    shared = (units.sum(1).square().sum() - units.square().sum()) / max(1, count * (count - 1))
    start = replace(start, channels=channels.tolist(), shared=float(shared.clamp(0, 1)))
    alone, lags = np.eye(len(start.added)), [2**scale for scale in range(len(start.added) - 1)]
    fields = (noise_in_holes(replace(start, added=row), holes, 4) for row in alone.tolist())
    each = np.stack([_variogram(field, holes, lags) for field in fields], 1)
    wanted = _variogram(errors[None], holes, lags) + 1e-30
    system = np.vstack([each / wanted[:, None], RIDGE * alone])
    lacking = np.append(1 - _variogram(offsets, holes, lags) / wanted, 0 * alone[0])
    return replace(start, added=np.sqrt(scipy.optimize.nnls(system, lacking)[0]).tolist())


def coverage_hits(
    codec: ArrayCodec,
    ensemble: Ensemble,
    kept: float,
    noise: Tensor,
    narrowing: float,
    factor: float,
) -> np.ndarray:
    """Return whether the calibrated samples' intervals hold the truth, as `covered` does.

    The samples keep the fraction `kept` of their offset from the mean, and get `factor` times
    `noise`. The whole ensemble's width is then multiplied by `narrowing`.
    """
    wide = inflated(ensemble.samples, ensemble.mean, kept) + factor * noise
    pairs = zip(ensemble.samples, inflated(wide, ensemble.mean, narrowing), strict=True)
    members = torch.stack([codec.move_within_limits(*pair) for pair in pairs]).numpy()
    truth = ensemble.holes.truth.where(ensemble.holes.cut, torch.nan).numpy()
    return covered(members, truth, widest_level(len(members)))


def unit_dispersion(holes: Holes, usual_misfit: float = 0.0) -> Dispersion:
    """Return a dispersion with equal weights, for the channels and the scales of the items."""
    channels, *spatial = holes.truth.shape[1:]
    scales = min(MOST_SCALES, max(spatial, default=1).bit_length())
    return Dispersion(1.0, [1.0] * scales, [1.0] * channels, 0.0, usual_misfit)


def differs_beyond_chance(ratio: float, holes: Holes) -> bool:
    """Return whether a ratio of error to spread is far enough from 1 to be corrected."""
    return abs(math.log(ratio)) > TOLERATED + float(holes.cut.sum().clamp(min=1)) ** -0.5


def items_seen(model: ModelParts) -> int:
    """Return how many items the model's training batches held in all."""
    return model.config.training["iterations"] * model.config.training["batch_size"]


def most_cases(model: ModelParts) -> int:
    """Return the most items of the model's size that a trial may use."""
    return max(4, min(MOST_CASES, MOST_TRIAL_VALUES // model.codec.layout.size))
