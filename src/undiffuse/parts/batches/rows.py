"""Indices of items: in order, split for validation, and shuffled into batches."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from undiffuse.errors import InputError

# A function from the share to hold out and a seed, to the training rows and the held-out ones.
Divide = Callable[[float | None, int], tuple[np.ndarray, np.ndarray]]


def spans(count: int, size: int) -> Iterator[range]:
    """Split the indices below `count` into consecutive ranges of at most `size`."""
    return (range(start, min(count, start + size)) for start in range(0, count, size))


def split(
    count: int, holdout: float | None, seed: int, ordered: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows and the held-out rows, by default a tenth and at most 1,000.

    If the items are `ordered` in time, the last are held out, as neighbours are too much alike.
    """
    held = min(count // 10, 1000) if holdout is None else math.ceil(holdout * count)
    if held >= count:
        raise InputError(f"`holdout={holdout}` leaves none of the {count} items to train on.")
    order = np.random.default_rng(seed).permutation(count)
    if ordered:
        return order[order < count - held], order[order >= count - held]
    return order[held:], order[:held]


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 1]).permutation(length)


def batch_rows(rows: np.ndarray, size: int, seed: int, number: int) -> np.ndarray:
    """Return the rows of batch `number`. Each epoch is shuffled anew, and a small set repeats."""
    length = len(rows) * math.ceil(size / len(rows))
    epoch, place = divmod(number, length // size)
    return rows[_shuffled(length, seed, epoch)[place * size : (place + 1) * size] % len(rows)]
