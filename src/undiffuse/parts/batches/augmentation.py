"""Augmentation that does not leak into samples.

The network is told how each item was transformed, as a vector that is zero for an item as it was.
Sampling tells it nothing, and so asks for such items: Karras et al. 2022, arXiv:2206.00364,
appendix F.2.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition, Part
from undiffuse.core.level import per_item

ALIGNED = (
    "grid",
    "cells",
    "features",
    "gaps",
)  # The parts of a condition that lie as the item does.


class Augmentation(ABC):
    """A family of transforms of grids."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The length D of the vector that describes a transform."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the vectors of `count` random transforms: (count, D)."""

    @abstractmethod
    def apply(self, x: Tensor, transforms: Tensor) -> Tensor:
        """Transform each item of x, (B, C, *spatial), by its own vector in `transforms`, (B, D)."""

    def __call__(
        self, clean: Tensor, condition: Condition, transforms: Tensor
    ) -> tuple[Tensor, Condition]:
        """Transform the items and any aligned grids alike, and add the vectors to the condition."""
        grids = {name: part for name, part in condition.parts.items() if name in ALIGNED}
        moved = {k: Part(self.apply(p.values, transforms), p.given) for k, p in grids.items()}
        condition |= Condition(**moved)
        return self.apply(clean, transforms), condition | Condition.of(transform=transforms)


@dataclass(frozen=True)
class Symmetries(Augmentation):
    """Flips each axis, and swaps the last two if they have one length. No value changes.

    The vector holds a 1 for each that was done. Half of the items are left as they are.
    """

    spatial: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.spatial) + (self.spatial[-2:-1] == self.spatial[-1:])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2, size=(count, self.size)) * rng.integers(2, size=(count, 1))

    def apply(self, x: Tensor, transforms: Tensor) -> Tensor:
        for axis, done in enumerate(transforms.T, 2):
            x = torch.where(per_item(done, x) > 0, x.flip(axis) if axis < x.ndim else x.mT, x)
        return x


class Mirror(Augmentation):
    """Flips half of the items horizontally."""

    size = 1

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2, size=(count, 1))

    def apply(self, x: Tensor, transforms: Tensor) -> Tensor:
        return torch.where(per_item(transforms[:, 0], x) > 0, x.flip(-1), x)


def _resampling(length: int, extent: Tensor, centre: Tensor) -> Tensor:
    """Return matrices, (B, 1, length, length), that stretch a part of an axis to all of it.

    `extent` is the part's share of the axis, and `centre` its middle, from -1 to 1. The kernel is
    the cubic of Keys 1981, doi:10.1109/TASSP.1981.1163711, with a = -1/2.
    """
    pixels = torch.arange(length, device=extent.device) - (length - 1) / 2
    places = extent[:, None] * pixels + centre[:, None] * length / 2
    d = (places[..., None] - pixels).abs()
    weights = torch.where(
        d < 1, (1.5 * d - 2.5) * d**2 + 1, (1 - d) * (d - 2).clamp(max=0) ** 2 / 2
    )
    return (weights / weights.sum(-1, keepdim=True))[:, None]


@dataclass(frozen=True)
class Reframing(Augmentation):
    """Flips images horizontally, and zooms in on a part of them, as a photographer might.

    The vector is (mirrored, zoom, down, across). The view's side is 2^(-zoom / 2) of the whole, and
    its centre lies (down, across) / 3 of half the side from the middle.

    Attributes:
        zoomed: The share of the items that get a closer view.
    """

    zoomed: float = 0.5
    size = 4

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        zoom = rng.random((count, 1)) * (rng.random((count, 1)) < self.zoomed)
        shift = 3 * rng.uniform(-1, 1, (count, 2)) * (1 - 2 ** (-zoom / 2))
        return np.hstack([Mirror().draw(count, rng), zoom, shift])

    def apply(self, x: Tensor, transforms: Tensor) -> Tensor:
        extent, centres = 2 ** (-transforms[:, 1] / 2), transforms[:, 2:].T / 3
        down, across = (
            _resampling(n, extent, c) for n, c in zip(x.shape[2:], centres, strict=True)
        )
        return Mirror().apply(down @ x @ across.mT, transforms)
