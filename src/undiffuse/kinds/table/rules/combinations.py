"""Rules that say which cells of two columns may occur together."""

import numpy as np

from undiffuse.files.columns.column import UNSEEN
from undiffuse.kinds.table.rules.base import Rule

RADIX = 2**16  # This exceeds the number of categories in any column.


def pair_codes(values: np.ndarray, places: list[int]) -> np.ndarray:
    """Encode each row's two categories as one number, or as NaN if either is missing or unseen."""
    first, second = (np.where(cells == UNSEEN, np.nan, cells) for cells in values[:, places].T)
    return first * RADIX + second


class Pairs(Rule, frozen=True, kw_only=True, tag="pairs"):
    """The rule that two categories never form a pair in `codes`, or, with `only`, always do."""

    codes: list[int]
    only: bool = False

    @property
    def pairwise(self) -> bool:
        return True

    def broken(self, values: np.ndarray) -> np.ndarray:
        codes = pair_codes(values, self.places)
        return (np.isin(codes, self.codes) != self.only) & ~np.isnan(codes)


class Gap(Rule, frozen=True, kw_only=True, tag="gap"):
    """The rule that the first column is empty where the second has one of `values`.

    Attributes:
        exact: Whether the first column is empty nowhere else.
        bound: Whether `values` holds one threshold, and every value up to it counts.
        unless: Whether the condition is negated, so that the second column's other values count.
        if_empty: Whether the first column is empty where the second is, or None if either may be.
        named: Whether the second column holds categories. An unseen one then decides nothing.
    """

    values: list[float]
    exact: bool = True
    bound: bool = False
    unless: bool = False
    if_empty: bool | None = None
    named: bool = False

    @property
    def pairwise(self) -> bool:
        return True

    @property
    def value_places(self) -> list[int]:
        return self.places[1:] if self.values else []

    def broken(self, values: np.ndarray) -> np.ndarray:
        empty, source = np.isnan(values[:, self.places[0]]), values[:, self.places[1]]
        listed = source <= self.values[0] if self.bound else np.isin(source, self.values)
        due = np.where(np.isnan(source), bool(self.if_empty), listed != self.unless)
        silent = (np.isnan(source) & (self.if_empty is None)) | (self.named & (source == UNSEEN))
        return (due != empty) & (due | self.exact) & ~silent
