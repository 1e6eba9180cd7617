"""The Radon transform of parallel-beam tomography."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from undiffuse.errors import InputError
from undiffuse.sampling.operators import Operator

AT_ONCE = 2**21  # The points along rays that are held in memory.


@dataclass(frozen=True)
class _Rays:
    """The rays through images of one size, at `angles` in radians."""

    angles: tuple[float, ...]
    detectors: int
    size: tuple[int, ...]

    def parts(self, like: Tensor) -> Iterator[Tensor]:
        """Yield points one pixel apart on the rays of a few angles: (1, rays, points, 2)."""
        count = max(1, AT_ONCE // (self.detectors * math.ceil(math.hypot(*self.size))))
        for start in range(0, len(self.angles), count):
            yield _points(self, start, start + count, like.device, like.dtype)


@lru_cache(1)
@torch.inference_mode(False)
def _points(rays: _Rays, start: int, stop: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    (height, width), reach = rays.size, math.ceil(math.hypot(*rays.size) / 2) + 1
    angles = torch.tensor(rays.angles[start:stop], dtype=dtype, device=device)[:, None, None]
    across = torch.arange(rays.detectors, device=device)[:, None] - rays.detectors // 2
    along = torch.arange(-reach, reach + 1, device=device)
    column = width // 2 + angles.cos() * across + angles.sin() * along
    row = height // 2 - angles.sin() * across + angles.cos() * along
    points = torch.stack([(2 * column + 1) / width - 1, (2 * row + 1) / height - 1], -1)
    return points.flatten(0, 1)[None]


def _line_integrals(planes: Tensor, points: Tensor) -> Tensor:
    return grid_sample(planes, points, align_corners=False).sum(-1)


class _Project(torch.autograd.Function):
    """Integrate planes, (1, N, H, W), along rays. The adjoint keeps nothing from this pass."""

    @staticmethod
    def forward(context: Any, planes: Tensor, rays: _Rays) -> Tensor:
        context.rays = rays
        return torch.cat([_line_integrals(planes, part) for part in rays.parts(planes)], 2)

    @staticmethod
    def backward(context: Any, sums: Tensor) -> tuple[Tensor, None]:
        planes = sums.new_zeros(*sums.shape[:2], *context.rays.size)
        total, start = torch.zeros_like(planes), 0
        for points in context.rays.parts(sums):
            spread = sums[..., start : start + points.shape[1], None]
            spread = spread.expand(-1, -1, -1, points.shape[2])
            bilinear, zeros_outside, only_planes = 0, 0, (True, False)
            total += torch.ops.aten.grid_sampler_2d_backward(
                spread, planes, points, bilinear, zeros_outside, False, only_planes
            )[0]
            start += points.shape[1]
        return total, None


def projection(angles: int | Sequence[float], detectors: int | None = None) -> Operator:
    """Build the Radon transform: the sums of an image along parallel rays, one pixel apart.

        y(s, theta) = integral of x(s cos theta + t sin theta, t cos theta - s sin theta) dt

    The arguments of x are the column and the row, counted from the pixel at side // 2. Images are
    interpolated bilinearly. This is the convention of `skimage.transform.radon`. See Kak and
    Slaney 1988, Principles of Computerized Tomographic Imaging, chapter 3.

    Args:
        angles: The angles theta in degrees, or a count of them, spread evenly from 0 to below 180.
        detectors: The number of rays at each angle. By default it is the images' longer side.

    Returns:
        A linear function from images `(B, C, H, W)` to sinograms `(B, C, detectors, angles)`.
    """
    degrees = [180 * i / angles for i in range(angles)] if isinstance(angles, int) else angles
    radians = tuple(map(math.radians, degrees))
    if not radians or (detectors is not None and detectors < 1):
        raise InputError("A projection needs at least one angle, and at least one detector.")

    def operator(x: Tensor) -> Tensor:
        if x.ndim != 4:
            raise InputError(f"Projections are of images, not items of size {tuple(x.shape[2:])}.")
        rays = _Rays(radians, detectors or max(x.shape[2:]), tuple(x.shape[2:]))
        sums = _Project.apply(x.flatten(0, 1)[None], rays)
        return sums.reshape(*x.shape[:2], len(radians), rays.detectors).mT

    return operator
