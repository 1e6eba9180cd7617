"""The codec of images that are sampled as a correction to an interpolated one."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import interpolate

from undiffuse.kinds.grids.residuals import ResidualCodec

# Small pictures are made in many ways, and a model that has seen only one sharpens wrongly.
SHRINKING = ("bicubic", "bilinear", "area")


def shrink(x: Tensor, factor: int, mode: str = SHRINKING[0]) -> Tensor:
    """Downsample images, (B, C, H, W), to 1 / `factor` of their size."""
    size = [side // factor for side in x.shape[2:]]
    return interpolate(x, size, mode=mode, antialias=mode != "area")


def enlarge(x: Tensor, factor: int) -> Tensor:
    """Upsample images, (B, C, H, W), to `factor` times their size, by bicubic interpolation."""
    return interpolate(x, scale_factor=factor, mode="bicubic")


@dataclass(frozen=True)
class UpscalingCodec(ResidualCodec):
    """Standardises images, of which the model learns the detail that interpolation leaves out.

        residual = (image - enlarge(small image)) / detail,

    as in Li et al. 2021, arXiv:2104.14951. The network is given the enlarged image.

    Attributes:
        detail: The standard deviation of that difference.
        factor: The factor by which each side grows.
    """

    detail: float
    factor: int

    def first_guess(self, grid: Tensor) -> Tensor:
        return grid

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"upscale": self.factor}

    def __str__(self) -> str:
        return f"pictures, to be enlarged {self.factor} times, in crops of shape {self.shape}"
