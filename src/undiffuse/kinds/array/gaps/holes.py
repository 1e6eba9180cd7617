"""Hiding known values, to see how well they are filled."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.kinds.array.gaps.loss import random_holes

FEWEST_HIDDEN = 0.005  # The share of the values that borrowed gaps must hide, to serve. Hand-set.


class Holes(NamedTuple):
    """Items, (B, C, ...), on the CPU. What is neither `known` nor `cut` is a true gap, and is 0."""

    truth: Tensor
    known: Tensor
    cut: Tensor

    @property
    def given(self) -> tuple[Tensor, Tensor]:
        """The known values with 0 between them, and where they are."""
        return self.truth * self.known, self.known

    @staticmethod
    def like(gaps: Tensor, items: Tensor, seed: list[int], share: float = 1.0) -> "Holes":
        """Cut holes in a `share` of the items, which have NaN at their gaps, in others' shapes.

        Each gets a third of the width of one of the `gaps`, (N, C, ...), so that it stays nearly as
        easy as it was. Borrowing clouds is from Beckers, Barth and Alvera-Azcárate 2006,
        doi:10.5194/os-2-183-2006. If that hides next to nothing, random blobs stand in.
        """
        count, width, present = len(items), items.shape[-1], ~items.isnan()
        rng, shape = np.random.default_rng(seed), (count, *[1] * (items.ndim - 2), -1)
        places = (np.arange(width) + rng.integers(width, size=(count, 1))) % width
        cut = present & gaps[rng.integers(len(gaps), size=count)]
        cut &= torch.from_numpy(3 * places < width).reshape(shape)
        if cut.sum() < FEWEST_HIDDEN * present.sum():
            cut = present & random_holes(present.float(), Draws(seed, range(count), count))
        cut &= torch.from_numpy(rng.permutation(count) < share * count).reshape(shape)
        return Holes(items.nan_to_num(), present & ~cut, cut)
