"""Estimating the error that denoising leaves, by Stein's unbiased risk estimate (SURE).

`noise.response` gives the formula.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from undiffuse.core import Condition, Draws
from undiffuse.core.divergence import FEW_DIMENSIONS, probes
from undiffuse.kinds.grids.denoising.examples import Examples
from undiffuse.kinds.grids.noise import Noise
from undiffuse.kinds.grids.noise.response import Estimator, response
from undiffuse.parts.batches.rows import spans


def stein_risk(
    examples: Examples,
    noise: Noise,
    estimator: Callable[[Condition], Estimator],
    batch_size: int,
    seed: int,
) -> tuple[float, float]:
    """Return SURE's mean squared error outside any constant background, and its standard error.

    Args:
        examples: The noisy data.
        noise: The noise in that data.
        estimator: A function that builds the denoising function for a given condition.
        batch_size: The number of examples to denoise at once.
        seed: The seed of the random probes.
    """
    size, lags, errors = examples.grids[0].size, noise.correlation or (), []
    for numbers in spans(len(examples.grids), batch_size):
        y, estimate = examples.grids[numbers].astype(float), estimator(examples.condition(numbers))
        at, variance = estimate(y), noise.variance(y)
        draws = Draws([seed, 5], numbers, 1)
        signs = probes(torch.from_numpy(y), size > FEW_DIMENSIONS, draws).contiguous().numpy()
        deviation = np.sqrt(variance)
        products = [z * response(estimate, y, at, deviation, lags, z) for z in signs]
        diagonal = deviation * np.mean(products, 0)
        risks = (at - y) ** 2 - variance + 2 * diagonal
        errors.append(risks[examples.noisy[numbers]].astype(np.float32))
    each = np.concatenate(errors)
    rounding = (examples.grids.dtype.kind != "f") / 12  # The variance of rounding to integers.
    standard_error = each.std(dtype=float) / math.sqrt(min(len(each), examples.total_values))
    return float(each.mean(dtype=float)) + rounding, float(standard_error)
