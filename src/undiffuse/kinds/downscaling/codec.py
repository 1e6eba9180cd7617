"""The codec of fields that are sampled as a correction to an interpolated one."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.downscaling.alignment import Axis
from undiffuse.kinds.grids.residuals import ResidualCodec


@dataclass(frozen=True)
class DownscalingCodec(ArrayCodec, ResidualCodec):
    """It encodes fine fields. What diffuses is what a regression on the coarse one leaves out,

        residual = (encoded field - weights (1, enlarged coarse field)) / detail,

    as in Mardani et al. 2025, arXiv:2309.15214, whose regression is a network.

    Attributes:
        coarse: The codec of coarse fields, which are encoded before they are enlarged.
        axes: How the two grids lie to each other.
        weights: A row for each channel.
        detail: Each channel's deviation of that difference.
        inflation: For each channel, the factor by which samples are spread around their mean.
    """

    coarse: ArrayCodec
    axes: list[Axis]
    weights: list[list[float]]
    detail: list[float]
    inflation: list[float]

    def first_guess(self, grid: Tensor) -> Tensor:
        """From the grid that the network is given, (B, 2 C, *spatial), to encoded fine fields."""
        weights = grid.new_tensor(self.weights)
        return (grid.movedim(1, -1) @ weights[:, 1:].T + weights[:, 0]).movedim(-1, 1)

    @property
    def factors(self) -> list[float]:
        """How many fine cells a coarse one has, along each axis."""
        return [round(1 / abs(axis.step), 2) for axis in self.axes]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"downscale": self.factors, "inflation": self.inflation}

    def __str__(self) -> str:
        factors = " x ".join(f"{factor:g}" for factor in self.factors)
        return f"{self.dtype} fields {factors} times finer than given, in crops of {self.shape}"
