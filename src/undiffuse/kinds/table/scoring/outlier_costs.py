"""Penalise the score of rows that look like errors, and find the cell that is most to blame.

A model does not learn gross errors, so it says nothing about them. Each error has a fixed cost,
which grows the further out it lies. Costs are never negative, so a score stays a lower bound on a
log-probability. Few ordinary rows have any cost.
"""

import math
from typing import NamedTuple

import numpy as np

from undiffuse.files.columns.column import NAMED, ORDERED
from undiffuse.files.columns.rows import Rows
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.codec import TableCodec
from undiffuse.kinds.table.marginals.distributions import Discrete
from undiffuse.kinds.table.outliers.spelling import mistyped, resembling
from undiffuse.kinds.table.outliers.trends import PENALTY_ONSET
from undiffuse.kinds.table.rules.tolerance import most_errors

# These constants are heuristic.
ERROR = 2.5  # An error costs as much as this many unseen values.
COMMON = 25  # A category with this many people is not rare.
GROSS = 6.0  # A number starts to count as an error beyond this many times its tail's scale.
OUTER = 0.02, 0.002  # The shares of rows between which a tail's scale is measured.


class Costs(NamedTuple):
    """The penalties of wide rows, in nats.

    Attributes:
        total: The penalty of each row: (B,).
        blame: The penalty of each cell, with a rule counted against all its cells: (B, columns).
    """

    total: np.ndarray
    blame: np.ndarray


def _error_cost(codec: TableCodec) -> float:
    """Return the cost of a gross error, which ranks it below nearly all merely unusual rows."""
    return ERROR * math.log(100 * codec.rows)


def _range_cost(codec: TableCodec, place: int, cells: np.ndarray) -> np.ndarray:
    """Return the cost of numbers past their column's range, which a far peak does not widen.

        cost = E / 2 log(1 + 2 d / E + (d / GROSS)^2)

    E is the cost of an error, and d the distance over the scale of the tail on that side. So the
    tail goes on as an exponential one at first, and ends as a power law.
    """
    marginal, peaks = codec.marginals[place], codec.peaks[place]
    shares = np.cumsum(marginal.shares) if isinstance(marginal, Discrete) else marginal.shares
    outer = np.array(OUTER)
    lower, upper = (np.interp(levels, shares, marginal.values) for levels in (outer, 1 - outer))
    usual = [value for value in peaks.values if value not in peaks.far]
    ends = [*marginal.rounded(np.array(marginal.values)[[0, -1]]), *usual]
    least = max(codec.ruleset.columns[place].step, (upper[0] - lower[0]) / 50)
    least = least or 0.01 * abs(ends[0]) or 1.0
    low, high = (
        max(least, np.ptp(each) / math.log(OUTER[0] / OUTER[1])) for each in (lower, upper)
    )
    distance = np.maximum((min(ends) - cells) / low, (cells - max(ends)) / high)
    distance = np.where((distance > 1e-6) & ~np.isin(cells, peaks.far), distance, 0)
    power = _error_cost(codec)
    return power * np.log(np.hypot(np.sqrt(1 + 2 * distance / power), distance / GROSS))


def _unlisted(codec: TableCodec, place: int, cells: np.ndarray) -> np.ndarray:
    """Mark the cells whose category the model does not have."""
    pooled = codec.ruleset.columns[place].pooled
    return (cells == pooled) | ~(np.isin(cells, codec.marginals[place].values) | np.isnan(cells))


def find_typos(codec: TableCodec, rows: Rows) -> np.ndarray:
    """Mark the cells that are nearly one of the model's categories: (N, columns)."""
    marked = np.zeros(rows.arrays.shape, bool)
    for place, (column, cells) in enumerate(zip(rows.columns, rows.cells, strict=True)):
        if column.kind in NAMED and column.categories:
            listed = {*codec.marginals[place].values} - {column.pooled}
            unknown = _unlisted(codec, place, rows.arrays[:, place])
            names = (column.categories[int(index)] for index in listed)
            marked[:, place] = resembling(cells, unknown, names)
            # A category in another letter case is read as that category, but may still be a typo.
            exact = cells.spread(cells.texts.isin([*map(tidy, column.categories)]).to_numpy()) == 1
            marked[:, place] |= mistyped(cells) & ~exact
    return marked


def _category_cost(
    codec: TableCodec, place: int, cells: np.ndarray, typos: np.ndarray
) -> np.ndarray:
    """Return the cost of a category that the model lacks.

    A pooled one shares its probability with the others. Any is an error if it is mistyped, or if
    the list looks complete: no listed category is rare, and the pooled rows are few.
    """
    pooled, marginal = codec.ruleset.columns[place].pooled, codec.marginals[place]
    people, is_other = codec.rows * np.array(marginal.shares), np.equal(marginal.values, pooled)
    others = people[is_other].sum()
    complete = (people[~is_other] >= COMMON).all() and others <= most_errors(codec.rows)
    wrong = typos | (_unlisted(codec, place, cells) & complete)
    shared = (cells == pooled) * math.log(max(1, others))
    return shared + wrong * _error_cost(codec)


def outlier_costs(codec: TableCodec, values: np.ndarray, typos: np.ndarray) -> Costs:
    """Compute the penalties that wide rows get on top of the model's own log-probability.

    `typos` marks the cells that are `find_typos`.
    """
    blame = np.zeros(values.shape)
    for place, (column, cells) in enumerate(zip(codec.ruleset.columns, values.T, strict=True)):
        if column.kind in ORDERED:
            blame[:, place] = _range_cost(codec, place, cells)
        else:
            blame[:, place] = _category_cost(codec, place, cells, typos[:, place])
    total, worst = blame.sum(1), np.zeros(len(values))
    for trend in codec.trends or ():
        reach = trend.reach(values)
        nearing = ((reach - PENALTY_ONSET) / (1 - PENALTY_ONSET)).clip(0)
        off = _error_cost(codec) * np.where(reach < 1, nearing**2, 1 + np.log(reach.clip(1)))
        # One wrong cell also throws off the trends that it is a source of.
        worst = np.maximum(worst, off)
        blame[:, trend.target.place] += off
    for rule in codec.rules:
        broken = _error_cost(codec) * rule.broken(values)
        total += broken
        blame[:, rule.places] += broken[:, None]
    return Costs(total + worst, blame)
