"""Rules that say which cells of two columns go together."""

import numpy as np

from undiffuse.files.columns.column import UNSEEN
from undiffuse.kinds.table.rules.base import Rule

RADIX = 2**16  # More than a column has categories.


def pair_codes(values: np.ndarray, places: list[int]) -> np.ndarray:
    """One number for each row's two categories, or NaN if either is missing or unseen."""
    first, second = (np.where(cells == UNSEEN, np.nan, cells) for cells in values[:, places].T)
    return first * RADIX + second


class Pairs(Rule, frozen=True, kw_only=True, tag="pairs"):
    """Two categories never occur as any of `codes`, or with `only` in no other way."""

    codes: list[int]
    only: bool = False

    @property
    def pairwise(self) -> bool:
        return True

    def broken(self, values: np.ndarray) -> np.ndarray:
        codes = pair_codes(values, self.places)
        return (np.isin(codes, self.codes) != self.only) & ~np.isnan(codes)


class Gap(Rule, frozen=True, kw_only=True, tag="gap"):
    """The first column is empty where the second has one of `values`.

    Attributes:
        exact: Whether it is empty nowhere else.
        bound: Whether it is all values up to the one in `values` that count.
        unless: Whether it is the second's other values that count, instead.
        if_empty: Whether it is empty where the second is, or None if that says nothing.
        named: Whether the second column holds categories, of which an unseen one says nothing.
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
