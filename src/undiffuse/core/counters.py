"""Random numbers that are hashes of a counter, so that one call draws for any set of items.

This is SplitMix64 (Steele, Lea and Flood 2014, doi:10.1145/2660193.2660195), with a stream for
each item. It is written on signed 64-bit integers, as PyTorch has few operations on unsigned ones,
and gives the same bits in NumPy and on any device.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Integers = TypeVar("Integers", np.ndarray, Tensor)
GOLDEN, FIRST, SECOND = (
    unsigned - 2**64 for unsigned in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def _shifted(x: Integers, bits: int) -> Integers:
    """Shift to the right as if x had no sign."""
    return (x >> bits) & (2 ** (64 - bits) - 1)


def hashed(states: Integers, counters: Integers) -> Integers:
    """Return the output number `counters` of the generators whose seeds are `states`."""
    x = states + counters * GOLDEN
    x = (x ^ _shifted(x, 30)) * FIRST
    x = (x ^ _shifted(x, 27)) * SECOND
    return x ^ _shifted(x, 31)


def streams_of(key: Sequence[int], items: np.ndarray) -> np.ndarray:
    """Return the seed of each numbered item's stream under `key`: (B,)."""
    base = np.random.SeedSequence(key).generate_state(1, np.uint64).view(np.int64)
    return hashed(base, items.astype(np.int64))


def uniforms(streams: np.ndarray, used: int, count: int) -> np.ndarray:
    """Return the `count` numbers in (0, 1) that follow the first `used` of each stream."""
    return (_shifted(hashed(streams[:, None], np.arange(used, used + count)), 12) + 0.5) / 2**52


def normals(streams: Tensor, used: int, like: Tensor) -> Tensor:
    """Return the normal quantiles of `uniforms` in the shape of `like`, computed on its device."""
    counters = torch.arange(used, used + math.prod(like.shape[1:]), device=like.device)
    bits = _shifted(hashed(streams[:, None], counters), 12)
    return torch.special.ndtri((bits.double() + 0.5) / 2**52).reshape(like.shape).to(like.dtype)
