"""Batches of items, cropped if need be. A batch depends on the seed and its number alone."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from undiffuse.data.geometry import ChannelAxis, channels_back, channels_first, window
from undiffuse.data.items import Items
from undiffuse.errors import InputError


class Cutter:
    """Gathers items into one array, as they are or as random crops of side `crop`."""

    def __init__(self, items: Items, axis: ChannelAxis, crop: int | None) -> None:
        self.arrays, self.axis, self.crop = items.arrays, axis, crop
        first = self.arrays[0]
        channels, *spatial = channels_first(first[None], axis).shape[1:]
        if crop and not spatial:
            raise InputError(
                "--crop is for images and grids: for signals, add --channel-axis none."
            )
        self.size = channels * crop ** len(spatial) if crop else first.size
        for index, item in enumerate(self.arrays if isinstance(self.arrays, list) else [first]):
            alike = item.ndim == first.ndim
            shape = channels_first(item[None], axis).shape[1:] if alike else ()
            if shape[:1] != (channels,) or (not crop and item.shape != first.shape):
                mend = "use --size to resize them or --crop to train on crops"
                raise InputError(
                    f"{items.name(index)} has shape {item.shape} but {items.name(0)} has "
                    f"{first.shape}: {mend if shape[:1] == (channels,) else 'the channels differ'}."
                )
            if crop and min(shape[1:]) < crop:
                raise InputError(
                    f"--crop {crop} does not fit in {items.name(index)}, of shape {item.shape}."
                )

    def _cut(self, item: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.crop:
            return item
        grid = channels_first(item[None], self.axis)
        corner = rng.integers(np.array(grid.shape[2:]) - self.crop + 1)
        return channels_back(window(grid, corner, self.crop), self.axis)[0]

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if isinstance(self.arrays, np.ndarray) and not self.crop:
            return self.arrays[rows]
        return np.stack([self._cut(self.arrays[row], rng) for row in rows])


def spans(count: int, size: int) -> Iterator[range]:
    """The numbers below `count`, `size` at a time."""
    return (range(start, min(count, start + size)) for start in range(0, count, size))


def split(count: int, holdout: float | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and rows held out: by default a tenth, and at most 1,000."""
    held = min(count // 10, 1000) if holdout is None else math.ceil(holdout * count)
    if held >= count:
        raise InputError(f"--holdout {holdout} leaves none of the {count} items to train on.")
    order = np.random.default_rng(seed).permutation(count)
    return order[held:], order[:held]


@lru_cache(maxsize=2)
def _shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 1]).permutation(length)


def batch_rows(rows: np.ndarray, size: int, seed: int, number: int) -> np.ndarray:
    """The rows of batch `number`. Each epoch is shuffled anew, and repeats a small set to fill."""
    length = len(rows) * math.ceil(size / len(rows))
    epoch, place = divmod(number, length // size)
    return rows[_shuffled(length, seed, epoch)[place * size : (place + 1) * size] % len(rows)]
