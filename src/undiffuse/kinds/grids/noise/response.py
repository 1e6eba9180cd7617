"""Probing a denoiser's Jacobian, which gives both its uncertainty and its error.

For y = clean + noise of covariance S, and the posterior mean f(y) with Jacobian J,

    posterior variance = diagonal of J S                                 (Tweedie)
    E (f(y) - clean)^2 = E[(f(y) - y)^2 - diagonal of S + 2 diagonal of J S]    (Stein)

Both are in the data's own units. With S = D K D, for deviations D and correlations K, and probes z
with E[z z^T] = I, the diagonal is E[D z * J D K z]. Each product with J is a finite difference.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import scipy
import torch

from undiffuse.objectives.recorruption import Lags, correlated

Estimator = Callable[[np.ndarray], np.ndarray]  # From noisy grids to float ones, in the same units.
STEP = 0.1  # The step of a finite difference, in standard deviations of the noise.
SPACINGS = {1: 16, 2: 4, 3: 2}  # The spacing of a probe's lattice, by number of spatial axes.
SMOOTHING = 1.0  # The width of the Gaussian that evens out the probes' error. It is hand-set.
FLOOR = 1.5  # The posterior variance of a flat place, over the noise that passes. Hand-set.


def random_signs(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Draw an array of +1 and -1, as float32."""
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - np.float32(1)


def lattices(shape: Sequence[int], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield random signs on a sparse lattice, at each offset, so that each value is probed once.

    J is largest near its diagonal, so a value's probed neighbours are too far to disturb it much.
    Channels respond to each other, so they take turns in which offset they have.
    """
    axes = len(shape) - 2
    spacing, signs = SPACINGS[axes], random_signs(shape, rng)
    offsets = np.ravel_multi_index(tuple(np.indices(shape[2:]) % spacing), [spacing] * axes)
    turns = (offsets + 5 * np.arange(shape[1]).reshape(-1, *[1] * axes)) % spacing**axes
    return (signs * (turns == turn) for turn in range(spacing**axes))


def response(
    estimate: Estimator,
    y: np.ndarray,
    at: np.ndarray,
    deviation: np.ndarray,
    lags: Lags,
    z: np.ndarray,
) -> np.ndarray:
    """Return J D K z for the probe z. `at` is `estimate(y)`, and `deviation` is D."""
    coloured = correlated(torch.from_numpy(z), lags).numpy()
    return (estimate(y + STEP * deviation * coloured) - at) / STEP


def posterior_variance(
    estimates: Sequence[Estimator],
    y: np.ndarray,
    deviation: np.ndarray,
    lags: Lags,
    rng: np.random.Generator,
) -> np.ndarray:
    """Estimate each value's posterior variance. The similar `estimates` take turns with probes.

    A network's J is rough, so the diagonal is smoothed. Where the picture is flat it is near 0, and
    a variance that training overstated by 2% makes it negative. The noise that passes into the
    estimate, the diagonal of J S J^T, is never negative, and is a part of the posterior variance.
    So it gives a floor.
    """
    diagonal, passed = np.zeros((2, *y.shape))
    at_y = [estimate(y) for estimate in estimates]
    for turn, z in enumerate(lattices(y.shape, rng)):
        index = (turn + turn // len(at_y)) % len(at_y)
        change = response(estimates[index], y, at_y[index], deviation, lags, z)
        diagonal += deviation * z * change
        passed += change**2
    # The probes had K where its root belongs. J passes low frequencies, where K is this large.
    passed /= math.prod(max(1, 1 + 2 * sum(along)) for along in lags)
    near = scipy.ndimage.gaussian_filter(
        [diagonal, FLOOR * passed], SMOOTHING, axes=range(3, y.ndim + 1)
    )
    return near.max(0)
