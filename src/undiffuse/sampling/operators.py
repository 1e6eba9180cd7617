"""Linear measurements of a batch of grids, (B, C, *spatial). Autograd gives their adjoints."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from undiffuse.errors import InputError

Operator = Callable[[Tensor], Tensor]


def _along_each_axis(matrix: Callable[[int], Tensor]) -> Operator:
    """Build the operator that averages by the rows of `matrix(length)`, along each spatial axis."""

    @lru_cache(8)
    @torch.inference_mode(False)
    def averaging(length: int, device: torch.device, dtype: torch.dtype) -> Tensor:
        weights = matrix(length).to(dtype)
        weights = weights / weights.sum(1, keepdim=True)
        return weights.where(weights > 1e-18, 0).T.to(device)  # Subnormal numbers are very slow.

    def operator(x: Tensor) -> Tensor:
        for axis in range(2, x.ndim):
            weights = averaging(x.shape[axis], x.device, x.dtype)
            x = (x.movedim(axis, -1) @ weights).movedim(-1, axis)
        return x

    return operator


def masking(known: Tensor) -> Operator:
    """Build the operator that keeps the known values, and gives 0 elsewhere.

    Args:
        known: Booleans that broadcast against the batch.

    Returns:
        A linear function of a batch, which keeps its shape.
    """
    return lambda x: x * known.to(x)


def blur(std: float) -> Operator:
    """Build a Gaussian blur along each spatial axis, renormalised at the edges.

        y_i = sum_j w_ij x_j / sum_j w_ij,    w_ij = exp(-(i - j)^2 / (2 std^2))

    Args:
        std: The standard deviation in pixels, above 0.

    Returns:
        A linear function of a batch `(B, C, *spatial)`, which keeps its shape.
    """
    if not std > 0:
        raise InputError(f"A blur's deviation must be above 0, not {std}.")
    return _along_each_axis(
        lambda n: torch.exp(-(((torch.arange(n) - torch.arange(n)[:, None]) / std) ** 2) / 2)
    )


def downsampling(factor: int) -> Operator:
    """Build the operator that averages blocks. The last block of an axis may be smaller.

    Args:
        factor: The side of a block, at least 1.

    Returns:
        A linear function of a batch `(B, C, *spatial)`. Each side n becomes ceil(n / factor).
    """
    if factor < 1:
        raise InputError(f"A downsampling factor must be at least 1, not {factor}.")
    return _along_each_axis(
        lambda n: torch.arange(n) // factor == torch.arange(-(-n // factor))[:, None]
    )


def _smooth_length(length: int) -> int:
    """Round a length up to one with only small factors, whose Fourier transform is quick."""
    return min(odd << max(0, math.ceil(math.log2(length / odd))) for odd in (1, 3, 5, 9, 15))


def convolution(kernel: Tensor) -> Operator:
    """Build the convolution with a point spread function. Edges are continued by reflection.

        y_i = sum_j kernel_j x_(i - j + centre),    centre = the kernel's side // 2

    This is `scipy.ndimage.convolve` in its default mode, computed by Fourier transforms.

    Args:
        kernel: The image of a point, with one axis for each spatial axis. It is not normalised.

    Returns:
        A linear function of a batch `(B, C, *spatial)`, which keeps its shape.
    """
    kernel = torch.as_tensor(kernel)

    def operator(x: Tensor) -> Tensor:
        sides, axes = x.shape[2:], tuple(range(2, x.ndim))
        if kernel.ndim != len(sides) or any(map(int.__gt__, kernel.shape, sides)):
            raise InputError(
                f"The kernel has shape {tuple(kernel.shape)}, and must fit within items of size "
                f"{tuple(sides)}, with as many axes."
            )
        for axis, side, width in zip(axes, sides, kernel.shape, strict=True):
            before, after = (width - 1) // 2, width // 2
            ends = x.narrow(axis, 0, before), x.narrow(axis, side - after, after)
            x = torch.cat([ends[0].flip(axis), x, ends[1].flip(axis)], axis)
        lengths = [*map(_smooth_length, x.shape[2:])]
        product = torch.fft.rfftn(x, lengths, axes) * torch.fft.rfftn(kernel.to(x), lengths)
        valid = (slice(k - 1, k - 1 + side) for k, side in zip(kernel.shape, sides, strict=True))
        return torch.fft.irfftn(product, lengths, axes)[:, :, *valid]

    return operator


def fourier_sampling(mask: Tensor) -> Operator:
    """Build the operator of undersampled MRI with one coil: a Fourier transform, then a mask.

        y = mask fftshift(fft(ifftshift(x))) / sqrt(pixels)

    So the frequency 0 and the image's origin both lie at the centre, as in Zbontar et al. 2018,
    arXiv:1811.08839.

    Args:
        mask: Booleans for the frequencies that were measured, which broadcast against the batch.

    Returns:
        A linear function of a real batch `(B, C, *spatial)`, with complex values in that shape.
    """

    def operator(x: Tensor) -> Tensor:
        axes = tuple(range(2, x.ndim))
        pairs = zip(mask.shape[::-1], x.shape[::-1], strict=False)
        if mask.ndim > x.ndim or any(own not in (1, side) for own, side in pairs):
            raise InputError(
                f"The k-space mask has shape {tuple(mask.shape)}, but the items have size "
                f"{tuple(x.shape[2:])}."
            )
        spectrum = torch.fft.fftn(torch.fft.ifftshift(x, axes), dim=axes, norm="ortho")
        return torch.fft.fftshift(spectrum, axes) * mask.to(x)

    return operator
