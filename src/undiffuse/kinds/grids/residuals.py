"""Diffusing what a first guess from a low-resolution input leaves out.

    residual = (encoded item - first guess) / detail

Super-resolution and downscaling both work so. The network is given the input as a grid that has
been interpolated to the item's size. It is trained on crops, and samples any size in tiles.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.kinds.grids.generation import GridGeneration
from undiffuse.parts import ChannelCodec, ModelParts
from undiffuse.parts.generation.loop import final_state, require_finite


@dataclass(frozen=True)
class ResidualCodec(ChannelCodec):
    """A codec whose encoded items are diffused as residuals. A subclass gives the first guess.

    Attributes:
        detail: The standard deviation of the first guess's error: one number, or one a channel.
    """

    detail: float | list[float]

    @abstractmethod
    def first_guess(self, grid: Tensor) -> Tensor:
        """Estimate encoded items, (B, C, *spatial), from the grid that the network is given."""

    def to_residual(self, x: Tensor, grid: Tensor) -> Tensor:
        """Return the residuals of the encoded items x."""
        return (x - self.first_guess(grid)) / x.new_tensor(self.per_channel(self.detail))

    def from_residual(self, residual: Tensor, grid: Tensor) -> Tensor:
        """Return the encoded items that have these residuals."""
        return self.first_guess(grid) + grid.new_tensor(self.per_channel(self.detail)) * residual


class ResidualGeneration(GridGeneration):
    """Samples of a model of residuals, for a `condition` that has their size already."""

    model: ModelParts[ResidualCodec]

    def decode_residual(self, residual: Tensor, condition: Condition) -> np.ndarray:
        """Add the first guess to sampled residuals, and return the items in the user's units."""
        codec = self.model.codec
        return codec.decode(codec.from_residual(residual, condition.values("grid")))

    def decode_batch(self, rows: range) -> np.ndarray:
        start = self.start(rows)
        return self.decode_residual(require_finite(final_state(self.plan, start)), start.condition)
