"""Record which person each row belongs to, so that everything can be counted in people."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from undiffuse.parts.batches.rows import split

FEWEST = 5  # The usual threshold of statistical disclosure control.
MOST_PAIRS = 20_000  # About the most pairs of rows from which a correlation is estimated.


@dataclass(frozen=True)
class PersonColumns:
    """The columns that identify a row's person. A model stores their names, not their values.

    Attributes:
        keys: The columns of each key. There may be several keys, as for patients and doctors.
        traits: The other columns that are constant for each person, such as a birth date.
    """

    keys: list[list[str]] = field(default_factory=list)
    traits: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """The names of all columns that are needed to number the people."""
        return [*dict.fromkeys([*(name for key in self.keys for name in key), *self.traits])]


def joint_codes(*codes: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of integer codes from 0. A code of -1 means missing."""
    result = np.zeros(len(codes[0]), np.int64)
    for own in codes:
        result = np.unique(result * (own.max(initial=0) + 2) + own + 1, return_inverse=True)[1]
    return result


@dataclass(frozen=True)
class People:
    """The person behind each row.

    Attributes:
        ids: Each row's person under each key, in shape (keys, rows). A count of people is the least
            under any key.
        fewest: The number of people who must share a value before a model may store it.
    """

    ids: np.ndarray
    fewest: int = FEWEST

    @staticmethod
    def of(
        owners: PersonColumns, codes: Mapping[str, np.ndarray], rows: int, fewest: int
    ) -> People:
        """Number the people from the cells' `codes`. Without a key, each row is a person.

        Rows that lack their key are one person if they agree in every trait.
        """
        traits = [codes[name] for name in owners.traits]
        keyless = joint_codes(*traits) if traits and owners.keys else np.arange(rows)
        ids = []
        for key in owners.keys:
            own = [codes[name] for name in key]
            ids.append(joint_codes(*own, np.where(np.max(own, 0) < 0, keyless, -1)))
        return People(np.array(ids or [np.arange(rows)]), fewest)

    def __getitem__(self, rows: np.ndarray | slice) -> People:
        return replace(self, ids=self.ids[:, rows])

    @cached_property
    def count(self) -> int:
        """The number of different people."""
        return min(len(pd.unique(ids)) for ids in self.ids)

    @property
    def _one_row_each(self) -> bool:
        return self.count == self.ids.shape[1]

    def count_sharing(self, codes: np.ndarray, size: int) -> np.ndarray:
        """Count the people who have each code from 0 to `size - 1`. Negative codes are ignored."""
        present, counts = codes >= 0, []
        if self._one_row_each:
            return np.bincount(codes[present], minlength=size)
        for ids in self.ids:
            pairs = pd.unique(ids[present] * max(1, size) + codes[present].astype(np.int64))
            counts.append(np.bincount(pairs % max(1, size), minlength=size))
        return np.min(counts, 0)

    def one_row_per_person(self, *columns: np.ndarray) -> np.ndarray:
        """Choose one row for each person and each combination of values that the person has."""
        if self._one_row_each:
            return np.arange(self.count)
        codes = [np.unique(cells, return_inverse=True)[1] for cells in columns]
        firsts = (np.unique(joint_codes(ids, *codes), return_index=True)[1] for ids in self.ids)
        return np.sort(min(firsts, key=len))

    def sample_one_each(self, rng: np.random.Generator) -> np.ndarray:
        """Choose at most one row of each person, so that all rows are about equally likely."""
        _, firsts, sizes = np.unique(self.ids[0], return_index=True, return_counts=True)
        usual = np.quantile(sizes, 0.75) if len(sizes) else 1
        return np.sort(firsts[rng.random(len(sizes)) * usual < sizes])

    def independent_rows(self, values: np.ndarray) -> int:
        """Return the number of independent rows that would teach as much as `values` do.

            N / (1 + (m - 1) rho)

        This is Kish's design effect. The average row's person has m rows, and rho is the mean
        correlation of a column's ranks between two rows of one person.
        """
        effects = [1.0]
        for ids in self.ids:
            sizes, order = np.bincount(ids), ids.argsort(kind="stable")
            adjacent = np.flatnonzero(np.diff(ids[order]) == 0)[:: len(ids) // MOST_PAIRS + 1]
            if len(adjacent):
                pairs = np.nan_to_num(values[order[np.append(adjacent, adjacent + 1)]], nan=np.inf)
                ranks = scipy.stats.rankdata(pairs, axis=0) - len(adjacent) - 0.5
                first, second = np.split(ranks[:, ranks.any(0)], 2)
                rho = 2 * (first * second).sum(0) / (first**2 + second**2).sum(0)
                size = sizes @ sizes / len(ids)
                effects.append(1 + (size - 1) * rho.clip(0).sum() / max(1, len(rho)))
        return max(self.count, round(len(values) / max(effects)))

    def split(self, holdout: float | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Split the rows into training and held-out ones, with each person on one side only."""
        ids = self.ids[0]
        trained, held_out = split(int(ids.max(initial=-1)) + 1, holdout, seed)
        turn = np.append(held_out, trained).argsort()[ids]
        rows = turn.argsort(kind="stable")
        held, rest = np.split(rows, [int((turn < len(held_out)).sum())])
        if len(trained) + len(held_out) == len(ids):
            return rest, held
        rng = np.random.default_rng(seed)  # Callers take the first rows as a random sample.
        return rng.permutation(rest), rng.permutation(held)
