"""What a student learns from: the user's data and conditions, or pools that its teacher made."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.core.denoiser import absent
from undiffuse.core.devices import send
from undiffuse.core.level import per_item
from undiffuse.data.batches import batch_rows
from undiffuse.data.conditions import read_conditions
from undiffuse.data.items import Items
from undiffuse.data.sources import class_indices
from undiffuse.errors import InputError
from undiffuse.model import Model
from undiffuse.model.frames import Frames
from undiffuse.model.generation import Generation
from undiffuse.settings import Distilling, Sampling
from undiffuse.training.loop import Batch
from undiffuse.workflows.feed import UNLABELLED

MOST_POOLED = 2**26  # In a pool.
Pool = tuple[Tensor, Tensor | None]  # Items, and their labels or conditions.
Source = Callable[[int], Pool]  # From a batch's number.


def hidden(labels: Tensor | None, draws: Draws) -> Tensor | None:
    """Some are left out, so that the student too works without one."""
    if labels is None:
        return None
    return labels.where(
        per_item(draws.uniform(), labels).to(labels.device) >= UNLABELLED, absent(labels)
    )


class Material:
    """`data` is the source of the user's items, if they are of use.

    `shuffled` holds conditions for the teacher to sample for, in an order in which the first few
    stand for all.
    """

    def __init__(
        self, teacher: Model, data: Any, labels: Any, settings: Distilling, size: int
    ) -> None:
        self._teacher, self._settings, self._size = teacher, settings, size
        self._way, self.shuffled = Generation(teacher, Sampling(condition=settings.condition)), None
        self.digests = {"the teacher": teacher.digest(), "the data": "", "the labels": ""}
        if codec := teacher.config.condition:
            if settings.condition is None:
                raise InputError(
                    "The teacher has a --condition: give those that the student is for."
                )
            values = read_conditions(settings.condition, codec)
            self.digests["the condition"] = Items(values, "").digest()["the data"]
            order, self._count = (
                np.random.default_rng(settings.seed).permutation(len(values)),
                len(values),
            )
            self.shuffled = values[order[: MOST_POOLED // codec.layout.size]]
        self.data = None if data is None else self._read(data, labels)

    def _rows(self, count: int, number: int) -> np.ndarray:
        return batch_rows(np.arange(count), self._size, self._settings.seed, number)

    def _read(self, data: Any, labels: Any) -> Source | None:
        teacher, conditions, classes = (
            self._teacher,
            self._way.conditions,
            self._teacher.config.classes,
        )
        items = teacher.read(data, self._settings, not teacher.crop, labels if classes else "none")
        self.digests |= items.digest()
        cut = Frames(teacher, items, None).cutter()
        if conditions and self._count != len(items):
            raise InputError(f"--condition has {self._count} items, and the data {len(items)}.")
        indices = None if items.labels is None else class_indices(items.labels, list(classes))

        def source(number: int) -> Pool:
            rows, rng = (
                self._rows(len(items), number),
                np.random.default_rng([self._settings.seed, number]),
            )
            x = send(teacher.codec.encode(cut(rows, rng)), teacher.device)
            if conditions:
                return x, conditions(rows)
            return x, None if indices is None else send(indices[rows], teacher.device)

        # Noisy items, or those of unknown classes, do not lie where the teacher's flow does.
        unknown = (classes and indices is None) or (conditions and teacher.crop)
        return None if teacher.codec.noise or unknown else source

    def pooled(self, items: Tensor, labels: Tensor | None) -> Source:
        def source(number: int) -> Pool:
            rows = send(torch.from_numpy(self._rows(len(items), number)), items.device)
            return items[rows], None if labels is None else labels[rows]

        return source

    def batches(self, source: Source, hiding: bool) -> Callable[[int], Batch]:
        """Items that come without labels or conditions get some."""
        seed, size, device = self._settings.seed, self._size, self._teacher.device

        def batch(number: int) -> Batch:
            items, labels = source(number)
            draws, own = (Draws([seed, number, k], range(size), size, device) for k in (2, 3))
            if labels is None and self._way.conditions:
                labels = self._way.conditions(self._rows(self._count, number))
            elif labels is None:
                labels = self._way.labels(own.uniform())
            return items, hidden(labels, own) if hiding else labels, draws

        return batch
