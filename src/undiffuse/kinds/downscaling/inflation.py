"""Making an ensemble as wide as its error on held-out items.

    member = mean + inflation (sample - mean)

A network that has seen few fields is surer than it should be of others. This is the multiplicative
inflation of Anderson and Anderson 1999, Monthly Weather Review 127, around the network's own mean.
"""

import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Draws, Level
from undiffuse.kinds.downscaling.coarse import Model
from undiffuse.kinds.grids.posterior import solve_from_noise

MEMBERS = 3
TRIED = torch.arange(40, 101) / 50  # Past 0.8 and 2, the fine detail would be too wrong.


@torch.no_grad()
def mean_residual(model: Model, denoiser: Denoiser, like: Tensor, condition: Condition) -> Tensor:
    """The estimate at the top level, where x says nothing."""
    top = Level.of(1.0, model.config.sampler.span[1])
    return denoiser(torch.zeros_like(like), top, condition).clean


def fit_inflation(model: Model, truth: Tensor, condition: Condition, seed: int) -> list[float]:
    """For each channel, the one whose spread is nearest to its error where `truth` is not NaN."""
    rows, denoiser, steps = range(len(truth)), model.denoiser, model.config.sampler.steps
    if model.codec.incomplete:
        condition |= Condition.of(gaps=truth.isnan())
    mean = mean_residual(model, denoiser, truth, condition)
    draws = (Draws([seed, 8, member], rows, len(rows)) for member in range(MEMBERS))
    samples = [solve_from_noise(model, denoiser, mean, condition, steps, each) for each in draws]
    variance, shift = torch.var_mean(torch.stack(samples) - mean, 0)
    miss = mean - truth
    # The squared spread less the squared error is a quadratic in the inflation.
    terms = (1 + 1 / MEMBERS) * variance - shift**2, -2 * shift * miss, -(miss**2)
    a, b, c = (t.where(~truth.isnan(), 0).transpose(0, 1).flatten(1).sum(1).cpu() for t in terms)
    best = TRIED[(a * TRIED[:, None] ** 2 + b * TRIED[:, None] + c).abs().argmin(0)]
    return [round(each, 2) for each in best.where(c < 0, 1).tolist()]
