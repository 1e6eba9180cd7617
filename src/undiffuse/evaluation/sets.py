"""The three sets that a report compares, all of one size, as the codec decodes them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from undiffuse.data.batches import Cutter, spans, split
from undiffuse.errors import InputError
from undiffuse.model import Model
from undiffuse.model.frames import Frames
from undiffuse.settings import Evaluating

FEWEST, ENOUGH_HELD_OUT = 8, 100
MOST_SEARCHED = 2**28  # Values of training items, in the search for copies.


@dataclass(frozen=True)
class Sets:
    """`samples` and `real` are each measured against `reference`: `real` shows what is perfect.

    `trained` and `held_out` are rows of the data. If it is not what the model was trained on, it is
    not `own`, and `trained` is then just the part outside `reference`.
    """

    model: Model
    asked: Evaluating
    samples: np.ndarray
    real: np.ndarray
    reference: np.ndarray
    cut: Cutter
    trained: np.ndarray
    held_out: np.ndarray
    own: bool
    basis: str

    @staticmethod
    def gather(model: Model, data: object, asked: Evaluating) -> Sets:
        items, origin = model.read(data, asked, shaped=not model.crop), model.config.origin
        cut, rng = Frames(model, items, None).cutter(), np.random.default_rng(asked.seed)
        own = items.digest()["the data"] == origin.get("digest")
        layout, count = model.codec.layout, len(items)
        most = asked.n or (max(32, min(500, 2**21 // layout.size)) if layout.spatial else 2000)
        if own:
            trained, held = split(count, origin["holdout"], origin["seed"])
            first, second, basis = held, trained, "held-out items, beside training items"
            if len(held) < ENOUGH_HELD_OUT:
                first, second = np.array_split(rng.permutation(count), 2)
                basis = "one half of the data, beside the other, as too few items were held out"
        else:
            order = rng.permutation(count)
            first, second = held, trained = np.split(order, [min(most, count // 2)])
            basis = "one part of the given data, beside another"
        if model.crop:
            if len(first) < ENOUGH_HELD_OUT:  # A few frames differ more than their crops do.
                first = second = np.arange(count)
                basis = "crops of the data, beside others"
            first, second = (np.resize(rows, most) for rows in (first, second))
        if (size := min(most, len(first), len(second))) < FEWEST:
            raise InputError(f"A report needs -n {FEWEST} or more, and {2 * FEWEST} items of DATA.")
        samples = np.concatenate([*model.arrays(size, **asked.sampling())])
        real, reference = cut(second[:size], rng), cut(first[:size], rng)
        return Sets(model, asked, samples, real, reference, cut, trained, held, own, basis)

    def encode(self, items: np.ndarray) -> Tensor:
        """Without chance: a table's ties go to the middle of their interval."""
        codec = self.model.codec
        if spread := getattr(codec, "spread", None):
            return spread(items, np.full(items.shape, 0.5))
        return codec.encode(items)

    @property
    def encoded(self) -> list[Tensor]:
        """The reference, the samples, and the other real items."""
        return [*map(self.encode, (self.reference, self.samples, self.real))]

    def training_items(self) -> Iterator[np.ndarray]:
        """In batches. For a model of crops, these are random ones."""
        size, rng = self.model.codec.layout.size, np.random.default_rng(self.asked.seed)
        rows = (
            np.resize(self.trained, min(2**14, 2**24 // size)) if self.model.crop else self.trained
        )
        rows = np.sort(rows[: MOST_SEARCHED // size])
        return (
            self.cut(rows[part], rng) for part in spans(len(rows), max(8, min(8192, 2**22 // size)))
        )
