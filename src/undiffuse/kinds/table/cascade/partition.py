"""Divide a column's values into the states that a chain draws.

A state is one category, one frequent number, a bin of other numbers, or the missing value. Each of
these is an atom. The states of an ordered column lie in the order of their values. A column with
very many categories is drawn as two variables: a group, and a position in it.

In the methods, `values` and each variable's states have one entry for each row: (N,).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from undiffuse.files.columns.column import ORDERED, Column
from undiffuse.kinds.table.drawing.request import Choice
from undiffuse.kinds.table.marginals.distributions import Discrete, Ordered, Peaks
from undiffuse.kinds.table.marginals.fitting import (
    can_be_smoothed,
    fit_discrete,
    is_list,
    with_peaks,
    without_rare_outliers,
)
from undiffuse.kinds.table.privacy.tally import Tally

# These constants are heuristic.
MOST_BINS, MOST_PEAKS = 96, 128
BINS = 1.5  # The number of bins is this times the cube root of the number of rows.
FEWEST_IN_PEAK = 10
TAPER = 0.7  # Bins narrow towards the ends of a column, whose values lie far apart.
TINY = 1e-12  # The share of a state that never occurs.


def fit(tally: Tally, room: int, listed: bool) -> tuple[Ordered | Discrete, Peaks, list[float]]:
    """Fit a column: its distribution without peaks, its peaks, and the quantiles between bins.

    The column gets at most about `room` peaks, and as many bins. A `listed` column keeps to the
    values that it has.
    """
    most = min(MOST_PEAKS, room)
    if tally.column.kind not in ORDERED or is_list(tally, most) or listed:
        return fit_discrete(tally), Peaks([], []), []
    if not can_be_smoothed(tally := without_rare_outliers(tally)):
        return fit_discrete(tally), Peaks([], []), []
    least = max(FEWEST_IN_PEAK, 3 * np.median(tally.people))
    ranked = np.argsort(-tally.people, kind="stable")
    rest, peaks = with_peaks(tally, ranked[tally.people[ranked] >= least], most)
    count = BINS * tally.people.sum() ** (1 / 3) * (1 - sum(peaks.shares)) ** 0.5
    even = np.linspace(0, 1, 1 + int(min(MOST_BINS, room, count)))
    wanted = ((1 - TAPER) * even + TAPER * (1 - np.cos(np.pi * even)) / 2)[1:-1]
    cuts = np.unique(rest.interval(rest.quantile(wanted))[1])
    return rest, peaks, cuts[(cuts > 1e-9) & (cuts < 1 - 1e-9)].tolist()


class Pieces(NamedTuple):
    """Parts of a column's distribution: single values, or ranges of quantiles within one bin.

    Attributes:
        value: The value of a single one. It is NaN for a range, and for the missing value.
        low: The quantile at which a range starts.
        mass: The range's width in quantiles, or 0 for any other piece.
        share: The piece's share of the rows.
        state: The piece's state in the column's first variable.
    """

    value: np.ndarray
    low: np.ndarray
    mass: np.ndarray
    share: np.ndarray
    state: np.ndarray


@dataclass(frozen=True)
class Partition:
    """The states of one column.

    Attributes:
        gap: The column's share of missing values.
        cuts: The quantiles of `marginal` at which its bins meet.
        groups: The group of each category, if the column is drawn as two variables.
    """

    column: Column
    marginal: Ordered | Discrete
    peaks: Peaks
    gap: float
    cuts: list[float]
    groups: list[int]

    @cached_property
    def _points(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted values that are states of their own, and their shares."""
        own = self.marginal if isinstance(self.marginal, Discrete) else self.peaks
        return np.array(own.values, float), np.array(own.shares, float)

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.array([0, *self.cuts, 1] if self.binned else [0.0])

    @property
    def binned(self) -> bool:
        """Whether the column has bins, rather than only single values."""
        return isinstance(self.marginal, Ordered)

    def _quantile(self, shares: np.ndarray) -> np.ndarray:
        return self.marginal.quantile(shares) if isinstance(self.marginal, Ordered) else shares

    @cached_property
    def atoms(self) -> Pieces:
        """The single values, then the bins, and then the missing value if the column has it."""
        (points, shares), low, mass = self._points, self._edges[:-1], np.diff(self._edges)
        middles = np.append(points, self._quantile(low + mass / 2))
        state = np.array(self.groups) if self.groups else middles.argsort(kind="stable").argsort()
        present = np.append(shares, mass * (1 - shares.sum())) * (1 - self.gap)
        gap = int(self.gap > 0)
        return Pieces(
            np.pad(points, (0, len(low) + gap), constant_values=np.nan),
            np.pad(low, (len(points), gap)),
            np.pad(mass, (len(points), gap)),
            np.append(present, [self.gap] * gap).clip(TINY),
            np.append(state, np.full(gap, state.max() + 1)),
        )

    @cached_property
    def indices(self) -> np.ndarray:
        """The state of each atom in each variable: (atoms, 1 or 2)."""
        state = self.atoms.state
        if not self.groups:
            return state[:, None]
        order, place = state.argsort(kind="stable"), np.empty_like(state)
        place[order] = np.arange(len(state)) - np.searchsorted(state[order], state[order])
        return np.stack([state, place], 1)

    @cached_property
    def shares(self) -> list[np.ndarray]:
        """The distribution of each of the column's variables."""
        return [np.bincount(states, self.atoms.share) for states in self.indices.T]

    @cached_property
    def _atom_at(self) -> np.ndarray:
        """The inverse of `indices`. A position that its group lacks counts as the group's first."""
        atoms = np.full([len(shares) for shares in self.shares], -1)
        atoms[tuple(self.indices.T)] = np.arange(len(self.indices))
        return np.where(atoms < 0, atoms[:, :1], atoms) if self.groups else atoms

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each atom."""
        atoms = self.atoms
        ends = (self._quantile(atoms.low + share * atoms.mass) for share in (1e-9, 1 - 1e-9))
        low, high = (np.where(atoms.mass > 0, end, atoms.value) for end in ends)
        return low, high

    @cached_property
    def ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """The quantile of the whole column at which each atom starts, and the atom's share of it.

        A category and the missing value lie at the median, and have no share.
        """
        present = ~np.isnan(self.ends[0]) & (self.column.kind in ORDERED)
        shares = self.atoms.share * present / (self.atoms.share @ present or 1)
        below = np.append(0, np.bincount(self.atoms.state, shares).cumsum())[self.atoms.state]
        return np.where(present, below, 0.5), shares

    def scores(self, atom: np.ndarray | slice, position: np.ndarray | float = 0.5) -> np.ndarray:
        """Return the normal scores at `position`, from 0 to 1, within the given atoms."""
        below, shares = self.ranks
        return ndtri((below[atom] + shares[atom] * position).clip(1e-6, 1 - 1e-6))

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each value's nearest atom, and its interval as shares of the bin's width."""
        points, missing = self._points[0], np.isnan(values)
        atom = np.searchsorted((points[1:] + points[:-1]) / 2, values)
        start, stop = np.zeros(len(values)), np.ones(len(values))
        if isinstance(self.marginal, Ordered):
            inside = ~(missing | (points[atom] == values if len(points) else False))
            low, high = self.marginal.interval(values[inside])
            bins = np.searchsorted(self._edges[1:-1], (low + high) / 2)
            edge, mass = self._edges[bins], np.diff(self._edges)[bins]
            atom[inside] = len(points) + bins
            # A value without probability, such as one past the rounded range, fills its whole bin.
            low, high = np.where(low < high, (low, high), (edge, edge + mass))
            start[inside], stop[inside] = (((x - edge) / mass).clip(0, 1) for x in (low, high))
        return np.where(missing, len(self.indices) - 1, atom), start, stop

    def values_at(self, pieces: Pieces, chosen: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Return the values at those positions, from 0 to 1, in the `chosen` pieces."""
        mass = pieces.mass[chosen]
        inside = self._quantile(pieces.low[chosen] + mass * position.clip(1e-9, 1 - 1e-9))
        return np.where(mass > 0, inside, pieces.value[chosen])

    def decode(self, states: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Decode each variable's states, (N, 1 or 2), and the positions within bins to values."""
        return self.values_at(self.atoms, self._atom_at[tuple(states.T)], position)

    def within(self, choice: Choice) -> Pieces:
        """Return the pieces that a choice admits."""
        atoms = self.atoms
        admitted = choice.admits(atoms.value) & (atoms.mass == 0)
        parts = [Pieces(*(field[admitted] for field in atoms))]
        for ends in choice.on_steps(self.column) if isinstance(self.marginal, Ordered) else ():
            assert isinstance(self.marginal, Ordered)
            starts, stops = self.marginal.interval(np.array(ends))
            low = np.maximum(atoms.low, starts[0])
            mass = np.minimum(atoms.low + atoms.mass, stops[1]) - low
            met = mass > 0
            share = atoms.share[met] * mass[met] / atoms.mass[met]
            parts.append(Pieces(atoms.value[met], low[met], mass[met], share, atoms.state[met]))
        return Pieces(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def log_within(self, values: np.ndarray, atom: np.ndarray, rows: int) -> np.ndarray:
        """Return log p of each value given its atom.

        An unseen one counts as a hundredth of a row.
        """
        mass, share = self.atoms.mass[atom], self.atoms.share[atom]
        if isinstance(self.marginal, Ordered):
            own = self.marginal.log_probability(np.nan_to_num(values), rows)
            return np.where(mass > 0, own - np.log(np.where(mass > 0, mass, 1)), 0)
        unseen = ~np.isnan(values) & (self.atoms.value[atom] != values)
        return np.where(unseen, -np.log(100 * rows * share), 0)
