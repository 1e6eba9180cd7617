"""Learning to denoise from noisy items, by corrupting them further.

For y = clean + noise of covariance S, and any further noise e of covariance E given y, let

    x = y + e,    target = y - S E^-1 e.

The noises of x and of the target are uncorrelated, so a regression of the target on x learns
E[clean | x]. That is Recorrupted-to-Recorrupted: Pang, Zheng, Quan and Ji, CVPR 2021. Here S may
have a variance that grows with brightness, and a correlation between neighbours.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import scipy
import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import select
from undiffuse.core.level import per_item
from undiffuse.objectives.base import Objective
from undiffuse.objectives.levels import Levels

Lags = Sequence[Sequence[float]]  # For each spatial axis, the correlations at lags 1, 2 and so on.
MOST_PHOTONS = 32  # More are thinned as so many larger ones. The variance stays exact.


def correlated(z: Tensor, lags: Lags) -> Tensor:
    """Return K z, for the correlation matrix K of grids, (B, C, *spatial), that `lags` gives."""
    for axis, along in enumerate(lags, 2):
        length, total = z.shape[axis], z.clone()
        for lag, value in enumerate(along[: length - 1], 1):
            for start, source in ((0, lag), (lag, 0)):
                part = z.narrow(axis, source, length - lag)
                total.narrow(axis, start, length - lag).add_(part, alpha=value)
        z = total
    return z


class Corruption(ABC):
    """A way to add noise to items y, and to judge estimates from the result.

    Attributes:
        copies: How many inputs it makes of each item.
    """

    copies: int

    @abstractmethod
    def __call__(
        self,
        y: Tensor,
        normal: Tensor,
        colour: Callable[[Tensor], Tensor],
        live: Tensor | float = 1.0,
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Corrupt y, (B, C, ...), by way of `normal` draws. `colour` multiplies by K.

        `live` is the diagonal of K: 1 at the values that have noise, and 0 at any others.

        Returns:
            The inputs: (copies B, C, ...).
            The function from the estimates for those to each item's squared error, (B,), over the
                variance of its noise. It is unbiased, so a single one can be negative.
        """

    def variance(self, y: Tensor) -> Tensor | float:
        """Return the variance of the noise in each value of y, as a share of the nominal one."""
        return 1.0


class Antithetic(Corruption):
    """A corruption for Gaussian noise, which adds and subtracts the same further noise.

        x = y +- strength own z,    w = +- own K z / strength
        error = mean of ((f(x) - y)^2 + 2 w (f(x) - y)) / own^2 - 1

    Most of the target's large noise cancels in the pair. As the strength falls, this becomes SURE
    with a central difference for the divergence (Ramani, Blu and Unser 2008), and it needs no
    second backward pass.

    Args:
        own: The standard deviation of the items' noise.
        strength: The further noise's standard deviation, as a multiple of `own`.
    """

    copies = 2

    def __init__(self, own: float, strength: float) -> None:
        self.own, self.strength = own, strength

    def __call__(
        self,
        y: Tensor,
        normal: Tensor,
        colour: Callable[[Tensor], Tensor],
        live: Tensor | float = 1.0,
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        step, w = self.strength * self.own * normal, colour(normal) / self.strength

        def error(estimates: Tensor) -> Tensor:
            plus, minus = (estimates.unflatten(0, (2, len(y))) - y) / self.own
            return ((plus**2 + minus**2) / 2 + w * (plus - minus) - live).flatten(1).mean(1)

        return torch.cat([y + step, y - step]), error


@cache
def _thresholds(share: float) -> Tensor:
    """Tabulate, in row n, the normal quantiles at which a binomial of n trials steps up."""
    counts = torch.arange(MOST_PHOTONS + 1).numpy()
    below = scipy.stats.binom.cdf(counts, counts[:, None], share)
    return torch.special.ndtri(torch.from_numpy(below)).float()


@dataclass(frozen=True)
class Photons:
    """Anscombe's transform between counts n and encoded values y.

        2 sqrt(n + pedestal + c) = offset + scale y,    c = 3/8 if they are noisy and 1/8 if not

    Attributes:
        offset: The offset of each channel.
    """

    offset: Sequence[float]
    scale: float
    pedestal: float

    def _offset(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.offset).reshape(-1, *[1] * (like.ndim - 2))

    def counts(self, y: Tensor, c: float = 3 / 8) -> Tensor:
        root = (self._offset(y) + self.scale * y) / 2
        return root * root.abs() - self.pedestal - c

    def encode(self, n: Tensor) -> Tensor:
        root = (n + self.pedestal + 3 / 8).clamp(min=0).sqrt()
        return (2 * root - self._offset(n)) / self.scale


def _channel_means(x: Tensor) -> Tensor:
    """Average each channel of x, (B, C, ...), over its positions: (B, C)."""
    return x.unsqueeze(-1).flatten(2).mean(2)


class Thinning(Corruption):
    """A corruption for photon counts, which sets a random share aside for the rest to predict.

        aside ~ Binomial(n, share),    z = (share n - aside) / sqrt(n share (1 - share))
        x = n + strength sqrt(n) z,    w = sqrt(n) K z / strength,    target = n - w

    with share = strength^2 / (1 + strength^2). For Poisson counts the two parts are independent,
    however few photons there are: Monroy, Bacca and Tachella 2024, arXiv:2412.04648. A count that
    is not whole is rounded for z alone.

    The error is taken in photons, so that decoding adds no bias. An item's is divided by the
    geometric mean of its own mean count and the typical one: a compromise between the error in the
    data's units, which ignores the dark parts, and that in units of the noise.

    Args:
        own: The RMS of the encoded noise.
        strength: The further noise's standard deviation, as a multiple of `own`.
        photons: How the items are encoded.
    """

    copies = 1

    def __init__(self, own: float, strength: float, photons: Photons) -> None:
        self.own, self.strength, self.photons = own, strength, photons

    def variance(self, y: Tensor) -> Tensor:
        n = self.photons.counts(y).clamp(min=0)
        return n / (n + self.photons.pedestal + 3 / 8) / (self.own * self.photons.scale) ** 2

    def __call__(
        self,
        y: Tensor,
        normal: Tensor,
        colour: Callable[[Tensor], Tensor],
        live: Tensor | float = 1.0,
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        share, n = self.strength**2 / (1 + self.strength**2), self.photons.counts(y)
        trials, deviation = n.round().clamp(1, MOST_PHOTONS), n.clamp(min=0).sqrt()
        aside = (normal[..., None] > _thresholds(share).to(y)[trials.long()]).sum(-1)
        z = (share * trials - aside) / (trials.sqrt() * math.sqrt(share * (1 - share)))
        x, w = n + self.strength * deviation * z, deviation * colour(z) / self.strength
        typical = self.photons.counts(y.new_zeros(1, y.shape[1])).clamp(min=0) + 1
        weights = (typical * (_channel_means(x).clamp(min=0) + 1)).rsqrt()

        def error(estimates: Tensor) -> Tensor:
            offset = self.photons.counts(estimates, 1 / 8) - n
            return (
                weights * _channel_means(offset**2 + 2 * w * offset - live * deviation**2)
            ).mean(1)

        return self.photons.encode(x), error


class Recorrupted(Objective):
    """The loss of `Noisy` with a `Corruption` in place of SURE, for noise of any covariance S.

        at own:  loss = (1 + own^2) corruption's error
        above:   loss = (1 + r^2) |(extra / r) predicted noise - (extra^2 z + S z) / r^2|^2 / D

    The second is recorruption by white noise, x = y + extra z, written for the predicted noise at
    the level r = sqrt(own^2 + extra^2). With S = own^2 I it is the regression of `Noisy`.

    Args:
        denoiser: The denoiser to train.
        own: The nominal standard deviation of the noise that the items have.
        corruption: What is done at that level.
        lags: The noise's correlation.
        above: The quantile function of `extra` for noisy items.
        below: The quantile function of `extra` for clean items.
        share: The share of a batch's noisy items which get the corruption.
        clean: How many items at the end of each whole batch are clean.
        noiseless: Marks the values of items that have no noise, such as a mask's. There S is 0, so
            the target is the value itself.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        own: float,
        corruption: Corruption,
        lags: Lags,
        above: Levels,
        below: Levels,
        share: float,
        clean: int = 0,
        noiseless: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.denoiser, self.own, self.corruption, self.lags = denoiser, own, corruption, lags
        self.above, self.below, self.share, self.clean = above, below, share, clean
        self.noiseless = noiseless

    def _colour(self, z: Tensor, condition: Condition, live: Tensor) -> Tensor:
        """Return K z, among the values that are `live` with noise.

        The noise of an item whose last two axes were swapped has its lags swapped too.
        """
        plain, told = live * correlated(live * z, self.lags), condition.transform
        if not (any(self.lags) and told and told.values.shape[1] > len(self.lags)):
            return plain
        swapped = live * correlated((live * z).mT, self.lags).mT
        return swapped.where(per_item(told.values[:, -1], z) > 0, plain)

    def loss(self, items: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        # `items` may be part of a batch, so an item's role goes by its place in the whole.
        all_noisy = len(draws.items) - self.clean
        split = bisect_left(draws.places, max(1, int(self.share * all_noisy)))
        noisy = torch.arange(len(items), device=items.device) < bisect_left(draws.places, all_noisy)
        normal, quantile = draws.normal(items), draws.uniform().to(items)
        given = condition if isinstance(condition, Condition) else Condition()
        first, rest = given[:split], given[split:]
        live = (~self.noiseless(items)).to(items) if self.noiseless else torch.ones_like(items)
        inputs, error = self.corruption(
            items[:split],
            normal[:split],
            lambda z: self._colour(z, first, live[:split]),
            live[:split],
        )

        y, z, own = items[split:], normal[split:], self.own * noisy[split:]
        extra = self.above(quantile).where(noisy, self.below(quantile))[split:]
        ratio = (own**2 + extra**2).sqrt()
        ratios = torch.cat([ratio.new_full((len(inputs),), self.own), ratio])
        rows = torch.arange(len(items), device=items.device)
        rows = torch.cat([rows[:split].repeat(self.corruption.copies), rows[split:]])
        predicted = self.denoiser(
            torch.cat([inputs, y + per_item(extra, z) * z]),
            Level(torch.ones_like(ratios), ratios),
            select(condition, rows, len(items)),
        )

        coloured = self.corruption.variance(y) * self._colour(z, rest, live[split:])
        target = z + per_item((own / ratio) ** 2, z) * (coloured - z)
        offsets = per_item(extra / ratio, z) * predicted.noise[len(inputs) :] - target
        at_own = (1 + self.own**2) * error(predicted.clean[: len(inputs)])
        return torch.cat([at_own, (1 + ratio**2) * offsets.square().flatten(1).mean(1)])
