"""Matching the tails of a trained model's samples to the data's, by quantile mapping.

A curve such as log makes heavy tails learnable, but its inverse magnifies what the model gets
wrong: an error of a tenth in the extremes that it learned is a factor of 1.4 in rain. So a run ends
by drawing samples, and bends the transform until their quantiles are the data's. That is still a
rising map of each value, so likelihoods, fills and students all go through it.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.transform import Knots, Transform
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans
from undiffuse.runtime import processes
from undiffuse.settings import Sampling

# All are hand-set. Quantiles beyond these probabilities rest on too few samples to be matched.
PROBABILITIES = np.array([0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999])
BEYOND = 20  # The fewest values that must lie beyond a quantile, in the data and in the samples.
SHARE, LONGEST = 0.125, 300.0  # The fraction of a run that sampling takes, and its most seconds.
SAMPLED_CALLS = 5  # How many calls of sampling cost as much as training on one item.
FEWEST_SAMPLES, MOST_SAMPLES = 100, 2**16
MOST_READ, MOST_KEPT = 2**25, 2**22  # The most values that are read, and kept for quantiles.


def _quantiles(batches: Iterable[np.ndarray], values: int, codec: ArrayCodec) -> np.ndarray:
    """Return each channel's quantiles, (C, K), of batches that hold `values` values in all.

    A quantile with too few values beyond it is NaN.
    """
    rng, parts = np.random.default_rng(0), []
    for batch in batches:
        each = channels_first(batch, codec.channel_axis).swapaxes(0, 1).reshape(len(codec.low), -1)
        parts.append(each[:, rng.random(each.shape[1]) < MOST_KEPT / values])
    kept = np.concatenate(parts, 1)
    beyond = np.isfinite(kept).sum(1)[:, None] * np.minimum(PROBABILITIES, 1 - PROBABILITIES)
    return np.where(beyond >= BEYOND, np.nanquantile(kept, PROBABILITIES, axis=1).T, np.nan)


def _data_quantiles(cropper: Cropper, rows: np.ndarray, codec: ArrayCodec) -> np.ndarray:
    """Return the quantiles of the items `rows`, or of a random part if they are many."""
    items, rng = cropper.items, np.random.default_rng(0)
    if items.alike and len(rows) * np.prod(items.shape_of(0)) <= MOST_READ:
        cropper = Cropper(items, cropper.axis)
    rows = np.sort(cropper.up_to(rng.permutation(rows), max(1, MOST_READ // cropper.size)))
    parts = spans(len(rows), max(1, MOST_KEPT // cropper.size))
    return _quantiles((cropper(rows[part], rng) for part in parts), len(rows) * cropper.size, codec)


def _knots(transform: Transform, real: np.ndarray, sampled: np.ndarray) -> Knots:
    """Pair the data's quantiles with the samples', where both increase between the limits.

    The limits map to themselves, so the fraction of values at each does not change.
    """
    low = transform.floor.reach if transform.floor else -np.inf
    high = transform.ceiling.reach if transform.ceiling else np.inf
    pairs = [np.array([low, low])]
    for pair in np.stack([real, sampled], 1):
        if (pair > pairs[-1]).all() and (pair < high).all():
            pairs.append(pair)
    if transform.curve == "none" or len(pairs) == 1:
        return ()
    finite = [pair for pair in (*pairs, np.array([high, high])) if np.isfinite(pair).all()]
    return tuple(map(tuple, transform.forward(torch.from_numpy(np.stack(finite))).tolist()))


def match_tails(
    model: ModelParts[ArrayCodec], cropper: Cropper, rows: np.ndarray, seed: int
) -> list[Transform]:
    """Return the transforms under which the model's samples have the quantiles of the items `rows`.

    A run that was too short to afford enough samples keeps its transforms.
    """
    codec, training = model.codec, model.config.training
    seen = training["iterations"] * training["batch_size"]
    count = min(MOST_SAMPLES, int(SAMPLED_CALLS * SHARE * seen / model.config.sampler.steps))

    def matched() -> list[Transform]:
        batches = GridGeneration(model, Sampling(n=count, seed=seed ^ 1 << 56)).batches()
        try:
            sampled = _quantiles(batches, count * codec.layout.size, codec)
        except InputError:  # The samples are not finite, as `sample` will tell the user.
            return codec.transforms
        channels = zip(
            codec.transforms, _data_quantiles(cropper, rows, codec), sampled, strict=True
        )
        return [replace(each, knots=_knots(each, *quantiles)) for each, *quantiles in channels]

    return processes.first(matched) if count >= FEWEST_SAMPLES else codec.transforms
