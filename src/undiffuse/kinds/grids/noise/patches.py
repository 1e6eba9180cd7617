"""The power spectra of the flattest patches, where the noise shows best.

Take a patch's orthonormal cosine transform (DCT). Turning the patch about its centre keeps the
coefficients whose indices have an even sum, and negates the rest, so under stationary noise the two
sets are uncorrelated. One set can then select the flattest patches, and the other measure the noise
in those without selection bias. This is a variant of Ponomarenko's method (Colom and Buades 2013,
doi:10.5201/ipol.2013.45).

NaN marks the background, which no patch touches.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

# By the number of spatial axes, the side of a patch: small ones find the smallest flat places, and
# large ones resolve the spectrum.
SMALL, LARGE = {1: 24, 2: 6, 3: 4}, {1: 48, 2: 16, 3: 8}
PATCHES = 60_000  # How many small patches are drawn from a channel.
VALUES = 2**22  # The most values in all large patches of a channel.
FLAT = 0.15  # The share of small patches that counts as flat.
# Large patches of about equal brightness are ranked by roughness in runs of RUN. The ranks below
# FLATTEST count as flat, and those from there up to ROUGHER as rougher.
RUN, FLATTEST, ROUGHER = 16, 4, 11
GROUPS = 8  # The most groups of brightness.
ROOM = 0.1  # The least share of the foreground at which large patches must fit.
FEWEST = 80  # The fewest non-overlapping small patches that an estimate needs.


class Spectra(NamedTuple):
    """The mean power spectra of the large patches in one group of brightness.

    Attributes:
        brightness: The mean value of the flattest patches.
        flat: The mean squared DCT coefficients of the flattest patches, in the shape of a patch.
        rougher: Those of the next flattest. Texture raises them above `flat`; noise does not.
        patches: About how many independent patches `flat` is the mean of.
    """

    brightness: float
    flat: np.ndarray
    rougher: np.ndarray
    patches: float


def patch_count(grids: np.ndarray) -> float:
    """Estimate how many small patches fit in a channel without overlap: 0 for tiny items."""
    channels, axes = grids.swapaxes(0, 1)[varying(grids)], grids.ndim - 2
    if grids[0, 0].size < 12 or not len(channels):
        return 0
    share = min(
        _clear_of_background(channel, _sides(channel, SMALL)).mean() for channel in channels
    )
    return float(share * grids[:, 0].size / SMALL[axes] ** axes)


def varying(grids: np.ndarray) -> np.ndarray:
    """Return a mask of the channels that vary. A constant one, such as opacity, has no noise."""
    others = (0, *range(2, grids.ndim))
    return np.fmin.reduce(grids, others) < np.fmax.reduce(grids, others)


def _sides(channel: np.ndarray, table: dict[int, int]) -> list[int]:
    """Return a patch's sides from `table`, cut down to fit in the channel."""
    return [min(table[channel.ndim - 1], length) for length in channel.shape[1:]]


def _clear_of_background(channel: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """Mark each item's patch positions at which the patch touches no background."""
    touched = np.isnan(channel)
    if touched.any():
        touched = scipy.ndimage.maximum_filter(touched, (1, *sides))
    centres = (slice(side // 2, -((side - 1) // 2) or None) for side in sides)
    return ~touched[:, *centres]


def large_sides(channels: Sequence[np.ndarray]) -> list[int]:
    """Choose the patches that show the spectrum: large ones, unless the foreground is too thin."""
    sides = _sides(channels[0], LARGE)
    fit = (
        _clear_of_background(each, sides).mean() > ROOM * np.isfinite(each).mean()
        for each in channels
    )
    return sides if all(fit) else _sides(channels[0], SMALL)


def _random_patches(channel: np.ndarray, sides: Sequence[int], count: int) -> np.ndarray:
    """Cut patches at random positions, which are the same at each call: (count, *sides)."""
    windows = sliding_window_view(channel, sides, tuple(range(1, channel.ndim)))
    rng = np.random.default_rng(0)
    if not (clear := _clear_of_background(channel, sides)).all():
        return windows[np.unravel_index(rng.choice(np.flatnonzero(clear), count), clear.shape)]
    positions = [rng.integers(places, size=count) for places in windows.shape[: channel.ndim]]
    return windows[tuple(positions)]


def powers_of(patches: np.ndarray) -> np.ndarray:
    """Return each patch's squared DCT coefficients: (patches, values in a patch)."""
    coefficients = scipy.fft.dctn(patches.astype(float), axes=range(1, patches.ndim), norm="ortho")
    return coefficients.reshape(len(patches), -1) ** 2


def frequencies(sides: Sequence[int]) -> np.ndarray:
    """Return each DCT coefficient's frequency, with 1 the highest along one axis, flattened."""
    return np.sqrt(np.square(np.indices(sides).T / sides).T.sum(0)).flatten()


@cache
def lag_powers(side: int) -> np.ndarray:
    """Return what a covariance of 1 at each lag adds to each squared coefficient: (side, lags)."""
    basis = scipy.fft.dct(np.eye(side), axis=0, norm="ortho")
    sums = np.stack([np.correlate(row, row, "full")[side - 1 :] for row in basis])
    return sums * np.where(np.arange(side) > 0, 2, 1)


def expected_powers(sides: Sequence[int], lags: Sequence[Sequence[float]] | None) -> np.ndarray:
    """Return the mean squared DCT coefficients of unit noise with the correlations `lags`."""
    along = [
        lag_powers(side)[:, : 1 + len(own)] @ [1, *own][:side]
        for side, own in zip(sides, lags or [()] * len(sides), strict=True)
    ]
    return reduce(np.outer, along).flatten()


def small_patches(channel: np.ndarray) -> np.ndarray:
    """Draw patches that are neither constant nor saturated, if there are such: (count, *sides).

    Saturated ones have lost their noise, and would pass for the flattest.
    """
    patches = _random_patches(channel, _sides(channel, SMALL), PATCHES)
    values = patches.reshape(PATCHES, -1)
    low, high = values.min(1), values.max(1)
    usable = (np.nanmin(channel) < low) & (low < high) & (high < np.nanmax(channel))
    return patches[usable] if usable.sum() >= 100 else patches


def white_spectrum(channel: np.ndarray) -> np.ndarray:
    """Return the mean power of the flattest small patches, by rising frequency.

    For independent noise any two coefficients are uncorrelated, so they select and measure in turn.
    """
    patches = small_patches(channel)
    powers = powers_of(patches)[:, frequencies(patches.shape[1:]).argsort(kind="stable")]
    flat = powers[:, 1::2].mean(1).argsort()[: int(FLAT * len(powers))]
    return powers[flat, 2::2].mean(0)


def white_variance(channel: np.ndarray) -> float:
    """Estimate the variance of white noise from the upper frequencies, which hold least signal."""
    spectrum = white_spectrum(channel)
    return float(spectrum[len(spectrum) // 2 :].mean())


def _average_spectra(
    brightness: np.ndarray, powers: np.ndarray, sides: list[int], independence: float
) -> Spectra:
    """Average runs of patches, given their means, (runs, RUN), and powers, (runs, RUN, values)."""
    frequency = frequencies(sides)
    odd = np.indices(sides).sum(0).flatten() % 2 == 1
    typical = np.median(powers, (0, 1))
    # Texture shows most at low frequencies, and the patch's mean says nothing of it.
    weights = (frequency > 0) / (typical + 1e-6 * typical[1:].mean() + 1e-300) / (frequency + 0.25)
    flat, rougher, means = np.empty(len(odd)), np.empty(len(odd)), []
    runs = np.arange(len(powers))[:, None]
    for measured in (odd, ~odd):
        ranks = (powers @ (weights * ~measured)).argsort(1)
        flat[measured] = powers[runs, ranks[:, :FLATTEST]].mean((0, 1))[measured]
        rougher[measured] = powers[runs, ranks[:, FLATTEST:ROUGHER]].mean((0, 1))[measured]
        means.append(brightness[runs, ranks[:, :FLATTEST]].mean())
    count = independence * len(runs) * FLATTEST
    return Spectra(float(np.mean(means)), flat.reshape(sides), rougher.reshape(sides), count)


def spectra_by_brightness(channel: np.ndarray, distinct: int, sides: list[int]) -> list[Spectra]:
    """Group a channel's patches by brightness, and return their spectra from dark to bright.

    `channel` holds `distinct` values, which overlapping crops may repeat. The groups divide the
    patches half by count and half by summed brightness, so that a few bright objects on a dark
    ground get groups of their own.
    """
    distinct = round(min(channel.size, distinct) * np.isfinite(channel).mean())
    size = int(np.prod(sides))
    count = max(RUN * GROUPS, min(VALUES, 16 * distinct) // size)
    patches = _random_patches(channel, sides, count)
    values = patches.reshape(count, -1)
    # The least value is allowed, as it may be a true count of no photons.
    usable = ((values == np.nanmax(channel)).mean(1) < 0.01) & (values.min(1) < values.max(1))
    patches = patches[usable] if usable.sum() >= count // 8 else patches
    brightness = patches.reshape(len(patches), -1).mean(1, dtype=float)
    runs = brightness.argsort()[len(patches) % RUN :].reshape(-1, RUN)
    above = brightness[runs].mean(1) - brightness.min() + 1e-300
    claims = np.cumsum(0.5 / len(runs) + 0.5 * above / above.sum())
    parts = min(GROUPS, max(3, distinct // (8 * size)))
    groups = np.split(runs, np.searchsorted(claims, np.arange(1, parts) / parts))
    # Patches that overlap are worth about twice as much as those that would tile the same values.
    independence = 1 / (1 + count * size / (2 * distinct))
    powers = powers_of(patches)
    return [
        _average_spectra(brightness[g], powers[g], sides, independence) for g in groups if len(g)
    ]
