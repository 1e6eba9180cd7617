"""Sampling encoded items from noise, or from their posterior given some known values."""

import torch
from torch import Tensor

from undiffuse.core import Clipped, Condition, Denoiser, Draws
from undiffuse.kinds.grids.reading import GridModel
from undiffuse.parts.generation.loop import require_finite
from undiffuse.sampling import grid, masking, solve
from undiffuse.sampling.posterior import Posterior, posterior_solver


def backward_passes(model: GridModel) -> int:
    """Return how many backward passes each call of a `Posterior` may use for this model."""
    return 3 if model.codec.layout.spatial else min(8, model.codec.layout.size)


@torch.no_grad()
def solve_from_noise(
    model: GridModel,
    denoiser: Denoiser,
    like: Tensor,
    condition: Condition,
    steps: int | None,
    draws: Draws,
) -> Tensor:
    """Draw one encoded sample for each item of `like`, with the solver that posteriors use."""
    steps = steps or (32 if model.codec.layout.spatial else 100)
    levels = grid("auto", steps, model.config.sampler.span, model.schedule)
    x = denoiser.prior.start(draws.normal(like), levels[0])
    if model.codec.clip:
        denoiser = Clipped(denoiser, *model.codec.bounds())
    return require_finite(solve(denoiser, x, levels, posterior_solver(steps), condition, draws))


def sample_given(
    model: GridModel,
    denoiser: Denoiser,
    y: Tensor,
    known: Tensor,
    condition: Condition,
    steps: int | None,
    draws: Draws,
) -> Tensor:
    """Draw encoded items that agree with y, (B, ...), where that is `known`."""
    operator = masking(known)
    posterior = Posterior(
        denoiser, operator, operator(y), model.codec.noise_level, backward_passes(model)
    )
    return solve_from_noise(model, posterior, y, condition, steps, draws)
