"""Telling noise from texture in the spectra of flat patches, to find its gain and correlation.

The power at each frequency k, in the patches of one brightness, is fitted by least squares as

    power(k) = variance N(k) + sum over j of amount_j T_j(k),    variance, amount_j >= 0.

N is the spectrum of a separable correlation of a few lags, which all brightnesses and channels
share. The T_j are spectra of texture: power laws, and smooth Gaussian fields. Noise is the same in
every patch and texture is not, so a frequency counts for less where rougher patches have more of
it. A lag, or a gain, is taken only if it improves the fit by far more than chance would.

A correlation reaches up to 7 pixels in an image. That covers blurred, resized and row-wise noise,
but not long stripes, diagonal smear or correlation between channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from undiffuse.kinds.grids.noise.patches import (
    Spectra,
    expected_powers,
    frequencies,
    lag_powers,
    large_sides,
    spectra_by_brightness,
)

Lags = list[list[float]]

# All are hand-set, on scikit-image's pictures with synthetic noise.
FIRST_LAG, FURTHER_LAG, GAIN = 40.0, 15.0, 25.0  # How far each must lower the chi-square.
FAINTEST = 0.025  # The least correlation that is worth a model.
GROWTH = 1.3  # The least ratio of the variances at the bright and the dark end, for a gain.
FEW_PATCHES = 30  # With fewer in a group, weights that follow each power would bias the fit.
BLURS = (0.6, 0.8, 1.0, 1.25, 1.5, 1.8)  # The widths at which the search for a blur starts.
OBVIOUS = 4.0  # A correlation is obvious if it divides the chi-square by this.
# The factor by which rougher patches may seem noisier: for an obvious correlation, and others.
ROUGH_IF_OBVIOUS, ROUGH_OTHERWISE = 1.4, 1.035


class Textures(NamedTuple):
    """The families of spectra that the fit counts as signal, and not as noise.

    Attributes:
        roughness: The powers p of variograms distance^p.
        smoothness: The widths of Gaussian blurs of white noise.
    """

    roughness: tuple[float, ...]
    smoothness: tuple[float, ...]


USUAL, FINE = Textures((1.0, 1.7), (2.0, 3.0)), Textures((0.3, 1.0, 1.7), (1.0, 1.5, 2.0, 3.0))


class VarianceCurve(NamedTuple):
    """The noise's variance at each of a channel's brightnesses, and its standard error."""

    brightness: np.ndarray
    variance: np.ndarray
    error: np.ndarray

    def line(self, gain: float | None = None) -> tuple[float, float, float]:
        """Fit variance = gain y + floor, and return the gain, the floor and the chi-square."""
        y, variance, weights = self.brightness, self.variance, self.error**-2.0
        if gain is None:
            centred = y - np.average(y, weights=weights)
            gain = float((weights * centred) @ variance / (weights @ centred**2 + 1e-300))
        floor = float(np.average(variance - gain * y, weights=weights))
        return gain, floor, float(weights @ (variance - gain * y - floor) ** 2)

    def ratio_to(self, variance: np.ndarray) -> float:
        """Return the weighted mean ratio of these variances to others at equal brightness."""
        return float(np.average(self.variance / variance, weights=(variance / self.error) ** 2))

    @property
    def grows(self) -> bool:
        """Whether the variance rises with brightness, by more than chance and texture explain."""
        (gain, floor, sloped), (*_, level) = self.line(), self.line(0.0)
        dark, bright = gain * self.brightness[[0, -1]] + floor
        return bool(gain > 0 and bright > GROWTH * dark and level > GAIN + 2 * sloped)


@dataclass(frozen=True)
class NoiseFit:
    """The noise that the flattest patches show.

    Attributes:
        curves: Each channel's noise variance as a function of brightness.
        correlation: The correlations at lags 1, 2 and so on for each axis, or None for white noise.
        texture: The texture's fraction of the power in the flat patches' upper frequencies.
    """

    curves: list[VarianceCurve]
    correlation: Lags | None
    texture: float


def _trimmed(lags: Lags, least: float) -> Lags:
    """Drop each axis's trailing lags whose correlation is under `least`."""
    ends = [np.flatnonzero(np.abs([1, *along]) >= least)[-1] for along in lags]
    return [along[:end] for along, end in zip(lags, ends, strict=True)]


def _texture_fraction(table: np.ndarray) -> float:
    """Return the texture's fraction of the power in the upper frequencies."""
    _, variance, error, texture = table.T
    weights = (variance / error) ** 2 + 1e-12
    return float(np.average(texture / (variance + texture + 1e-150), weights=weights))


class _SpectrumFit:
    """The least-squares fit to all groups of patches, for any correlation of the noise."""

    def __init__(self, groups: Sequence[Spectra], textures: Textures) -> None:
        self.groups, self.sides = groups, groups[0].flat.shape
        self._tables = [lag_powers(side) for side in self.sides]
        self.white: Lags = [[] for _ in self.sides]
        self._most = [max(0, side // 2 - 1) for side in self.sides]
        frequency = frequencies(self.sides)
        self._used, self._upper = frequency > 0, frequency >= np.median(frequency)
        distance = np.sqrt(np.square(np.indices(self.sides)).sum(0))
        covariances = [-(distance**power) for power in textures.roughness]
        covariances += [np.exp(-((distance / (2 * width)) ** 2)) for width in textures.smoothness]
        self._textures = np.stack([self._spectrum(each) for each in covariances], 1)
        self._excess = [self._rough_excess(group) for group in groups]
        self._errors = [self._error(*pair) for pair in zip(groups, self._excess, strict=True)]

    def _spectrum(self, covariance: np.ndarray) -> np.ndarray:
        """Return the mean squared DCT coefficients of a field with this covariance at each lag."""
        for table in self._tables:
            covariance = np.tensordot(covariance, table, (0, 1))
        return covariance.flatten()

    @staticmethod
    def _rough_excess(group: Spectra) -> np.ndarray:
        """Return the log of how much more power rougher patches have, near each frequency."""
        logs = np.log(group.rougher + 1e-300) - np.log(group.flat + 1e-300)
        return scipy.ndimage.gaussian_filter(logs, 1.5).clip(0).flatten()

    def _error(self, group: Spectra, excess: np.ndarray) -> np.ndarray:
        """Return each power's standard error, with a floor for the faintest frequencies."""
        power = 0.25 * group.flat + 0.75 * group.rougher
        if np.mean([each.patches for each in self.groups]) < FEW_PATCHES:
            power = np.exp(scipy.ndimage.gaussian_filter(np.log(power + 1e-300), 1.0))
        power = power.flatten()
        scale = power + 0.02 * np.quantile(power, 0.85) + 1e-300
        return scale * np.sqrt(2 / group.patches + (3 * excess) ** 2 + 0.03**2)

    def solve(self, lags: Lags, rougher: bool = False) -> tuple[list[np.ndarray], np.ndarray]:
        """Return each group's variance and amounts of texture, and all weighted residuals."""
        design = np.column_stack([expected_powers(self.sides, lags), self._textures])[self._used]
        amounts, residuals = [], []
        for group, errors in zip(self.groups, self._errors, strict=True):
            error = errors[self._used]
            power = (group.rougher if rougher else group.flat).flatten()[self._used]
            columns, target = design / error[:, None], power / error
            norms = np.linalg.norm(columns, axis=0) + 1e-300
            amounts.append(scipy.optimize.nnls(columns / norms, target, maxiter=200)[0] / norms)
            residuals.append(columns @ amounts[-1] - target)
        return amounts, np.concatenate(residuals)

    def refined(self, lags: Lags) -> tuple[float, Lags]:
        """Optimise the values of `lags`, drop faint last ones, and return chi-square and lags."""
        cuts = np.cumsum([len(along) for along in lags])[:-1]

        def parted(values: np.ndarray) -> Lags:
            return [part.tolist() for part in np.split(values, cuts)]

        found = scipy.optimize.least_squares(
            lambda values: self.solve(parted(values))[1],
            np.concatenate(lags),
            bounds=(-0.7, 0.99),
            ftol=1e-3,
            max_nfev=12,
        )
        lags = _trimmed(parted(found.x), FAINTEST)
        return self.chi_square(lags), lags

    def truncated(self, lags: Lags) -> Lags:
        """Keep as many of `lags` as a patch can show."""
        return [along[: side - 1] for along, side in zip(lags, self.sides, strict=True)]

    def chi_square(self, lags: Lags) -> float:
        """Return the chi-square of the best fit with this correlation."""
        return float(np.square(self.solve(lags)[1]).sum())

    def _growable_axes(self, lags: Lags) -> list[list[int]]:
        """List the sets of axes that can take another lag: each alone, and all together."""
        free = [axis for axis, most in enumerate(self._most) if len(lags[axis]) < most]
        return [[axis] for axis in free] + [free] * (len(free) > 1)

    def _penalised(self, chi_square: float, parameters: int) -> float:
        """Return the chi-square plus a penalty for each parameter, which a poor fit raises."""
        penalty = FIRST_LAG + FURTHER_LAG * (parameters - 1) if parameters else 0
        return chi_square + penalty * max(1, chi_square / (len(self.groups) * self._used.sum()))

    def _blurred(self, axes: Sequence[int], width: float) -> Lags:
        """Return the correlation of white noise under a Gaussian blur along `axes`."""
        profile = np.exp(-((np.arange(1, 4.5 * width) / (2 * width)) ** 2)).tolist()
        return [profile[: most * (axis in axes)] for axis, most in enumerate(self._most)]

    def _best_blur(self) -> tuple[float, Lags]:
        """Fit the correlation of a Gaussian blur, and return its penalised chi-square and lags.

        Its one parameter is fixed by the frequencies without texture, and predicts the others.
        """
        starts = [(axes, width) for axes in self._growable_axes(self.white) for width in BLURS]
        axes, start = min(starts, key=lambda pair: self.chi_square(self._blurred(*pair)))
        found = scipy.optimize.minimize_scalar(
            lambda width: self.chi_square(self._blurred(axes, width)),
            bounds=(0.8 * start, 1.2 * start),
            options={"xatol": 0.005},
        )
        return self._penalised(found.fun, 1), self._blurred(axes, found.x)

    def _add_lags(self, cost: float, lags: Lags) -> tuple[float, Lags]:
        """Add lags, along one axis or along all, for as long as the penalised fit improves."""
        candidates = []
        for step in self._growable_axes(lags):
            longer = [[*along, 0.0] if axis in step else along for axis, along in enumerate(lags)]
            chi_square, longer = self.refined(longer)
            candidates.append((self._penalised(chi_square, sum(map(len, longer))), longer))
        if candidates and min(candidates)[0] < cost - 1:
            return self._add_lags(*min(candidates))
        return cost, lags

    def correlation(self) -> Lags:
        """Return the correlation with the least penalised chi-square."""
        if not any(self._most):
            return self.white
        free = self._add_lags(self.chi_square(self.white), self.white)
        if not any(free[1]) and _texture_fraction(self.variance_table(self.white)) < 0.05:
            return self.white
        cost, blur = self._best_blur()
        if cost > free[0]:
            return free[1]
        freed_cost, freed = self._add_lags(cost, _trimmed(blur, 0.2))
        return freed if freed_cost < cost else blur

    def rough_over_flat(self, lags: Lags) -> float:
        """Return the variance that rougher patches seem to have, over that of the flattest."""
        flat, rougher = ([each[0] for each in self.solve(lags, r)[0]] for r in (False, True))
        ratios = (np.array(rougher) + 1e-300) / (np.array(flat) + 1e-300)
        return float(np.median(ratios))

    def variance_table(self, lags: Lags) -> np.ndarray:
        """Return each group's brightness, variance, error and high-frequency texture: (G, 4)."""
        rows = []
        parts = zip(self.groups, self.solve(lags)[0], self._excess, strict=True)
        for group, (variance, *amounts), excess in parts:
            texture = float(np.mean((self._textures @ amounts)[self._upper]))
            share = np.hypot(np.sqrt(8 / (group.patches * excess.size)), 0.02)
            error = np.hypot((variance + texture) * np.hypot(share, excess.min()), texture / 2)
            rows.append((group.brightness, variance, error + 1e-150, texture))
        return np.array(rows)


def _credible_lags(fit: _SpectrumFit, lags: Lags) -> Lags:
    """Return the part of `lags` that fine texture under white noise could not have caused."""
    if not any(lags):
        return lags
    rough_over_flat = fit.rough_over_flat(lags)
    obvious = fit.chi_square(fit.white) > OBVIOUS * fit.chi_square(lags)
    if obvious and rough_over_flat < ROUGH_IF_OBVIOUS:
        return lags
    if rough_over_flat > ROUGH_OTHERWISE:
        return fit.white
    firsts = np.array([along[0] if along else 0.0 for along in lags])
    if np.abs(firsts).max() < 0.1:  # A scanner or a readout acts along one axis, texture along all.
        strongest = np.abs(firsts).argmax()
        if len(lags) == 1 or np.ptp(firsts) < FAINTEST:
            return fit.white
        return fit.refined([along * int(axis == strongest) for axis, along in enumerate(lags)])[1]
    fine_fit = _SpectrumFit(fit.groups, FINE)
    needed = 1.5 * fine_fit.refined(lags)[0] + FIRST_LAG
    return lags if fine_fit.chi_square(fit.white) > needed else fit.white


def fit_noise(
    channels: Sequence[np.ndarray], distinct: int | None = None, known: Lags | None = None
) -> NoiseFit:
    """Fit the noise of `channels`, and its correlation unless that is `known`.

    Each channel has `distinct` values, if it holds crops that overlap.
    """
    sides = large_sides(channels)
    groups = [spectra_by_brightness(each, distinct or each.size, sides) for each in channels]
    fit = _SpectrumFit([group for channel in groups for group in channel], USUAL)
    lags = fit.truncated(known) if known else _credible_lags(fit, fit.correlation())
    table = fit.variance_table(lags)
    parts = np.split(table, np.cumsum([len(channel) for channel in groups])[:-1])
    rounded = [[round(value, 3) for value in along] for along in lags] if any(lags) else None
    curves = [VarianceCurve(*part.T[:3]) for part in parts]
    return NoiseFit(curves, rounded, _texture_fraction(table))
