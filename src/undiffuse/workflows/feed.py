"""The user's data as numbered batches of encoded items."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from undiffuse.core import Draws, Spectrum
from undiffuse.data.batches import Cutter, batch_rows, split
from undiffuse.data.codec import Codec
from undiffuse.data.geometry import channel_axis
from undiffuse.data.sources import classes, read
from undiffuse.errors import InputError
from undiffuse.settings import Training
from undiffuse.training.loop import Batch

MOST_VALUES = 2**22  # In one item, or one crop.
MOST_CLASSES = 10_000
UNLABELLED = 0.1  # The share of labels hidden, so that the model also works without one.


class Feed:
    """Reads and splits the data, and fits the codec and the spectrum to the training part."""

    def __init__(self, data: Any, labels: Any, settings: Training, device: torch.device) -> None:
        self.items = read(data, labels, settings.key, settings.size, settings.channel_axis)
        axis = channel_axis(self.items.arrays[0].shape, settings.channel_axis)
        self._cut, self._device = Cutter(self.items, axis, settings.crop), device
        if self._cut.size > MOST_VALUES:
            raise InputError(
                f"An item of {self.items.origin} has {self._cut.size:,} values, and the limit is "
                f"{MOST_VALUES:,}: use a smaller --size or --crop."
            )
        self.rows, self.held_out = split(len(self.items), settings.holdout, settings.seed)
        count = max(8, min(2**14, MOST_VALUES // self._cut.size))
        rows = np.resize(self.rows, count) if settings.crop else np.sort(self.rows[:count])
        examples = self._cut(rows, np.random.default_rng(settings.seed))
        self.codec = Codec.fit(self.items, examples, axis, settings.clip)
        self.spectrum = Spectrum.fit(self.codec.encode(examples))
        self.classes: dict[str, int] = {}
        if self.items.labels is not None:
            self.classes, self._labels = classes(self.items.labels)
        if len(self.classes) > MOST_CLASSES:
            raise InputError(
                f"--labels has {len(self.classes):,} classes, and the limit is {MOST_CLASSES:,}."
            )

    @property
    def values(self) -> int:
        """About how many numbers there are to learn from."""
        return len(self.rows) * math.prod(self.items.arrays[0].shape)

    def batches(self, rows: np.ndarray, size: int, seed: int) -> Callable[[int], Batch]:
        """A function from a batch's number to its items, their labels and its random draws."""

        def batch(number: int) -> Batch:
            chosen, rng = (
                batch_rows(rows, size, seed, number),
                np.random.default_rng([seed, number]),
            )
            clean, labels = self.codec.encode(self._cut(chosen, rng)).to(self._device), None
            if self.classes:
                shown = np.where(rng.random(size) < UNLABELLED, -1, self._labels[chosen])
                labels = torch.from_numpy(shown).to(self._device)
            return clean, labels, Draws([seed, number, 2], range(size), size, self._device)

        return batch
