"""The codec of a table. An item is a row of values, one for each column that is learned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from undiffuse.core.layout import Layout
from undiffuse.core.mixed import HOT
from undiffuse.data.codec import Codec
from undiffuse.errors import InputError
from undiffuse.tables import marginals
from undiffuse.tables.columns import Column
from undiffuse.tables.marginals import Discrete, Ordered, Peaks

MOST_WIDTH = 4096


def learned(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column.kind not in ("identifier", "text")]


@dataclass(frozen=True)
class TableCodec(Codec):
    """An encoded row holds the normals of the ordered columns, and then the one-hot digits.

    A column with `peaks` has a further digit for those. One with `gaps`, a share between 0 and 1,
    has one that says "missing". Where either digit settles the cell, the rest of its code is
    random.
    """

    columns: list[Column] = field(default_factory=list)
    marginals: list[Ordered | Discrete] = field(default_factory=list)
    peaks: list[Peaks] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    rows: int = 0
    tabular: ClassVar[bool] = True

    @staticmethod
    def of(columns: list[Column], values: np.ndarray, origin: str) -> TableCodec:
        pairs = zip(learned(columns), values.T, strict=True)
        own, peaks = map(
            list, zip(*(marginals.fit(each, column) for column, each in pairs), strict=True)
        )
        every = [each.values + peak.values for each, peak in zip(own, peaks, strict=True)]
        low, high = [*map(min, every)], [*map(max, every)]
        plain = (
            (len(own),),
            "float64",
            1,
            [0.0] * len(own),
            [1.0] * len(own),
            low,
            high,
            False,
            None,
        )
        gaps = np.isnan(values).mean(0).tolist()
        codec = TableCodec(*plain, columns, own, peaks, gaps, len(values))
        if not codec.layout.size:
            raise InputError(
                f"{origin} has nothing to learn: its columns are constants, identifiers or free "
                "text. If some are categories, say so with --types NAME=category."
            )
        if codec.layout.size > MOST_WIDTH:
            raise InputError(
                f"A row of {origin} encodes to {codec.layout.size:,} numbers, and the limit is "
                f"{MOST_WIDTH:,}: leave out columns of many categories, with --types NAME=text."
            )
        return codec

    @staticmethod
    def from_json(fields: dict[str, Any]) -> TableCodec:
        own = [(Ordered if "step" in each else Discrete)(**each) for each in fields["marginals"]]
        columns = [*map(Column.from_json, fields["columns"])]
        peaks = [Peaks(**each) for each in fields["peaks"]]
        return replace(TableCodec(**fields), columns=columns, marginals=own, peaks=peaks)

    def _each(self, kind: type) -> Iterator[tuple[int, Any]]:
        return ((i, each) for i, each in enumerate(self.marginals) if isinstance(each, kind))

    @cached_property
    def _gapped(self) -> list[int]:
        return [place for place, share in enumerate(self.gaps) if 0 < share < 1]

    @cached_property
    def _peaked(self) -> list[int]:
        return [place for place, peak in enumerate(self.peaks) if peak.values]

    @cached_property
    def shares(self) -> list[np.ndarray]:
        """Each digit's distribution."""
        own = [shares for _, each in self._each(Discrete) for shares in each.digit_shares()]
        own += [self.peaks[i].states for i in self._peaked]
        return own + [np.array([1 - self.gaps[i], self.gaps[i]]) for i in self._gapped]

    @cached_property
    def layout(self) -> Layout:
        slices = tuple(map(len, self.shares))
        return Layout(len([*self._each(Ordered)]) + sum(slices), slices=slices)

    @cached_property
    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """For each encoded number: its column, and whether it belongs to a "missing" digit."""
        own = [i for i, _ in self._each(Ordered)]
        own += [i for i, each in self._each(Discrete) for _ in range(sum(each.bases))]
        own += [i for i in self._peaked for _ in self.peaks[i].states]
        columns = np.array(own + [i for i in self._gapped for _ in range(2)])
        return columns, np.arange(len(columns)) >= len(own)

    def encode(
        self, batch: np.ndarray, noisy: bool = False, rng: np.random.Generator | None = None
    ) -> Tensor:
        return self.spread(batch, (rng or np.random.default_rng(0)).random(batch.shape))

    def spread(self, batch: np.ndarray, uniform: np.ndarray) -> Tensor:
        """Encode, with `uniform` to place each value within its interval."""
        x, others, peaked = np.zeros((len(batch), self.layout.size), np.float32), batch.copy(), []
        for i in self._peaked:
            peaked.append(self.peaks[i].encode(batch[:, i], uniform[:, i] * 2**10 % 1))
            others[peaked[-1] < len(self.peaks[i].values), i] = np.nan
        for place, (i, each) in enumerate(self._each(Ordered)):
            x[:, place] = each.encode(others[:, i], uniform[:, i])
        digits = [
            d for i, each in self._each(Discrete) for d in each.encode(batch[:, i], uniform[:, i])
        ]
        digits += peaked + [np.isnan(batch[:, i]) for i in self._gapped]
        for start, digit in zip(self.layout.starts, digits, strict=True):
            x[np.arange(len(batch)), start + digit] = HOT
        return torch.from_numpy(x)

    def decode(self, x: Tensor, whole: bool = False) -> np.ndarray:
        """If `whole`, without gaps."""
        code, values = x.cpu().numpy(), np.empty((len(x), len(self.marginals)))
        slices = zip(self.layout.starts, self.layout.slices, strict=True)
        digits = (code[:, start : start + size].argmax(1) for start, size in slices)
        for place, (i, each) in enumerate(self._each(Ordered)):
            values[:, i] = each.decode(code[:, place].astype(float))
        for i, each in self._each(Discrete):
            values[:, i] = each.decode([next(digits) for _ in each.bases], len(x))
        for i in self._peaked:
            values[:, i] = self.peaks[i].decode(next(digits), values[:, i])
        for i in () if whole else self._gapped:
            values[next(digits) == 1, i] = np.nan
        values[:, np.equal(self.gaps, 1)] = np.nan
        return values

    @property
    def order(self) -> list[int]:
        """Of the digits, as they can be given: first whether cells are missing, then the rest."""
        return np.roll(range(len(self.shares)), len(self._gapped)).tolist()

    @cached_property
    def _second_digits(self) -> np.ndarray:
        own = [place > 0 for _, each in self._each(Discrete) for place in range(len(each.bases))]
        digits = np.repeat(
            own + [False] * (len(self.shares) - len(own)), self.layout.slices
        ).astype(bool)
        return np.append(np.zeros(self.layout.numbers, bool), digits)

    def usable(self, batch: np.ndarray) -> np.ndarray:
        """The cells that have a code: neither missing nor of a value that was never seen."""
        usable = ~np.isnan(batch)
        for i, each in self._each(Discrete):
            usable[:, i] = each.places(batch[:, i]) >= 0
        return usable

    def condition(
        self, x: Tensor, values: np.ndarray, flags: np.ndarray, halved: Any = False
    ) -> Tensor:
        """x where it is known, and NaN elsewhere. The masks are of columns: (B, columns).

        Rows that are `halved`, (B, 1), give only the first digit of a value that has two.
        """
        columns, is_flag = self.owners
        known = np.where(is_flag, flags[:, columns], values[:, columns])
        known &= ~(self._second_digits & halved)
        return x.masked_fill(torch.from_numpy(~known).to(x.device), torch.nan)

    def log_independent(self, batch: np.ndarray) -> np.ndarray:
        """log p of each row if its cells were independent. An unseen gap costs nothing."""
        total = np.zeros(len(batch))
        for values, each, peak, share in zip(
            batch.T, self.marginals, self.peaks, self.gaps, strict=True
        ):
            missing, present = np.log(share or 1), np.log(1 - share or 1 / self.rows)
            own = each.log_probability(np.nan_to_num(values), self.rows)
            digit = peak.digit(values)
            own = np.log(peak.states[digit]) + own * (digit == len(peak.values))
            total += np.where(np.isnan(values), missing, present + own)
        return total

    def bins(self) -> None:
        return None
