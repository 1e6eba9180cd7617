"""The conditions that go with training items."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from undiffuse.data.batches import Cutter
from undiffuse.data.codec import Codec
from undiffuse.data.conditions import aligned, axis_of
from undiffuse.data.geometry import channels_first
from undiffuse.data.items import Items
from undiffuse.data.sources import read
from undiffuse.errors import InputError
from undiffuse.settings import Training


class Conditions:
    """One for each of `items`, whose codec is `data`. A `known` codec is kept."""

    def __init__(self, items: Items, data: Codec, settings: Training, known: Codec | None) -> None:
        if items.labels is not None:
            raise InputError("A model takes labels or a --condition: add --labels none.")
        self.items, self._data = (
            replace(read(settings.condition, "none"), origin="--condition"),
            data,
        )
        if len(self.items) != len(items):
            raise InputError(f"--condition has {len(self.items)} items, and the data {len(items)}.")
        whole = channels_first(items.arrays[0][None], data.channel_axis).shape[2:]
        axis = axis_of(self.items.arrays[0].shape, data, whole)
        own = channels_first(self.items.arrays[0][None], axis).shape[2:]
        if own and settings.crop and (own != whole or isinstance(items.arrays, list)):
            raise InputError("With --crop, items and their --condition must all have one size.")
        if own and settings.size:
            raise InputError(
                "--size would cut items apart from a --condition grid: resize them first."
            )
        self._cut = Cutter(self.items, axis, settings.crop if own else None)
        rng = np.random.default_rng(settings.seed)
        examples = self._cut(
            np.sort(rng.permutation(len(items))[: max(8, 2**22 // self._cut.size)]), rng
        )
        self.codec = Codec.fit(self.items, examples, axis, False)
        if known and known.shape != self.codec.shape:
            raise InputError(f"--init takes a --condition of shape {known.shape}.")
        self.codec = known or self.codec

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        """With `rng` in the state that cut the items, crops fall in the same places."""
        return aligned(self.codec.encode(self._cut(rows, rng)), self._data)

    def arguments(self, kind: str) -> dict[str, int]:
        """For the network, which gets a further channel that says whether there is a condition."""
        layout = self.codec.layout
        if layout.spatial and kind == "mlp":
            raise InputError("A --condition that is a grid needs a unet or a transformer.")
        return {"extra" if layout.spatial else "vector": layout.channels + 1}
