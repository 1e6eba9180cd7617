"""Calibrating the width of downscaled ensembles on held-out crops.

    member = mean + inflation (sample - mean)

The mean is the network's own, so that a member does not depend on how many others are drawn.
"""

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Draws, Level
from undiffuse.ensembles import covered, fit_inflation, inflated, widest_level
from undiffuse.kinds.downscaling.coarse import Model
from undiffuse.kinds.grids.posterior import solve_from_noise
from undiffuse.kinds.grids.report.skill import MEMBERS

LEVEL = widest_level(MEMBERS)
LIMITS = 0.8, 2.0  # Past these, the fine detail would be too wrong.


@torch.no_grad()
def mean_residual(model: Model, denoiser: Denoiser, like: Tensor, condition: Condition) -> Tensor:
    """Return the residual's mean, which is the estimate at the highest noise level."""
    top = Level.of(1.0, model.config.sampler.span[1])
    return denoiser(torch.zeros_like(like), top, condition).clean


def inflations(model: Model, truth: Tensor, condition: Condition, seed: int) -> list[float]:
    """Fit each channel's inflation to residuals, (B, C, ...), which have NaN at their gaps."""
    rows, denoiser, steps = range(len(truth)), model.denoiser, model.config.sampler.steps
    condition |= Condition.of(gaps=truth.isnan())  # A head of complete fields ignores these.
    mean = mean_residual(model, denoiser, truth, condition)
    draws = (Draws([seed, 8, member], rows, len(rows)) for member in range(MEMBERS))
    samples = [solve_from_noise(model, denoiser, mean, condition, steps, each) for each in draws]
    members, centre, real = (each.cpu().numpy() for each in (torch.stack(samples), mean, truth))

    def fitted(c: int) -> float:
        def hits_at(factor: float) -> np.ndarray:
            return covered(inflated(members[:, :, c], centre[:, c], factor), real[:, c], LEVEL)

        return round(fit_inflation(hits_at, LEVEL, LIMITS), 2)

    return [fitted(channel) for channel in range(truth.shape[1])]
