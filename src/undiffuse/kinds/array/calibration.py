"""Finding the `Dispersion` that a model's draws in gaps need, by hiding known values.

In holes that are cut in held-out items, a network shows how its errors and its samples vary at each
scale. A model of data with gaps mostly fills the items that it was trained on, which are easier.
So the size of its errors comes from holes in those, where its first guess is fitted again without
the holes. The network itself cannot be tried there, as it knows them by heart.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from undiffuse.core import Condition, Draws
from undiffuse.ensembles import covered, fit_inflation, inflated, widest_level
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.completion import mean_in_gaps, patterns_of, sample_in_gaps
from undiffuse.kinds.array.dispersion import Dispersion, misfit
from undiffuse.kinds.array.gaps.patterns import Patterns
from undiffuse.kinds.array.holes import Holes
from undiffuse.kinds.grids.posterior import sample_given
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans

# All hand-set.
MEMBERS, MOST_SCALES, MOST_FOLDS = 9, 6, 12
FEWEST_TRIED, MOST_TRIED, MOST_REFITTED = 2**11, 2**17, 2**23  # Values, in the holes' items.
POSTERIOR_MEMBERS, FEWEST_CASES, MOST_CASES = 4, 8, 1024
# For each case, a run has trained on this many items: so a trial costs about a twentieth of it.
SEEN_WITH_GAPS, SEEN_FOR_POSTERIOR = 1000, 4000
TOLERATED = 0.1  # A spread that misses the error by less, beyond chance, is left as it is.
POOLED = 50  # A channel with this many hidden values is judged half by the other channels.
TRUSTED = 1.5  # Samples are kept whole if their error is at most this many times their spread.
RIDGE = 0.05  # Holes are seldom wide enough to tell the broadest scales apart.
LIMITS, DOUBT = (0.5, 2.0), 0.1  # For the factor by which coverage corrects the RMS error's size.


class Ensemble(NamedTuple):
    """The network's own mean, (B, ...), and samples, (K, B, ...), in some holes."""

    holes: Holes
    mean: Tensor
    samples: Tensor

    @property
    def errors(self) -> Tensor:
        """The truth less the mean, which is 0 outside the holes."""
        return (self.holes.truth - self.mean) * self.holes.cut

    @property
    def offsets(self) -> Tensor:
        """The samples less their own mean, scaled to have the samples' variance."""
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
        sure = (_by_channel(excess) - _by_channel(excess.square()).sqrt()).clamp(min=0)
        cost = (1 + (sure / _by_channel(self.errors.square())).nan_to_num(0, 0)).sqrt()
        return cost.reshape(-1, *[1] * (missed.ndim - 2))


def _samples(
    model: ModelParts[ArrayCodec], holes: Holes, condition: Condition, count: int, seed: int
) -> Tensor:
    """Return `count` of the network's own samples in the holes, on the CPU: (K, B, ...)."""
    y, known = (each.to(model.device) for each in holes.given)
    solve = sample_in_gaps if model.codec.incomplete else sample_given

    def sample(member: int, rows: range) -> Tensor:
        part, draws = slice(rows.start, rows.stop), Draws([seed, 8, member], rows, len(y))
        return solve(model, model.denoiser, y[part], known[part], condition[part], None, draws)

    batches = list(spans(len(y), model.batch_size(backward=not model.codec.incomplete)))
    return torch.stack(
        [torch.cat([sample(k, rows) for rows in batches]) for k in range(count)]
    ).cpu()


def _rms(values: Tensor) -> float:
    return max(1e-9, float(values.square().mean().sqrt().nan_to_num()))


def _by_channel(values: Tensor) -> Tensor:
    """Sum values, (B, C, ...), for each channel."""
    return values.transpose(0, 1).flatten(1).sum(1)


def _noise(dispersion: Dispersion, holes: Holes, count: int, *key: int) -> Tensor:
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


def _shaped(plain: Dispersion, errors: Tensor, offsets: Tensor, holes: Holes) -> Dispersion:
    """Choose the noise whose sum with the `offsets` has the variogram of the `errors`.

    Variograms add, so the squared weights of the scales are found by non-negative least squares.
    """
    squares, variance, counts = map(
        _by_channel, (errors.square(), offsets.square().mean(0), holes.cut)
    )
    trust, overall = counts / (counts + POOLED), squares.sum() / variance.sum().clamp(min=1e-30)
    channels = (((overall * variance).lerp(squares, trust) - variance) / counts).clamp(min=0).sqrt()
    channels = channels.nan_to_num(float(channels.nanmean()))
    columns = errors.movedim(1, -1).flatten(0, -2)
    units, count = columns / columns.norm(dim=0).clamp(min=1e-9), len(channels)
    shared = (units.sum(1).square().sum() - units.square().sum()) / max(1, count * (count - 1))
    plain = replace(plain, channels=channels.tolist(), shared=float(shared.clamp(0, 1)))
    alone, lags = np.eye(len(plain.added)), [2**scale for scale in range(len(plain.added) - 1)]
    fields = (_noise(replace(plain, added=row), holes, 4) for row in alone.tolist())
    each = np.stack([_variogram(field, holes, lags) for field in fields], 1)
    wanted = _variogram(errors[None], holes, lags) + 1e-30
    system = np.vstack([each / wanted[:, None], RIDGE * alone])
    lacking = np.append(1 - _variogram(offsets, holes, lags) / wanted, 0 * alone[0])
    return replace(plain, added=np.sqrt(nnls(system, lacking)[0]).tolist())


def _guess_errors(plain: Dispersion, patterns: Patterns, holes: Holes) -> Tensor:
    """Return the first guess's errors in the holes, each over its item's amplitude."""
    errors = patterns(*holes.given)[1] - holes.truth
    return (errors / plain.amplitude(patterns, *holes.given))[holes.cut]


def _cross_fitted_error(plain: Dispersion, patterns: Patterns, folds: list[Holes]) -> float:
    """Return the first guess's RMS error, by patterns fitted without each fold's holes.

    It is the median over the folds, as now and then a hole joins a gap to hide a whole region.
    A model that went on from another keeps that one's patterns, which may be worse still.
    """
    refitted, errors = deepcopy(patterns), []
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for holes in folds:
            refitted.learn(holes.truth.where(holes.known, torch.nan), holes.known)
            errors.append(_guess_errors(plain, refitted, holes))
    own = [_guess_errors(plain, patterns, holes) for holes in folds]
    return max(median(map(_rms, errors)), median(map(_rms, own)))


def _hits(
    codec: ArrayCodec, own: Ensemble, kept: float, noise: Tensor, narrowing: float, factor: float
) -> np.ndarray:
    """Return `covered` of the draws with `factor` times the noise, narrowed as a whole."""
    wide = inflated(own.samples, own.mean, kept) + factor * noise
    pairs = zip(own.samples, inflated(wide, own.mean, narrowing), strict=True)
    members = torch.stack([codec.moved(*pair) for pair in pairs]).numpy()
    truth = own.holes.truth.where(own.holes.cut, torch.nan).numpy()
    return covered(members, truth, widest_level(len(members)))


def _plain(holes: Holes, usual_misfit: float = 0.0) -> Dispersion:
    """Return a dispersion with equal weights, for the channels and the scales of the items."""
    channels, *spatial = holes.truth.shape[1:]
    scales = min(MOST_SCALES, max(spatial, default=1).bit_length())
    return Dispersion(1.0, [1.0] * scales, [1.0] * channels, 0.0, usual_misfit)


def affordable_cases(model: ModelParts[ArrayCodec], held_out: bool) -> int:
    """Return how many items to try a trained model on, or 0 if its fills are left as they are.

    A run must be long enough to pay for its trial. Of complete items, only fields are tried.
    """
    codec, size, training = model.codec, model.codec.layout.size, model.config.training
    seen = training["iterations"] * training["batch_size"]
    most = max(4, min(MOST_CASES, MOST_TRIED // size))
    if codec.incomplete:
        count = seen // SEEN_WITH_GAPS
        return count and min(most, max(count, FEWEST_CASES, FEWEST_TRIED // size))
    fields, count = codec.layout.spatial and codec.dtype != "uint8", seen // SEEN_FOR_POSTERIOR
    tried = fields and held_out and model.config.sampler.has_score and count >= FEWEST_CASES
    return min(count, most, 4 * FEWEST_CASES) if tried else 0


def _beyond_chance(ratio: float, holes: Holes) -> bool:
    """Tell whether that ratio of error to spread differs enough from 1 to act on."""
    return abs(math.log(ratio)) > TOLERATED + float(holes.cut.sum().clamp(min=1)) ** -0.5


def dispersion_of_posterior(
    model: ModelParts[ArrayCodec], cases: tuple[Tensor, Condition], seed: int
) -> Dispersion | None:
    """Fit the dispersion of a model of complete items to held-out `cases`, if it needs one."""
    items = cases[0].cpu()
    holes, count = Holes.like(items.isnan(), items, [seed, 9]), POSTERIOR_MEMBERS
    samples = _samples(model, holes, cases[1], count, seed)
    own = Ensemble(holes, samples.mean(0), samples)
    errors = own.errors * (count / (count + 1)) ** 0.5
    if not _beyond_chance(max(1, _rms(errors) / _rms(own.offsets)), holes):
        return None
    found = _shaped(_plain(holes), errors, own.offsets, holes)
    hits_at = partial(_hits, model.codec, own, 1.0, _noise(found, holes, count), 1.0)
    return found.scaled(fit_inflation(hits_at, widest_level(count), LIMITS, doubt=DOUBT))


def dispersion_with_gaps(
    model: ModelParts[ArrayCodec],
    examples: Tensor,
    cases: tuple[Tensor, Condition],
    held_out: bool,
    seed: int,
) -> Dispersion | None:
    """Fit the dispersion of a model of data with gaps, if it needs one.

    Args:
        examples: The encoded training items that its patterns were fitted to, with NaN at gaps.
        cases: Other such items, and what they are given, on the model's device.
        held_out: Whether training left those out. If it did not, they cannot show the network to
            be better than its first guess, nor what its samples' drift costs.
        seed: The seed of the holes and of the draws.
    """
    gaps, patterns = examples.isnan(), deepcopy(patterns_of(model.denoiser)).cpu()
    count = max(1, min(MOST_FOLDS, MOST_REFITTED // examples.numel()))
    folds = [Holes.like(gaps, examples, [seed, 10, fold], 0.5) for fold in range(count)]
    folds = [fold for fold in folds if fold.cut.any()]
    holes = Holes.like(gaps, cases[0].cpu(), [seed, 9])
    if not (holes.cut.any() and folds):
        return None
    y, known = (each.to(model.device) for each in holes.given)
    mean = mean_in_gaps(model.denoiser, y, known, cases[1]).cpu()
    own = Ensemble(holes, mean, _samples(model, holes, cases[1], MEMBERS, seed))
    whole_fields = examples.ndim > 2 and not model.crop
    plain = _plain(holes, _rms(misfit(patterns, examples, ~gaps)) if whole_fields else 0.0)
    amplitude = plain.amplitude(patterns, *holes.given)
    errors = own.errors / amplitude
    # The network gains on its first guess by mending the misfit, which is less in training items.
    gain = 1 - _rms(errors[holes.cut]) / _rms(_guess_errors(plain, patterns, holes))
    carried_over = held_out / max(1.0, _rms(amplitude) ** 2)
    gain *= carried_over
    error = (1 - gain) * _cross_fitted_error(plain, patterns, folds)
    spread = _rms(own.offsets[:, holes.cut])
    if not _beyond_chance(error / spread, holes):
        return None
    kept = min(1.0, error / spread, TRUSTED * spread / error)
    cost = own.drift_cost(kept) ** carried_over
    errors = cost * errors * error / _rms(errors[holes.cut])
    error = _rms(errors[holes.cut])
    found = _shaped(replace(plain, kept=kept), errors, kept * own.offsets, holes)
    given = _rms(torch.cat([_noise(found, f, 1, n)[0, f.cut] for n, f in enumerate(folds)]))
    found = found.scaled(max(0.0, error**2 - (kept * spread) ** 2) ** 0.5 / given)
    # Last, coverage allows for tails that are not a Gaussian's, at the held-out errors' own size.
    noise = amplitude * _noise(found, holes, MEMBERS)
    width = _rms((kept * own.offsets + noise)[:, holes.cut])
    narrowing = _rms((cost * own.errors)[holes.cut]) / width
    hits_at = partial(_hits, model.codec, own, kept, noise, narrowing)
    return found.scaled(fit_inflation(hits_at, widest_level(MEMBERS), LIMITS, doubt=DOUBT))
