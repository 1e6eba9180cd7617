"""Sampling items, given a linear measurement of them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Clipped, Condition, Denoiser, Draws
from undiffuse.errors import InputError
from undiffuse.files.arrays import xarrays
from undiffuse.files.arrays.agreement import require_same_quantities
from undiffuse.files.geometry import channels_first
from undiffuse.files.items import Items
from undiffuse.files.sources import as_array
from undiffuse.kinds.grids.reading import GridModel, learned_metadata
from undiffuse.parts.batches import memory
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.generation import require_finite
from undiffuse.parts.generation.matching import matched
from undiffuse.sampling import grid, masking, solve
from undiffuse.sampling.operators import Operator
from undiffuse.sampling.posterior import Posterior, stirred
from undiffuse.settings import Restoring


def iterations(model: GridModel) -> int:
    """Backward passes for each call of a `Posterior`."""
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
    """One encoded sample for each item of `like`."""
    steps = steps or (32 if model.codec.layout.spatial else 100)
    levels = grid("auto", steps, model.config.sampler.span, model.schedule)
    x = denoiser.prior.colour(draws.normal(like), levels[0])
    if model.codec.clip:
        denoiser = Clipped(denoiser, *model.codec.bounds())
    return require_finite(solve(denoiser, x, levels, stirred(steps), condition, draws))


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
        denoiser, operator, operator(y), model.codec.noise_level, iterations(model)
    )
    return solve_from_noise(model, posterior, y, condition, steps, draws)


def restore(
    model: GridModel, observed: Any, operator: Operator, std: float, settings: Restoring
) -> np.ndarray:
    """Items x, given observed = operator(x) + std noise, in the data's units.

    The codec must be linear: x = offset + scale * encoded.
    """
    denoiser, codec = model.require_score("Restoring"), model.codec
    if xarrays.is_xarray(observed) and (learned := learned_metadata(model.config)):
        own = xarrays.of_object(observed, None, "`observed`").metadata
        require_same_quantities(own, learned, "the observations", "the training data")
    observed = torch.as_tensor(as_array(observed).astype(np.float32))
    zero = torch.zeros(1, *codec.layout.shape)
    offset, one = (
        torch.from_numpy(codec.values(x)).float().to(model.device) for x in (zero, zero + 1)
    )
    scale, baseline = one - offset, operator(offset)
    if observed.shape[1:] != baseline.shape[1:] and observed.ndim == 1 + len(codec.shape):
        observed = torch.from_numpy(channels_first(observed.numpy(), codec.channel_axis))
    fits = len(baseline) in (1, len(observed)) and observed.shape[1:] == baseline.shape[1:]
    if not (fits and observed.isfinite().all() and 0 <= std <= 1e15):
        raise InputError(
            f"The operator gives items of shape {tuple(baseline.shape[1:])}: the observations, "
            f"of shape {tuple(observed.shape)}, must be finite ones, and `noise_std` 0 to 1e15."
        )
    conditions = Conditions(model, settings.label, matched(model, settings.condition))
    wanted = np.broadcast_to(0.0, (len(observed), *codec.shape))
    conditions.match(Cropper(Items(wanted, "the result"), codec.channel_axis))
    unit, parts = float(scale.mean()), []
    size = settings.batch_size or model.batch_size(backward=True)
    memory.require_for_draws(settings.draws, wanted.size * np.dtype(codec.dtype).itemsize)
    model.require_memory(min(size, len(observed)), backward=True)
    # An operator with a mask for each item takes all of them at once.
    for rows in spans(len(observed), size if len(baseline) == 1 else len(baseline)):
        y = (observed[rows].to(baseline) - baseline) / unit
        posterior = Posterior(
            denoiser, lambda x: operator(scale / unit * x), y, std / unit, 2 * iterations(model)
        )
        like, samples = offset.expand(len(rows), *codec.layout.shape), []
        for draw in range(settings.draws or 1):
            draws = Draws([settings.seed, 7, draw], rows, 1)
            end = solve_from_noise(model, posterior, like, conditions(rows), settings.steps, draws)
            samples.append(codec.decode(end))
        parts.append(np.stack(samples, 1) if settings.draws else samples[0])
    return np.concatenate(parts)
