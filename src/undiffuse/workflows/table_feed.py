"""A table as numbered batches of encoded rows, some with cells that are given."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from undiffuse.core import Draws, Spectrum
from undiffuse.core.devices import send
from undiffuse.data.batches import batch_rows
from undiffuse.errors import InputError
from undiffuse.settings import Training
from undiffuse.storage.config import Config
from undiffuse.tables.codec import TableCodec
from undiffuse.tables.columns import remarks
from undiffuse.tables.rows import known_rows, learn_rows
from undiffuse.training.loop import Batch
from undiffuse.workflows.feed import Feed

CONDITIONED = 0.3  # The share of rows that come with known cells, for `fill` and `--given`.
FOR_ARRAYS = (
    "size",
    "crop",
    "clip",
    "noise_std",
    "noise_gain",
    "head",
    "schedule",
    "weighting",
    "condition",
)


class TableFeed(Feed):
    codec: TableCodec

    def __init__(
        self,
        data: Any,
        labels: Any,
        settings: Training,
        device: torch.device,
        clean: Any = None,
        known: Config | None = None,
    ) -> None:
        given = {name: getattr(settings, name) for name in FOR_ARRAYS} | {
            "clean": clean,
            "periodic": settings.periodic or None,
        }
        for name in (name for name, value in given.items() if value is not None):
            raise InputError(f"--{name.replace('_', '-')} is for images and arrays, not tables.")
        if labels is not None and str(labels) != "none":
            raise InputError("A table needs no --labels: sample with --given COLUMN=VALUE.")
        codec = known.codec if known and isinstance(known.codec, TableCodec) else None
        if codec:
            self.items, columns = known_rows(data, codec.columns, settings), codec.columns
        else:
            self.items, columns = learn_rows(data, settings, dict(settings.types or {}))
        self._values, self._device, self._clean = np.asarray(self.items.arrays), device, None
        self._conditioned = CONDITIONED if settings.objective in (None, "edm") else 0
        self._split(settings, known)
        self.codec = codec or TableCodec.of(columns, self._values, self.items.origin)
        self.classes = {}
        examples = self._values[self.rows[: 2**23 // self.codec.layout.size]]
        self.spectrum = Spectrum.fit(self.codec.encode(examples))
        self.notices = [*remarks(columns, settings.types or {})]

    def batches(self, rows: np.ndarray, size: int, seed: int) -> Callable[[int], Batch]:
        def batch(number: int) -> Batch:
            values = self._values[batch_rows(rows, size, seed, number)]
            rng = np.random.default_rng([seed, number])
            x, (chance, share, coin) = self.codec.encode(values, rng=rng), rng.random((3, size, 1))
            known = rng.random(values.shape) < share * (chosen := chance < self._conditioned)
            # `fill` also says of the cells that it asks for that they are not to be missing.
            flags = known | (chosen & (coin < 0.5))
            condition = self.codec.condition(x, known & ~np.isnan(values), flags, coin > 0.8)
            draws = Draws([seed, number, 2], range(size), size, self._device)
            return (
                send(x, self._device),
                send(condition, self._device) if self._conditioned else None,
                draws,
            )

        return batch
