"""Normalising a block by its window and the linear forecast, which is how the network sees it.

    power(block) = level + scale (effects + guess + spread unsquash(x))

`level` is the mean of the window's known values, and `scale` their mean change in a step, so that
neither a drift nor a series' size matters (as in RevIN: Kim et al. 2022, ICLR). `effects`, `guess`
and `spread` are the linear model's, and the last follows the size of its recent errors. `power` is
the column's transform, if any. The diffusion model samples x.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from undiffuse.core import Condition
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.linear import ALONE, BETWEEN, FORWARD, LEAST_SPREAD, LinearModel
from undiffuse.kinds.series.panel import Windows

FLOOR = 0.2  # The share of a calm window's scale that is added to every window's scale.
# A calm scale is at most MOST_CALM times a window's own mean change, which counts as at least
# LEAST_CHANGE of its size.
MOST_CALM, LEAST_CHANGE = 4.0, 0.01
SQUASH, FURTHEST = 2.0, 9.0  # Where `squash` starts to compress the tails, and the largest x.
# Counts of steps in the network's summary. They are hand-set.
RECENT, NEXT, SPANS = 48, 8, (2, 6, 24, 96)
EACH_STEP = 6  # The network's features for each step of each column.


def summary_size(codec: SeriesCodec) -> int:
    """Return how many numbers summarise each column's window for the network."""
    return min(RECENT, codec.context) + min(NEXT, codec.after) + 2 * len(SPANS) + 7


def interpolated(x: Tensor) -> Tensor:
    """Replace NaN along the last axis: linearly, by the nearest value at an end, or else by 0."""
    known, size = ~x.isnan(), x.shape[-1]
    steps = torch.arange(size, device=x.device)
    before = steps.where(known, -1).cummax(-1).values
    after = steps.where(known, size).flip(-1).cummin(-1).values.flip(-1)
    before, after = before.where(before >= 0, after), after.where(after < size, before)
    low, high = (x.gather(-1, each.clamp(0, size - 1)) for each in (before, after))
    return low.lerp(high, ((steps - before) / (after - before).clamp(1)).to(x.dtype)).nan_to_num()


def _filled(x: Tensor) -> Tensor:
    """Apply `interpolated` to only the rows that have gaps, which is faster."""
    if not (gapped := x.isnan().any(-1)).any():
        return x
    return x.index_put((gapped,), interpolated(x[gapped]))


def _calm_scale_limit(values: Tensor, change: Tensor) -> Tensor:
    """Bound a calm window's scale by each window's own size and mean `change`: (B, C, 1).

    Otherwise a series far smaller than most would get their spread and their effects. A window that
    reaches zero may be only a quiet time of a large series, and has no bound.
    """
    size = values.nanmean(2, keepdim=True)
    reaches_zero = (values * size <= 0).any(2, keepdim=True) | size.isnan()
    own = change.maximum(LEAST_CHANGE * size.abs())
    return (MOST_CALM * own).masked_fill(reaches_zero, torch.inf)


def _naive_spread(before: Tensor, horizon: int) -> Tensor:
    """Return the RMS of the recent changes over 1 to `horizon` steps: (B, C, horizon)."""
    lags = (min(lag, max(1, before.shape[2] // 2)) for lag in range(1, horizon + 1))
    changes = ((before[..., lag:] - before[..., :-lag])[..., -RECENT:] for lag in lags)
    return torch.stack([each.square().mean(2).sqrt() for each in changes], 2).clamp(LEAST_SPREAD)


def squash(x: Tensor) -> Tensor:
    """Compress the tails of x with asinh, and leave small values nearly unchanged."""
    return SQUASH * torch.asinh(x / SQUASH)


class ScaledWindows:
    """A batch of windows on the CPU, each normalised by its own level and scale.

    Args:
        later: Whether each window shows its values after the block: (B,).
        earlier: Whether each window shows its values before the block.

    Attributes:
        seen: The values that are shown, with NaN for the others: (B, C, T).
        known: The mask of the values in `seen` that are not NaN.
        truth: The block's true values, normalised alike: (B, C, horizon).
        mode: FORWARD, BETWEEN or ALONE, by which sides of the block have values: (B, C).
        ratio: A usual window's scale over this one's: (B, C, 1).
    """

    def __init__(
        self,
        codec: SeriesCodec,
        windows: Windows,
        later: np.ndarray | bool = False,
        earlier: np.ndarray | bool = True,
    ) -> None:
        self.codec, self.block = codec, slice(codec.context, codec.context + codec.horizon)
        values, steps = torch.from_numpy(codec.transformed(windows.values)), np.asarray(codec.steps)
        self.zero = torch.from_numpy(codec.transformed(np.zeros((len(codec.targets), 1))))
        shown = np.where(steps < 0, np.reshape(earlier, (-1, 1, 1)), np.reshape(later, (-1, 1, 1)))
        seen = values.where(
            torch.from_numpy(shown & ((steps < 0) | (steps >= codec.horizon))), np.nan
        )
        mean, change, calm = (torch.from_numpy(codec.each(n)) for n in ("mean", "change", "calm"))
        self.level = seen.nanmean(2, keepdim=True)
        alone = self.level.isnan()
        self.level = self.level.where(~alone, mean)
        centred = (seen - self.level).float()
        scale = centred.diff().abs().nanmean(2, keepdim=True)
        scale = scale.where(~scale.isnan(), change)
        self.scale = scale + FLOOR * calm.minimum(_calm_scale_limit(seen - self.zero, scale))
        self.seen = centred / self.scale.float()
        self.known = ~self.seen.isnan()
        self.truth = ((values[..., self.block] - self.level) / self.scale).float()
        self.negative = torch.from_numpy(codec.each("signed")) | (seen < self.zero).any(2, True)
        between = ~centred[..., self.block.stop :].isnan().all(2)
        self.mode = torch.where(alone[..., 0], ALONE, torch.where(between, BETWEEN, FORWARD))
        self.ratio = (change / self.scale).float().clamp(0.2, 5)
        self.drivers = torch.from_numpy(windows.drivers).contiguous()
        calendar = codec.calendar.feature_count
        self.drivers[:, calendar:] = _filled(self.drivers[:, calendar:])

    def without_effects(self, linear: LinearModel) -> tuple[Tensor, Tensor, Tensor]:
        """Return the drivers' effects, and the remainder before and after the block.

        The remainder's missing values are filled. The effects include the constant that gives the
        remainder a mean of 0.
        """
        effects = linear.effects(self.drivers, self.ratio)
        effects = effects + (self.seen - effects).nanmean(2, keepdim=True).nan_to_num()
        rest = self.seen - effects
        before, after = _filled(rest[..., : self.block.start]), rest[..., self.block.stop :]
        between = self.mode == BETWEEN
        if between.any():
            bridged = interpolated(rest[between])
            before = before.index_put((between,), bridged[:, : self.block.start])
            after = after.index_put((between,), bridged[:, self.block.stop :])
        return effects, *linear.structure.fill_gaps(before, after.nan_to_num(), self.known)


@dataclass
class Frame:
    """Scaled windows with the linear model's forecast, which maps their blocks to x and back.

    A column that was predicted exactly in training taught the model no errors. Where it has errors
    now, it is `unlearned`, and gets the naive forecast: its last value, give or take its own recent
    changes.
    """

    scaled: ScaledWindows
    linear: LinearModel

    def __post_init__(self) -> None:
        scaled = self.scaled
        effects, self._before, self._after = scaled.without_effects(self.linear)
        self._guess = self.linear.guess(self._before, self._after, scaled.mode, scaled.known)
        self.centre = effects[..., scaled.block] + self._guess
        usual = self.linear.spread[scaled.mode, torch.arange(scaled.mode.shape[1])]
        volatility = self.linear.structure.volatility(self._before, scaled.known)
        self.spread = usual * volatility
        self.unlearned = (usual <= LEAST_SPREAD).all(2, keepdim=True) & (volatility > 2)
        self.unlearned &= (scaled.mode == FORWARD)[..., None]
        if self.unlearned.any():
            last = effects[..., scaled.block] + self._before[..., -1:]
            self.centre = last.where(self.unlearned, self.centre)
            naive = _naive_spread(self._before, scaled.codec.horizon)
            self.spread = naive.where(self.unlearned, self.spread)

    @property
    def true_errors(self) -> Tensor:
        """The linear forecast's errors in units of `spread`, NaN if missing: (B, C, horizon)."""
        return (self.scaled.truth - self.centre) / self.spread

    @property
    def x(self) -> Tensor:
        """The blocks as the diffusion model learns them: errors with compressed tails."""
        return squash(self.true_errors).clamp(-FURTHEST, FURTHEST)

    @staticmethod
    def errors(x: Tensor) -> Tensor:
        """Turn the diffusion model's x back into errors, which undoes `squash`."""
        return SQUASH * torch.sinh(x.clamp(-FURTHEST, FURTHEST) / SQUASH)

    def to_values(self, errors: Tensor) -> np.ndarray:
        """Return the blocks that have these errors, in the user's units: (..., B, C, horizon)."""
        scaled = self.scaled
        values = scaled.level + scaled.scale * (self.centre + self.spread * errors)
        placed = scaled.codec.transformed(values.numpy(), inverse=True)
        return np.where(scaled.negative.numpy(), placed, placed.clip(0))

    def _at_phase(self, x: Tensor) -> Tensor:
        """Gather past values at each block step's seasonal phase: (B, C, seasons, horizon)."""
        season, horizon = self.scaled.codec.season, self.scaled.codec.horizon
        count = max(1, min(14, x.shape[2] // season))
        folded = pad(x, (season, 0))[..., -count * season :].unflatten(2, (count, season))
        return folded[..., torch.arange(horizon) % season]

    @cached_property
    def condition(self) -> Condition:
        """The network's condition: each column's summary, and each step's features."""
        scaled, before, codec = self.scaled, self._before, self.scaled.codec
        size = before.square().mean(2, keepdim=True).sqrt() + 1
        changes = before.diff(prepend=before[..., :1]).abs()
        unit = self.spread.mean(2, keepdim=True)
        gaps = scaled.seen[..., : codec.context].isnan().float()
        mean, deviation = (torch.from_numpy(codec.each(name)) for name in ("mean", "deviation"))
        summary = [
            squash((before[..., -RECENT:] - self._guess[..., :1]) / size) / 2,
            squash((self._after[..., :NEXT] - self._guess[..., -1:]) / size)
            * (scaled.mode == BETWEEN)[..., None],
            *((changes[..., -span:].mean(2, keepdim=True) + 0.1).log() for span in SPANS),
            *(gaps[..., -span:].mean(2, keepdim=True) for span in SPANS),
            size.log() - 1,
            scaled.ratio.log(),
            squash(self._guess.mean(2, keepdim=True) / size),
            squash((scaled.level - mean) / deviation).float().clamp(-3, 3) / 2,
            one_hot(scaled.mode, 3),
        ]
        past, moves = self._at_phase(before), self._at_phase(changes)
        above_zero = ((scaled.level - scaled.zero) / scaled.scale).float() + self.centre
        each = [
            squash(self.centre / size),
            squash((past[:, :, -1] - self._guess) / unit) / 2,
            squash((past.median(2).values - self._guess) / unit) / 2,
            (moves.mean(2) + 0.1).log(),
            ((past - past.mean(2, keepdim=True)).abs().mean(2) / unit + 0.1).log(),
            torch.tanh(above_zero / self.spread / 2) - 1,
        ]
        grid = [torch.stack(each, 2).flatten(1, 2), squash(scaled.drivers[..., scaled.block])]
        return Condition.of(vector=torch.cat(summary, 2).flatten(1), grid=torch.cat(grid, 1))
