"""The samples and the two sets of real items that a report compares."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import spans, split
from undiffuse.parts.generation import Conditions, Generation
from undiffuse.settings import Evaluating, Sampling

COMPARED = ("samples", "real")
FEWEST = 8  # The fewest items in a set.
ENOUGH_HELD_OUT = 100  # With fewer held-out items, two halves of the data are compared instead.
MOST_SEARCHED = 2**28  # The most training values that are searched for copies.


class Sets:
    """Three sets of one size, in the user's units: `samples`, `real` and `reference`.

    `samples` and `real` are each measured against `reference`, so `real` shows the score of a
    perfect model.

    Attributes:
        is_training_data: Whether the model was trained on this data.
        trained: The rows that the model was trained on. For other data, those not in `held_out`.
        held_out: The rows that training held out. For other data, a random part.
        basis: Which items `reference` and `real` are, in words.
        unprompted: Samples that were given no training item's condition, to search for copies.
        reference_conditions: The conditions of the items of `reference`, if any were given.
    """

    def __init__(
        self,
        model: ModelParts,
        generation: type[Generation],
        cropper: Cropper,
        settings: Evaluating,
    ) -> None:
        self.model, self._generation, self.cropper, self.settings = (
            model,
            generation,
            cropper,
            settings,
        )
        self.is_training_data = cropper.items.digest()["the data"] == model.config.origin.get(
            "digest"
        )
        conditions = Conditions(model, None, settings.condition)
        conditions.match(cropper)
        layout, rng = model.codec.layout, np.random.default_rng(settings.seed)
        most = settings.n or (max(32, min(500, 2**21 // layout.size)) if layout.spatial else 2000)
        first, second = self._two_parts(most, rng)
        # A sample for the condition of an item of `reference` would be its twin, and pass for it.
        others = second
        if conditions.items and len(first) >= ENOUGH_HELD_OUT:
            first, others = np.array_split(first, 2)
        first, second, others = (cropper.up_to(rows, most) for rows in (first, second, others))
        size = min(len(first), len(second), len(others))
        if size < FEWEST:
            raise InputError(
                f"A report needs `n={FEWEST}` or more, and {2 * FEWEST} items of data."
            )
        self.real = cropper(second[:size], rng)
        corners = cropper.corners(first[:size], rng)
        self.reference = cropper.at(first[:size], corners)
        self.reference_conditions = conditions.cut(first[:size], corners)
        self._conditions = conditions.cut(others[:size], cropper.corners(others[:size], rng))
        self.samples = self.unprompted = self.sample(size)
        if conditions.items and np.isin(others[:size], self.trained).any():
            # A sample for a training item's condition may rightly lie beside that item.
            unseen = cropper.up_to(self.held_out, size) if len(self.held_out) >= FEWEST else None
            stated = (
                None if unseen is None else conditions.cut(unseen, cropper.corners(unseen, rng))
            )
            self.unprompted = self._draw(size, None, stated)

    @property
    def untrained(self) -> np.ndarray:
        """The rows that the weights never saw; or all, if training held none out."""
        if self.is_training_data and len(self.held_out):
            return self.held_out
        return np.append(self.held_out, self.trained)

    @property
    def all_learned(self) -> bool:
        """Whether the weights were trained on every row, as training held none out."""
        return self.is_training_data and not len(self.held_out)

    def owner_of(self, rows: np.ndarray) -> np.ndarray:
        """Number the source of each item. Items of one source, such as a person, are alike."""
        return rows

    def independent(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Keep at most one of the `rows` of each source."""
        return rows

    def split_as_in_training(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that were trained on, and the rows that were held out."""
        origin, count = self.model.config.origin, len(self.cropper.items)
        return split(count, origin["holdout"], origin["seed"], origin.get("ordered", False))

    def _two_parts(self, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Choose the rows for `reference` and for `real`, and record how in `basis`."""
        count = len(self.cropper.items)
        if self.is_training_data:
            self.trained, self.held_out = self.split_as_in_training()
            self.basis = "held-out items, beside training items"
        else:
            order = rng.permutation(count)
            owners = self.owner_of(order)
            apart = owners[np.sort(np.unique(owners, return_index=True)[1])]
            held = np.isin(owners, apart[: min(most, len(apart) // 2)])
            self.held_out, self.trained = order[held], order[~held]
            self.basis = "one part of the given data, beside another"
        first, second = (self.independent(rows, rng) for rows in (self.held_out, self.trained))
        if self.is_training_data and len(first) < ENOUGH_HELD_OUT:
            first, second = np.array_split(self.independent(rng.permutation(count), rng), 2)
            self.basis = "one half of the data, beside the other, as too few items were held out"
        if self.cropper.crop and len(first) < ENOUGH_HELD_OUT:
            first = second = np.arange(count)  # A few frames differ more than their crops do.
            self.basis = "crops of the data, beside others"
        return first, second

    def sample(
        self,
        count: int,
        steps: int | None = None,
        conditions: np.ndarray | None = None,
        draws: int | None = None,
    ) -> np.ndarray:
        """Draw samples by the report's settings, or with other steps, conditions or draws."""
        conditions = self._conditions if conditions is None else conditions
        return self._draw(count, steps, conditions, draws)

    def _draw(
        self, count: int, steps: int | None, conditions: np.ndarray | None, draws: int | None = None
    ) -> np.ndarray:
        sampling = Sampling(
            n=count,
            draws=draws,
            steps=steps or self.settings.steps,
            condition=conditions,
            batch_size=self.settings.batch_size,
            seed=self.settings.seed,
        )
        return self._generation(self.model, sampling).array()

    @property
    def all(self) -> dict[str, np.ndarray]:
        """The three sets by name."""
        return {"samples": self.samples, "real": self.real, "reference": self.reference}

    def encode(self, items: np.ndarray) -> Tensor:
        """Encode items into the space in which sets are compared."""
        return self.model.codec.encode_for_comparison(items)

    def training_items(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Return batches of training items, with their sources. Each crop is its own source."""
        size = max(self.model.codec.layout.size, self.cropper.size)
        rng = np.random.default_rng(self.settings.seed)
        most = min(2**14, 2**24 // size) if self.cropper.crop else MOST_SEARCHED // size
        rows = self.cropper.up_to(self.trained, most)
        rows = rows[self.owner_of(rows).argsort(kind="stable")]
        owners = -1 - np.arange(len(rows)) if self.cropper.crop else self.owner_of(rows)
        batches = spans(len(rows), max(8, min(8192, 2**22 // size)))
        return ((self.cropper(rows[batch], rng), owners[batch]) for batch in batches)
