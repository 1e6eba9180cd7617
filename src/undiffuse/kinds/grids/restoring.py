"""Solving linear inverse problems, such as deblurring, with a model as the prior."""

from typing import Any

import numpy as np
import torch

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.files.arrays import xarrays
from undiffuse.files.arrays.agreement import require_same_quantities
from undiffuse.files.geometry import channels_first
from undiffuse.files.items import Items
from undiffuse.files.sources import as_array
from undiffuse.kinds.grids.posterior import backward_passes, solve_from_noise
from undiffuse.kinds.grids.reading import GridModel, learned_metadata
from undiffuse.parts.batches import memory
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Conditions
from undiffuse.parts.generation.matching import matched_condition
from undiffuse.sampling.operators import Operator
from undiffuse.sampling.posterior import Posterior
from undiffuse.settings import Restoring


def restore(
    model: GridModel, observed: Any, operator: Operator, std: float, settings: Restoring
) -> np.ndarray:
    """Sample items x, given observed = operator(x) + std noise, all in the data's units.

    The codec must be linear: x = offset + scale * encoded.
    """
    denoiser, codec = model.require_score("Restoring"), model.codec
    if xarrays.is_xarray(observed) and (learned := learned_metadata(model.config)):
        own = xarrays.stack_from_object(observed, None, "`observed`").metadata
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
    conditions = Conditions(model, settings.label, matched_condition(model, settings.condition))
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
            denoiser,
            lambda x: operator(scale / unit * x),
            y,
            std / unit,
            2 * backward_passes(model),
        )
        like, samples = offset.expand(len(rows), *codec.layout.shape), []
        for draw in range(settings.draws or 1):
            draws = Draws([settings.seed, 7, draw], rows, 1)
            end = solve_from_noise(model, posterior, like, conditions(rows), settings.steps, draws)
            samples.append(codec.decode(end))
        parts.append(np.stack(samples, 1) if settings.draws else samples[0])
    return np.concatenate(parts)
