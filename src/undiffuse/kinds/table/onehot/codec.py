"""Encode rows as normal numbers and one-hot digits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Part
from undiffuse.files.columns.column import ORDERED, Column
from undiffuse.kinds.table.codec import CONDITIONED, TableCodec, check_width, gap_shares
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.kinds.table.marginals.distributions import Discrete, Ordered, Peaks
from undiffuse.kinds.table.marginals.fitting import (
    CROWDED,
    can_be_smoothed,
    fit_discrete,
    is_list,
    with_peaks,
    without_rare_outliers,
)
from undiffuse.kinds.table.onehot.head import HOT
from undiffuse.kinds.table.privacy.people import People
from undiffuse.kinds.table.privacy.tally import Tally
from undiffuse.kinds.table.rules.ruleset import RuleSet

MOST_PEAKS = 19  # With the state for "no peak", their digit has at most 20 states.


def _fit_column(tally: Tally) -> tuple[Ordered | Discrete, Peaks]:
    """Fit a column's distribution without its peaks, and the peaks, if any.

    Left in, peaks would squeeze all other values into slivers of the normal. They also tend to have
    a special meaning, such as 0 for "none", which is learned much sooner as a category.
    """
    if tally.column.kind not in ORDERED or is_list(tally, 0):
        return fit_discrete(tally), Peaks([], [])
    if not can_be_smoothed(tally := without_rare_outliers(tally)):
        return fit_discrete(tally), Peaks([], [])
    total, commonest = tally.people.sum(), np.argsort(-tally.people, kind="stable")
    # A peak has 10 people, and 1% of those who lack the commonest value.
    least = max(10, (total - tally.people.max()) / 100)
    crowded = tally.rows.max() > CROWDED * tally.rows.sum()
    return with_peaks(tally, commonest[crowded & (tally.people[commonest] >= least)], MOST_PEAKS)


@dataclass(frozen=True, kw_only=True)
class OneHotCodec(TableCodec):
    """The one-hot codec: the normals of the ordered columns, and then the one-hot digits.

    A digit is one categorical variable. A column with peaks has an extra digit for those, and a
    column with missing values has a digit that says "missing". Where either digit determines the
    cell, the rest of its code is random.
    """

    head: ClassVar[str] = "mixed"

    @classmethod
    def fit(
        cls, columns: list[Column], rules: RuleSet, values: np.ndarray, people: People, origin: str
    ) -> "OneHotCodec":
        pairs = zip(rules.columns, values.T, strict=True)
        fits = (_fit_column(Tally(x, people, column)) for column, x in pairs)
        distributions, peaks = zip(*fits, strict=True)
        codec = cls(
            columns=columns,
            marginals=list(distributions),
            peaks=list(peaks),
            gaps=gap_shares(rules.columns, values),
            rows=people.count,
            fewest=people.fewest,
            rules=rules.rules,
        )
        check_width(codec.layout.size, origin)
        return codec

    @cached_property
    def _ordered(self) -> dict[int, Ordered]:
        return {
            i: marginal
            for i, marginal in enumerate(self.marginals)
            if isinstance(marginal, Ordered)
        }

    @cached_property
    def _discrete(self) -> dict[int, Discrete]:
        return {
            i: marginal
            for i, marginal in enumerate(self.marginals)
            if isinstance(marginal, Discrete)
        }

    @cached_property
    def _gapped(self) -> list[int]:
        return [place for place, share in enumerate(self.gaps) if 0 < share < 1]

    @cached_property
    def _peaked(self) -> list[int]:
        return [place for place, peak in enumerate(self.peaks) if peak.values]

    @cached_property
    def shares(self) -> list[np.ndarray]:
        """The distribution of each digit."""
        digits = [s for marginal in self._discrete.values() for s in marginal.digit_shares()]
        digits += [self.peaks[i].states for i in self._peaked]
        return digits + [np.array([1 - self.gaps[i], self.gaps[i]]) for i in self._gapped]

    @cached_property
    def layout(self) -> RowLayout:
        slices = tuple(map(len, self.shares))
        return RowLayout(len(self._ordered) + sum(slices), slices=slices)

    @cached_property
    def _owners(self) -> tuple[np.ndarray, np.ndarray]:
        """The column of each encoded number, and whether it belongs to a "missing" digit."""
        of_values = list(self._ordered)
        of_values += [
            i for i, marginal in self._discrete.items() for _ in range(sum(marginal.bases))
        ]
        of_values += [i for i in self._peaked for _ in self.peaks[i].states]
        columns = np.array(of_values + [i for i in self._gapped for _ in range(2)])
        return columns, np.arange(len(columns)) >= len(of_values)

    def encode_for_comparison(self, batch: np.ndarray) -> Tensor:
        """Encode rows for measuring distances, with each value in the middle of its interval."""
        wide = self.ruleset.widened(batch)
        return self.encode_wide(wide, np.full(wide.shape, 0.5))

    def encode_wide(self, batch: np.ndarray, uniform: np.ndarray) -> Tensor:
        x = np.zeros((len(batch), self.layout.size), np.float32)
        off_peak, peak_digits = batch.copy(), []
        for i in self._peaked:  # The low bits of `uniform` are a second, independent draw.
            peak_digits.append(self.peaks[i].encode(batch[:, i], uniform[:, i] * 2**10 % 1))
            off_peak[peak_digits[-1] < len(self.peaks[i].values), i] = np.nan
        for place, (i, ordered) in enumerate(self._ordered.items()):
            x[:, place] = ordered.encode(off_peak[:, i], uniform[:, i])
        digits = []
        for i, discrete in self._discrete.items():
            digits += discrete.encode(batch[:, i], uniform[:, i])
        digits += peak_digits + [np.isnan(batch[:, i]) for i in self._gapped]
        for start, digit in zip(self.layout.starts, digits, strict=True):
            x[np.arange(len(batch)), start + digit] = HOT
        return torch.from_numpy(x)

    def decode_wide(self, x: Tensor, whole: bool = False) -> np.ndarray:
        """Decode to wide rows. If `whole` is true, no cell is decoded as missing."""
        code, values = x.cpu().numpy(), np.empty((len(x), len(self.marginals)))
        slices = zip(self.layout.starts, self.layout.slices, strict=True)
        digits = (code[:, start : start + size].argmax(1) for start, size in slices)
        for place, (i, ordered) in enumerate(self._ordered.items()):
            values[:, i] = ordered.decode(code[:, place].astype(float))
        for i, discrete in self._discrete.items():
            values[:, i] = discrete.decode([next(digits) for _ in discrete.bases], len(x))
        for i in self._peaked:
            values[:, i] = self.peaks[i].decode(next(digits), values[:, i])
        for i in () if whole else self._gapped:
            values[next(digits) == 1, i] = np.nan
        values[:, np.equal(self.gaps, 1)] = np.nan
        return values

    @property
    def order(self) -> list[int]:
        """The order in which the digits can be given: the "missing" digits first, then the rest."""
        return np.roll(range(len(self.shares)), len(self._gapped)).tolist()

    @cached_property
    def _second_digits(self) -> np.ndarray:
        """A mask of the encoded numbers that belong to the second digit of a two-digit value."""
        second = [digit > 0 for d in self._discrete.values() for digit in range(len(d.bases))]
        second += [False] * (len(self.shares) - len(second))
        digits = np.repeat(second, self.layout.slices).astype(bool)
        return np.append(np.zeros(self.layout.numbers, bool), digits)

    def cells(self, x: Tensor, known: np.ndarray, flagged: np.ndarray, halved: Any = False) -> Part:
        """Select some cells of the encoded rows x, as the known cells of a condition.

        Args:
            known: A mask of the cells whose value is given: (B, columns).
            flagged: A mask of the cells that are known to be missing or present: (B, columns).
            halved: A mask of the rows that give only the first digit of two-digit values: (B, 1).
        """
        columns, is_flag = self._owners
        given = np.where(is_flag, flagged[:, columns], known[:, columns])
        given &= ~(self._second_digits & halved)
        return Part(x, torch.from_numpy(given).to(x.device))

    def random_cells(self, x: Tensor, values: np.ndarray, rng: np.random.Generator) -> Condition:
        """Reveal a random share of the cells, for some of the rows."""
        chance, share, coin = rng.random((3, len(x), 1))
        chosen = chance < CONDITIONED
        known = rng.random(values.shape) < share * chosen
        # `fill` also tells the network that the cells to fill are not missing.
        flagged = known | (chosen & (coin < 0.5))
        return Condition(cells=self.cells(x, known & self.usable(values), flagged, coin > 0.8))

    def log_independent(self, batch: np.ndarray) -> np.ndarray:
        """Return log p of each row if its cells were independent.

        A missing value costs nothing in a column that had none.
        """
        total = np.zeros(len(batch))
        columns = zip(batch.T, self.marginals, self.peaks, self.gaps, strict=True)
        for values, marginal, peak, share in columns:
            missing, present = np.log(share or 1), np.log(1 - share or 1 / self.rows)
            off_peak = marginal.log_probability(np.nan_to_num(values), self.rows)
            digit = peak.digit(values)
            value = np.log(peak.states[digit]) + off_peak * (digit == len(peak.values))
            total += np.where(np.isnan(values), missing, present + value)
        return total
