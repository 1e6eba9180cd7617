"""Hiding known values in artificial holes, to measure how well they are filled."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.kinds.array.gaps.loss import random_holes

FEWEST_HIDDEN = 0.005  # Borrowed gaps must hide this fraction of the values. Hand-set.


class Holes(NamedTuple):
    """Items on the CPU, in which some known values are hidden.

    Attributes:
        truth: The items, (B, C, ...), with 0 at their true gaps.
        known: A mask of the values that a model is given.
        cut: A mask of the hidden values. A true gap is neither `known` nor `cut`.
    """

    truth: Tensor
    known: Tensor
    cut: Tensor

    @property
    def given(self) -> tuple[Tensor, Tensor]:
        """What a model is given: the known values with 0 between them, and their mask."""
        return self.truth * self.known, self.known

    @staticmethod
    def like(gaps: Tensor, items: Tensor, seed: list[int], share: float = 1.0) -> "Holes":
        """Cut holes shaped like `gaps`, (N, C, ...), in a `share` of the items.

        The items have NaN at their own gaps. Each gets a third of the width of one mask of `gaps`,
        so that it stays nearly as easy as it was. Borrowing clouds is from Beckers, Barth and
        Alvera-Azcárate 2006, doi:10.5194/os-2-183-2006. If that hides next to nothing, random blobs
        are cut instead.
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
