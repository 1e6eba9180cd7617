"""The structural model of a series: a sum of noise, levels, trends and seasons that drift.

This is the model of Harvey 1989, "Forecasting, Structural Time Series Models and the Kalman
Filter", as a Gaussian process. Each component is given by its variogram, so that no level is
special, and a forecast is kriging:

    V(d) = E (y[t + d] - y[t])^2 / 2 = sum over the components of weight V_k(d)
    cov(y[a] - y[0], y[b] - y[0]) = V(a) + V(b) - V(a - b)

It has about twenty weights where a regression on the context has thousands, so a short series is
enough for it. A folder stores the weights, so the components and their order never change.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from undiffuse.kinds.series.codec import SeriesCodec

LEVELS = (-0.5, 0.0, 0.5, 0.8, 0.95)  # The autocorrelations of levels that return to their mean.
SLOPES = (0.4, 0.75, 0.9, 0.98)  # The autocorrelations of the slopes of damped trends.
LIFETIMES = (1.5, 6.0, 25.0, torch.inf)  # The seasons over which a seasonal pattern changes.
ROUGHNESS = (0.0, -3.0)  # A pattern's harmonic h has a variance of h to this power.
UNSEASONAL = len(LEVELS) + len(SLOPES) + 2
COMPONENTS = UNSEASONAL + 2 * len(LIFETIMES) * len(ROUGHNESS)
NUGGET = 1e-5  # White noise that keeps every covariance invertible.
TINY = 1e-12  # Smaller factors are dropped, as subnormal numbers are slow.
FURTHEST_BEFORE, FURTHEST_AFTER = 768, 128  # The steps that are read on each side of a block.
# The most missing values in a window that kriging fills. Those further from the block stay linearly
# interpolated.
MOST_KRIGED = 24
# An error's half-life in the volatility, in steps, and the largest error that counts, in standard
# deviations.
HALF_LIFE, LARGEST_ERROR = 12, 5.0
PRIOR_COUNT = 3.0  # The volatility starts from this many errors of the usual size.


def variograms(codec: SeriesCodec, lags: int) -> Tensor:
    """Return each component's variogram, in float64: (COMPONENTS, lags).

    The rows for a season that the series lacks are zero.
    """
    d = torch.arange(lags).double()
    rows = [(1 - phi**d) / (1 - phi) for phi in LEVELS] + [d, d**2]
    rows += [(d * (1 - phi**2) - 2 * phi * (1 - phi**d)) / (1 - phi) ** 2 for phi in SLOPES]
    for season in codec.seasons:
        harmonics = torch.arange(1, season // 2 + 1).double()
        waves = torch.cos(2 * torch.pi * harmonics[:, None] * d[:season] / season)
        for roughness in ROUGHNESS:
            shares = harmonics**roughness / (harmonics**roughness).sum()
            pattern = (shares @ waves)[d.long() % season]
            rows += [(season > 1) * (1 - pattern * (-d / season / t).exp()) for t in LIFETIMES]
    return torch.stack(rows)


def initial_weights() -> Tensor:
    """Return weights to start a fit from: some of each component, and little of the trends."""
    weights = torch.full((COMPONENTS,), 0.1, dtype=torch.float64)
    weights[len(LEVELS) + 1 : UNSEASONAL] = torch.tensor([1e-3, 2e-2, 5e-3, 2e-3, 1e-3])
    return weights


def without_lasting_seasons(weights: Tensor) -> Tensor:
    """Drop the seasonal patterns that last, so that the calendar's effects take them up."""
    brief = torch.tensor(LIFETIMES).repeat(2 * len(ROUGHNESS)) < 10
    return weights.double() * torch.cat([torch.ones(UNSEASONAL), brief])


def covariance(variogram: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return the covariance of the values at two sets of steps, each less that at step 0."""
    variogram = variogram + NUGGET * (torch.arange(len(variogram)) > 0)
    apart = variogram[(first[:, None] - second).abs()]
    return variogram[first.abs(), None] + variogram[second.abs()] - apart


def from_first(x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Move each row's first `known` value to its start, and take that value from the later ones.

    Args:
        x: Rows without NaN: (..., T).
        known: Which of their values are real. It may have fewer axes of more than 1.

    Returns:
        The later values, (..., T - 1), and which of those are real.
    """
    size = x.shape[-1]
    steps = torch.arange(size) + known.int().argmax(-1, keepdim=True)
    x = x.gather(-1, (steps % size).expand_as(x))
    return x[..., 1:] - x[..., :1], (known.gather(-1, steps % size) & (steps < size))[..., 1:]


class _Kriging(NamedTuple):
    """The kriging matrices of the `columns` that share one set of weights.

    Attributes:
        whiten: The map from the steps before a block, latest first, and then those after it, to
            their innovations. It is triangular, so its first rows serve a history of any length.
        onward: The map from those innovations to the block.
    """

    columns: Tensor
    whiten: Tensor
    onward: Tensor


class Structure:
    """The structural model of each column. A column whose `weights`, (C, K), are all 0 has none."""

    def __init__(self, codec: SeriesCodec, weights: Tensor) -> None:
        self._codec, self.weights = codec, weights.clone()
        self._before = min(codec.context, FURTHEST_BEFORE)
        self._after = min(codec.after, FURTHEST_AFTER)

    @cached_property
    def _krigings(self) -> list[_Kriging]:
        horizon, found = self._codec.horizon, []
        each = variograms(self._codec, self._before + horizon + self._after)
        block, after = torch.arange(1, horizon + self._after + 1).split([horizon, self._after])
        seen = torch.cat([-torch.arange(1, self._before), after])
        distinct, owners = self.weights.unique(dim=0, return_inverse=True)
        for number, weights in enumerate(distinct):
            if weights.any():
                variogram = weights.double() @ each
                root = torch.linalg.cholesky(covariance(variogram, seen, seen))
                whiten = torch.linalg.solve_triangular(root, torch.eye(len(seen)), upper=False).T
                onward = whiten.T @ covariance(variogram, seen, block)
                matrices = (hardshrink(m, TINY).float().contiguous() for m in (whiten, onward))
                found.append(_Kriging((owners == number).nonzero()[:, 0], *matrices))
        return found

    def _by_column(self, x: Tensor) -> Iterator[tuple[_Kriging, Tensor]]:
        """Yield the innovations of x, (B, C, T), for each set of columns."""
        for kriging in self._krigings:
            yield kriging, x[:, kriging.columns] @ kriging.whiten[: x.shape[2], : x.shape[2]]

    def _sides(self, before: Tensor, after: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Put the steps around a block in the order of `whiten`, after the context's last.

        Returns:
            Their values, which of them are real, and which lie between the outermost real ones.
        """
        context, horizon = self._codec.context, self._codec.horizon
        values, real = ([x[..., :context][..., -self._before :].flip(2)] for x in (before, known))
        if (later := known[..., context + horizon :][..., : self._after]).any():
            values, real = [*values, after[..., : self._after]], [*real, later]
        inside = [side.flip(2).cumsum(2).flip(2) > 0 for side in real]
        return torch.cat(values, 2), torch.cat(real, 2), torch.cat(inside, 2)

    def fill_gaps(self, before: Tensor, after: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Replace the missing values nearest to a block by their expected values.

        They minimise the sum of the squared innovations. The arguments are those of `guess`.
        """
        x, real, inside = self._sides(before, after, known)
        if not (gaps := inside & ~real).any():
            return before, after
        far = torch.cat([torch.arange(self._before), torch.arange(x.shape[2] - self._before)])
        order = far.argsort(stable=True)
        for (columns, whiten, _), shocks in self._by_column(x[..., 1:] - x[..., :1]):
            window, own = gaps[:, columns].any(2).nonzero().T
            if not len(window):
                continue
            row, effects = (window, columns[own]), whiten[: shocks.shape[2], : shocks.shape[2]]
            count = min(MOST_KRIGED, int(gaps[row].sum(1).max()))
            steps = order[
                gaps[row][:, order].argsort(dim=1, descending=True, stable=True)[:, :count]
            ]
            moved = torch.cat([-effects.sum(0, keepdim=True), effects])[steps]
            moved *= gaps[row].gather(1, steps)[..., None] * inside[row][:, None, 1:]
            gram = (moved @ moved.mT).double()
            gram += (1e-5 * gram.diagonal(0, 1, 2) + TINY).diag_embed()
            change = torch.linalg.solve(gram, (moved @ shocks[window, own, :, None]).double())
            x[row] = x[row].scatter_add(1, steps, -change[..., 0].float())
        near, later = x[..., : self._before].flip(2), x[..., self._before :]
        before = torch.cat([before[..., : -self._before], near], 2)
        return before, torch.cat([later, after[..., later.shape[2] :]], 2)

    def guess(self, before: Tensor, after: Tensor, known: Tensor) -> Tensor:
        """Return the expected block, (B, C, horizon), given the steps on its sides.

        It is exact, unless a history that is shorter than the context has steps after it too.

        Args:
            before: The context, with its missing values filled: (B, C, context).
            after: The steps after the block, filled too.
            known: Which steps of the whole window are real: (B, C, T).
        """
        x, _, inside = self._sides(before, after, known)
        last, guess = x[..., :1], x.new_zeros(*x.shape[:2], self._codec.horizon)
        for (columns, _, onward), shocks in self._by_column(x[..., 1:] - last):
            change = (shocks * inside[:, columns, 1:]) @ onward[: shocks.shape[2]]
            guess[:, columns] = last[:, columns] + change
        return guess

    def volatility(self, before: Tensor, known: Tensor) -> Tensor:
        """Return the size of the recent errors one step ahead, over the usual size: (B, C, 1).

            volatility^2 = (PRIOR_COUNT + sum w e^2) / (PRIOR_COUNT + sum w)
            w = 2^(-age / HALF_LIFE)

        The arguments are those of `guess`.
        """
        known = known[..., self._codec.context - self._before : self._codec.context]
        x, real = from_first(before[..., -self._before :], known)
        weights = real * 0.5 ** ((real.sum(2, keepdim=True) - real.cumsum(2)) / HALF_LIFE)
        excess = torch.zeros_like(x)
        for kriging, shocks in self._by_column(x):
            excess[:, kriging.columns] = shocks.square().clamp(max=LARGEST_ERROR**2) - 1
        return (1 + (weights * excess).sum(2, True) / (PRIOR_COUNT + weights.sum(2, True))).sqrt()
