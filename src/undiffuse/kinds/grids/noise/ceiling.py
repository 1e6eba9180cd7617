"""Capping an estimate of the noise, so that texture is not removed as noise.

Texture that is everywhere passes for noise. But noise is as strong in the very flattest patches as
in any, and texture is not, so their power is a ceiling on the noise.

By Tweedie's formula, denoising for a variance v moves each value by v times the score. If the true
variance is t, that changes the squared error by v (v - 2 t) |score|^2. So it does harm once v is
over 2 t, while half of t still brings three quarters of the gain. Where an estimate has to come
down by a factor c to reach its ceiling, the truth may lie lower yet, and only c^2 of it is removed.
"""

from dataclasses import replace

import numpy as np

from undiffuse.kinds.grids.noise.model import Noise
from undiffuse.kinds.grids.noise.patches import (
    FEWEST,
    expected_powers,
    frequencies,
    patch_count,
    powers_of,
    small_patches,
    varying,
)

# All are hand-set, on photographs and textures with synthetic noise.
FLATTEST, FEWEST_FLAT = 0.02, 20  # The fraction of the patches that is measured, and their fewest.
BANDS = 4  # The number of frequency bands, each of which gives a ceiling.
FAINT = 0.05  # A power below this share of the noise's variance says little.
ERRORS, SLACK = 2.0, 0.05  # A ceiling is raised by so many standard errors, and by this share.
PHOTONS = 8.0  # Patches with fewer photons a value are too far from Gaussian to be judged.
LEAST_REMOVED = 0.25  # The least fraction of the noise's variance that denoising removes.


def _ceiling(channel: np.ndarray, noise: Noise, count: float) -> float:
    """Return the most noise variance that a channel allows, as a fraction of that of `noise`."""
    patches = small_patches(channel)
    sides, brightness = patches.shape[1:], patches.reshape(len(patches), -1).mean(1, dtype=float)
    variance = noise.variance(brightness[:, None])[:, 0]
    judged = variance > PHOTONS * (noise.gain or [0.0])[0] ** 2
    patches, count = patches[judged], count * judged.mean()
    if count < FEWEST:
        return 1.0
    expected = expected_powers(sides, noise.correlation) + FAINT
    powers = powers_of(patches) / variance[judged, None] + FAINT
    share, frequency = max(FLATTEST, FEWEST_FLAT / count), frequencies(sides)
    odd, flat = np.indices(sides).sum(0).flatten() % 2 == 1, np.empty(len(expected))
    for measured in odd, ~odd:
        roughness = powers @ ((frequency > 0) * ~measured / expected)
        flattest = roughness.argsort()[: max(1, int(share * len(powers)))]
        flat[measured] = powers[flattest].mean(0)[measured]
    # Patches that overlap are worth about twice as much as those that would tile the same values.
    independent = min(2 * count, len(powers)) * share
    ceilings = [
        np.mean(flat[band] / expected[band])
        * (1 + SLACK + ERRORS * np.sqrt(2 / (independent * len(band))))
        for band in np.array_split(frequency.argsort(kind="stable")[1:], BANDS)
    ]
    return float(min(1.0, *ceilings))


def ceilings(grids: np.ndarray, noise: Noise, distinct: int | None = None) -> np.ndarray:
    """Return the fraction of the noise's variance that each channel's flattest patches allow.

    Args:
        grids: The data, with NaN for any background.
        noise: The noise that was estimated from the data.
        distinct: How many values a channel has, if the grids are crops that overlap.
    """
    count, shares = patch_count(grids), np.ones(grids.shape[1])
    count *= min(1.0, (distinct or np.inf) / grids[:, 0].size)
    for index in np.flatnonzero(varying(grids)):
        own = Noise([noise.floor[index]], noise.gain and [noise.gain[index]], noise.correlation)
        shares[index] = _ceiling(grids[:, index], own, count)
    return shares


def capped(grids: np.ndarray, noise: Noise, distinct: int | None = None) -> Noise:
    """Lower an estimate to its `ceilings`. The further it falls, the less of it is `removed`."""
    shares = ceilings(grids, noise, distinct)
    floor, gain = (shares * noise.floor).tolist(), noise.gain and (shares * noise.gain).tolist()
    removed = max(LEAST_REMOVED, round(float(shares[varying(grids)].mean()) ** 2, 2))
    return replace(noise, floor=floor, gain=gain, removed=removed)
