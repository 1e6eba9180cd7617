"""Find the columns that stay constant among rows that agree in some other columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from undiffuse.kinds.table.privacy.people import joint_codes

# These thresholds are heuristic.
MOST_ROWS, MOST_PAIRS = 200_000, 3000
PAIRS_IN_GROUP = 3  # More pairs would let one large group, such as that of guests, decide.
FEW_PAIRS = 2  # The pairs of differing rows that are added as a prior, for tables with few groups.
CONSTANT = 0.9  # The least kappa of a constant column. It leaves room for typing errors.
RISK = 1e-3  # The chance that any column is found constant by accident.


@dataclass(frozen=True)
class Grouping:
    """The groups of rows that agree in the `key` columns.

    Attributes:
        sizes: The number of rows in each group.
        firsts: One row of each group.
        kappa: For each column, how often two rows of a group agree in it, from 0 for as often as
            any two rows to 1 for always (Cohen's kappa). It is 0 where chance could explain it.
    """

    key: tuple[int, ...]
    sizes: np.ndarray
    firsts: np.ndarray
    kappa: np.ndarray

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def mostly_repeat(self) -> bool:
        """Whether a group has two rows or more on average."""
        return bool(self.sizes.sum() >= 2 * len(self))

    def constants(self, least: float = CONSTANT) -> list[int]:
        """Return the other columns that do not vary within a group."""
        return np.flatnonzero(self.kappa >= least).tolist()


class Repeats:
    """A random sample of a table's rows, as the codes of their cells. A missing cell has -1.

    Attributes:
        rows: The indices of the sampled rows.
        codes: The codes of their cells, in shape (columns, rows).
        distinct: The number of different values in each column.
    """

    def __init__(self, codes: Sequence[np.ndarray]) -> None:
        self.rows = np.random.default_rng(0).permutation(len(codes[0]))[:MOST_ROWS]
        self.codes = np.array([own[self.rows] for own in codes])
        counts = [np.bincount(own[own >= 0]).astype(float) for own in self.codes]
        self.distinct = np.array([np.count_nonzero(own) for own in counts])
        self._chance = np.array([own @ own / max(1, own.sum()) ** 2 for own in counts])

    def by(self, *key: int, fewest: int = 2) -> Grouping:
        """Group the rows by the `key` columns.

        Only groups of `fewest` rows or more count for kappa.
        """
        rows = np.flatnonzero((self.codes[[*key]] >= 0).all(0))
        ids = joint_codes(*self.codes[[*key]][:, rows])
        rows, sizes = rows[ids.argsort(kind="stable")], np.bincount(ids)
        starts = sizes.cumsum() - sizes
        place = np.arange(len(rows)) - starts.repeat(sizes)
        large = (sizes >= fewest).repeat(sizes)
        later = np.flatnonzero((place > 0) & (place <= PAIRS_IN_GROUP) & large)
        later = later[:: len(later) // MOST_PAIRS + 1]
        first, second = self.codes[:, rows[later - 1]], self.codes[:, rows[later]]
        both = (first >= 0) & (second >= 0)
        pairs, agreeing = both.sum(1), (both & (first == second)).sum(1)
        # These rows may be alike whatever their group, as large amounts are all above zero.
        groups, half = np.arange(len(sizes)).repeat(sizes)[later], len(later) // 2
        apart = both & np.roll(both, half, 1) & (groups != np.roll(groups, half))
        across = (apart & (first == np.roll(second, half, 1))).sum(1) / (apart.sum(1) + FEW_PAIRS)
        chance = np.maximum(self._chance, across)
        kappa = (agreeing / pairs.clip(1) - chance) / (1 - chance).clip(1e-9)
        accident = bdtrc(agreeing - 1, pairs, chance)
        kappa[(agreeing < 2) | ~(accident < RISK / len(kappa) ** 2)] = 0
        kappa[[*key]] = 0
        return Grouping(key, sizes, rows[starts], kappa)

    def combinations(self, groups: Grouping, places: Sequence[int]) -> int:
        """Count the different combinations that the groups have in those columns."""
        return int(joint_codes(*self.codes[[*places]][:, groups.firsts]).max()) + 1 if places else 1
