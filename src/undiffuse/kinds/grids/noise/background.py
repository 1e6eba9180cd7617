"""Finding constant regions, which have no noise: masks, padding and saturated areas.

Noise leaves equal neighbours too, where it is clipped or counts few photons. But a region that it
made is speckled with other values, and a mask's edge is crisp. So a crisp region of one value is
background as a whole, and a speckled one only where it holds a block too large for chance.
"""

import math

import numpy as np
import scipy

# All are hand-set.
SMALLEST, SMALLEST_BLOCK = 64, 256  # Values in a crisp region, and in a block of a speckled one.
CRISP = 0.2  # The most speckle at a crisp edge.
CHANCE = 1e-9  # The accepted probability that noise alone fills a block with one value.
# Small patches of a mask's value belong to it if they hold under STRAY of the other places, or
# under HOLES with a step at their edge that is ABRUPT times the usual one between neighbours.
STRAY, HOLES, ABRUPT = 0.001, 0.1, 4.0
RUN, MOST_CONSTANTS = 8, 8  # The equal neighbours that suggest a constant; and how many are tried.


def _constants(channel: np.ndarray) -> np.ndarray:
    """Find the values that most often fill a run along some axis."""
    found = [channel[:0].ravel()]
    for axis in range(1, channel.ndim):
        lines = np.moveaxis(channel, axis, 0)
        runs = [lines[start : len(lines) // RUN * RUN : RUN] for start in range(RUN)]
        found.append(runs[0][np.logical_and.reduce([each == runs[0] for each in runs[1:]])])
    values, counts = np.unique(np.concatenate(found), return_counts=True)
    order = np.argsort(-counts)[:MOST_CONSTANTS]
    return values[order[counts[order] >= SMALLEST // RUN // 2]]


def _speckle(regions: np.ndarray, count: int) -> np.ndarray:
    """Return each region's speckle: the fraction of steps out of it that next meet its value."""
    exits, returns = np.zeros((2, count + 1))
    for axis in range(1, regions.ndim):
        forwards = np.moveaxis(regions, axis, 0)
        for lines in forwards, forwards[::-1]:
            leaves = (lines[:-2] > 0) & (lines[1:-1] == 0)
            left = lines[:-2][leaves]
            exits += np.bincount(left, minlength=count + 1)
            returns += np.bincount(left, lines[2:][leaves] > 0, count + 1)
    return returns / (exits + 1)


def _blocks(equal: np.ndarray, size: float) -> np.ndarray:
    """Keep the part of a mask that cubes or lines of `size` values cover."""
    spatial, covered = equal.shape[1:], np.zeros_like(equal)
    cube = [math.ceil(size ** (1 / len(spatial)))] * len(spatial)
    for sides in cube, *(1 + (math.ceil(size) - 1) * np.eye(len(spatial), dtype=int)).tolist():
        if np.less_equal(sides, spatial).all():
            covered |= scipy.ndimage.grey_opening(equal, (1, *sides), mode="constant")
    return covered


def _is_abrupt(channel: np.ndarray, strays: np.ndarray, equal: np.ndarray) -> bool:
    """Return whether `strays`, some of the `equal` values, stand far out from their neighbours."""
    steps = np.abs(np.diff(channel.astype(float)))
    at_edge = steps[strays[..., 1:] != strays[..., :-1]]
    usual = steps[~(equal[..., 1:] | equal[..., :-1])]
    return bool(at_edge.size and usual.size and np.median(at_edge) > ABRUPT * usual.mean())


def _region_of(channel: np.ndarray, value: float) -> np.ndarray:
    """Mark the background that has one value."""
    equal, within_items = channel == value, scipy.ndimage.generate_binary_structure(channel.ndim, 1)
    within_items[[0, 2]] = False
    regions, count = scipy.ndimage.label(equal, within_items)
    large, speckle = np.bincount(regions.ravel()) >= SMALLEST, _speckle(regions, count)
    large[0] = False
    found = (large & (speckle <= CRISP))[regions]
    if (speckled := large & (speckle > CRISP)).any():
        size = max(SMALLEST_BLOCK, math.log(CHANCE) / math.log(speckle[speckled].max()))
        found |= _blocks(speckled[regions], size)
    if found.all() or not found.any():
        return found
    strays = equal & ~found
    share = strays[~found].mean()
    belong = share < STRAY or (share < HOLES and _is_abrupt(channel, strays, equal))
    return equal if belong else found


def background(grids: np.ndarray) -> np.ndarray:
    """Mark the values of `grids`, (N, C, *spatial), that lie in constant regions."""
    found = np.zeros(grids.shape, bool)
    for index, channel in enumerate(grids.swapaxes(0, 1)):
        for value in _constants(channel):
            found[:, index] |= _region_of(channel, value)
    return found


def foreground(grids: np.ndarray) -> np.ndarray:
    """Return `grids` with NaN in place of any background."""
    found = background(grids)
    return np.where(found, np.nan, grids) if found.any() else grids
