"""Reading each training batch anew from a Dataset, so that its random transforms vary."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.datasets import IndexedDataset, Record
from undiffuse.files.items import Items
from undiffuse.parts.batches.cropper import Corners, Cropper


class Redrawing:
    """Redrawing gives the items of a batch with random transforms that its number decides.

    Args:
        dataset: The user's Dataset.
        first: The cropper of the first pass, to which the codec was fitted.
        prepare: The function that resizes and checks a list of arrays as that pass was.
        gaps: Whether the model can be trained on missing values.
    """

    def __init__(
        self,
        dataset: IndexedDataset,
        first: Cropper,
        prepare: Callable[[list[np.ndarray]], Items],
        gaps: bool,
    ) -> None:
        self._dataset, self._first, self._prepare, self._gaps = dataset, first, prepare, gaps

    def batches(
        self, rows_of: Callable[[int], np.ndarray], size: int, seed: int, part: slice
    ) -> Callable[[int, Corners], np.ndarray]:
        """Return a function from a batch's number and its crops' corners to its items.

        Args:
            rows_of: The function that gives the rows in `part` of a batch, by the batch's number.
            size: The size of the whole batch.
            seed: The run's seed.
            part: This process's share of each batch.
        """
        ahead: dict[int, Iterator[list[Record]]] = {}  # The reader, under its next batch's number.

        def request(number: int) -> list[tuple[int, int]]:
            seeds = np.random.default_rng([seed, number, 6]).integers(2**32, size=size)[part]
            return [*zip(rows_of(number).tolist(), seeds.tolist(), strict=True)]

        def batch(number: int, corners: Corners) -> np.ndarray:
            if number not in ahead:
                ahead.clear()
                ahead[number] = self._dataset.read(map(request, count(number)))
            ahead[number + 1] = ahead.pop(number)
            items = self._checked(rows_of(number), next(ahead[number + 1]))
            cropper = Cropper(items, self._first.axis, self._first.crop)
            return cropper.at(np.arange(len(items)), corners)

        return batch

    def _checked(self, rows: np.ndarray, records: list[Record]) -> Items:
        """Prepare the records, and refuse any that the first pass gave no reason to expect."""
        first, items = self._first.items, self._prepare([record.values for record in records])
        for at, (row, (_, label)) in enumerate(zip(rows.tolist(), records, strict=True)):
            if items.shape_of(at) != first.shape_of(row):
                raise InputError(
                    f"The shape of {first.name(row)} was {first.shape_of(row)}, and is now "
                    f"{items.shape_of(at)}: end the transforms with one size, or give `size`."
                )
            if label is not None and first.labels is not None and label != first.labels[row]:
                raise InputError(
                    f"The label of {first.name(row)} was {first.labels[row]}, and is now {label}: "
                    'keep each item\'s label the same, or give `labels="none"`.'
                )
            if (np.isinf(items[at]) if self._gaps else ~np.isfinite(items[at])).any():
                raise InputError(
                    f"There is NaN or infinity in {first.name(row)} after its random transforms."
                )
        return items
