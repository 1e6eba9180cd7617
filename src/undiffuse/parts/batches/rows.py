"""The numbers of items: in order, split for validation, and shuffled into batches."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from undiffuse.errors import InputError

# From the share to hold out and a seed, to the rows to train on and the rows held out.
Divide = Callable[[float | None, int], tuple[np.ndarray, np.ndarray]]


def spans(count: int, size: int) -> Iterator[range]:
    """The numbers below `count`, `size` at a time."""
    return (range(start, min(count, start + size)) for start in range(0, count, size))


def split(
    count: int, holdout: float | None, seed: int, ordered: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and rows held out: by default a tenth, and at most 1,000.

    Of items that are `ordered` in time, the last are held out: neighbours are too much alike.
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
    """The rows of batch `number`. Each epoch is shuffled anew, and repeats a small set to fill."""
    length = len(rows) * math.ceil(size / len(rows))
    epoch, place = divmod(number, length // size)
    return rows[_shuffled(length, seed, epoch)[place * size : (place + 1) * size] % len(rows)]
