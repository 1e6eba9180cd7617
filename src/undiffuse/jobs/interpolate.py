"""Decoding noise to items, and interpolating between two items through their noises."""

from typing import Any

import numpy as np
import torch

from undiffuse.errors import InputError
from undiffuse.files.arrays.xarrays import is_xarray
from undiffuse.files.sources import as_array
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.sampling.encoding import great_circle
from undiffuse.settings import Encoding, Reading, Sampling

MOST_BETWEEN = 10**6


def decoding(noise: Any, settings: Encoding) -> Sampling:
    """Return the settings that invert `encode`: along the ODE, finely and without clipping."""
    return Sampling(noise=noise, grid="karras", clip=False, **settings.among(Sampling))


def between(model: ModelParts, first: Any, second: Any, n: int, settings: Encoding) -> Sampling:
    """Return the settings that sample `n` items along the arc between two items' noises."""
    if not 2 <= n <= MOST_BETWEEN:
        raise InputError(f"`n` counts both ends, and must be from 2 to {MOST_BETWEEN:,}, not {n}.")
    described = "metadata" in model.config.origin
    items = (x if described and is_xarray(x) else [as_array(x)] for x in (first, second))
    ends = [
        torch.tensor(kind_of(model).ability("encode")(model, each, settings)[0]) for each in items
    ]
    return decoding(great_circle(ends[0], ends[1], n), settings)


def two_items(
    model: ModelParts, data: Any, reading: Reading, numbers: tuple[int, int]
) -> list[np.ndarray]:
    kind = kind_of(model)
    kind.require("encode")
    items = kind.read(model, data, reading).items
    if not all(0 <= number < len(items) for number in numbers):
        raise InputError(f"`items` must be from 0 to {len(items) - 1} for {data}, not {numbers}.")
    return [items.arrays[number] for number in numbers]
