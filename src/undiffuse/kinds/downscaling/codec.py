"""The codec of fields that are sampled as a correction to an interpolated one."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.downscaling.alignment import Axis
from undiffuse.kinds.grids.residuals import ResidualCodec


@dataclass(frozen=True)
class DownscalingCodec(ArrayCodec, ResidualCodec):
    """Encodes fine fields, of which the model learns what a regression on the coarse one misses.

        residual = (encoded field - weights (1, enlarged coarse field)) / detail

    This follows Mardani et al. 2025, arXiv:2309.15214, whose regression is a network.

    Attributes:
        coarse: The codec of coarse fields, which are encoded before they are enlarged.
        axes: The alignment of the two grids along each axis.
        weights: The regression's coefficients, in a row for each channel.
        detail: The standard deviation of the regression's error in each channel.
        inflation: For each channel, the factor by which samples are spread around their mean.
    """

    coarse: ArrayCodec
    axes: list[Axis]
    weights: list[list[float]]
    detail: list[float]
    inflation: list[float]

    def first_guess(self, grid: Tensor) -> Tensor:
        """Regress encoded fine fields on the network's conditioning grid, (B, 2 C, *spatial)."""
        weights = grid.new_tensor(self.weights)
        return (grid.movedim(1, -1) @ weights[:, 1:].T + weights[:, 0]).movedim(-1, 1)

    @property
    def factors(self) -> list[float]:
        """The number of fine cells in a coarse one, along each axis."""
        return [round(1 / abs(axis.step), 2) for axis in self.axes]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"downscale": self.factors, "inflation": self.inflation}

    def __str__(self) -> str:
        factors = " x ".join(f"{factor:g}" for factor in self.factors)
        return f"{self.dtype} fields {factors} times finer than given, in crops of {self.shape}"
