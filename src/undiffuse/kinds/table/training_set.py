"""A table to train on: batches of encoded rows, some with cells that are given."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.batches.cutter import Cutter
from undiffuse.batches.rows import batch_rows
from undiffuse.batches.rows import split as split_rows
from undiffuse.core import Condition
from undiffuse.core.devices import send
from undiffuse.errors import InputError
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table import notices
from undiffuse.kinds.table.codec import TableCodec, learned
from undiffuse.kinds.table.columns import NAMED, UNSEEN
from undiffuse.kinds.table.known_cells import random_cells
from undiffuse.kinds.table.rows import Rows, learn_rows, read_rows
from undiffuse.kinds.training_set import Split, TrainingSet
from undiffuse.parts import Config
from undiffuse.recipes import Profile
from undiffuse.settings import Training


def _refuse_new_categories(rows: Rows, trained: np.ndarray) -> None:
    """The network of an earlier model has no place for them."""
    for column, values in zip(rows.spelt, rows.arrays[trained].T, strict=True):
        if column.kind in NAMED and (new := values == UNSEEN).any():
            raise InputError(
                f"Column {column.name!r} has a category that the earlier model lacks, on "
                f"{rows.sheet.place(int(trained[new].min()))}: train a new model."
            )


class TableSet(TrainingSet[TableCodec]):
    """The codec knows only the rows that are trained on. Held-out cells may have no code."""

    def __init__(
        self, data: Any, settings: Training, device: torch.device, init: Config[TableCodec] | None
    ) -> None:
        types = {tidy(name): kind for name, kind in (settings.types or {}).items()}
        if init:
            codec = init.codec
            read = read_rows(data, learned(codec.columns), settings)
            items, split = read.without_cells(), Split.of(read, settings, init)
            if split.origin["digest"] != init.origin.get("digest"):
                _refuse_new_categories(read, split.trained)
        else:

            def trained(count: int) -> np.ndarray:
                return split_rows(count, settings.holdout, settings.seed)[0]

            items, columns = learn_rows(data, settings, types, trained)
            split = Split.of(items, settings, None)
            codec = TableCodec.fit(columns, items.arrays[split.trained], items.origin)
        super().__init__(Cutter(items), split, codec, settings.seed, device)
        self._values = items.arrays
        self.known_cells = init.known_cells if init else True
        self.notices += notices.about_schema(codec.columns, types)
        for column, values in zip(learned(codec.columns), self._values.T, strict=True):
            self.notices += notices.about_values(column, values, split.trained)
            self.notices += notices.about_order(column, values)

    def encoded_examples(self) -> Tensor:
        rows = self.split.trained[: 2**23 // self.codec.layout.size]
        return self.codec.encode(self._values[rows])

    @cached_property
    def profile(self) -> Profile:
        """No fresh noise: with few calls, that shifts the shares of categories."""
        return replace(super().profile, solver="unipc", steps=16, finest=0.01)

    def summary(self) -> str:
        kinds = self.codec.describe()["columns"]
        columns = ", ".join(f"{name} ({kind})" for name, kind in kinds.items())
        return f"{len(self.items):,} rows of {columns}"

    def batch(self, size: int, seed: int, number: int, held_out: bool) -> tuple[Tensor, Condition]:
        values = self._values[batch_rows(self.rows(held_out), size, seed, number)]
        rng = np.random.default_rng([seed, number])
        x = self.codec.spread(values, rng.random(values.shape))
        cells = random_cells(self.codec, x, values, rng) if self.known_cells else Condition()
        return send(x, self.device), cells.to(self.device)
