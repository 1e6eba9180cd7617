"""Convolutions in 8-bit integers, through oneDNN. They are inexact, by about 1% of the output.

    x = scale_i (q - zero),    filter = scale_o w,    y = scale_i scale_o conv(q - zero, w) + bias

Each item i has its own scale, so that a large one does not coarsen the rest of its batch, and so
does each output channel o. Jacob et al. 2018, arXiv:1712.05877, section 2.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from undiffuse.runtime.devices import cpu_capabilities
from undiffuse.runtime.kernels.derived import DerivedWeights

FEWEST_CHANNELS = 64  # With fewer, rounding the input costs more than it saves.
# An input that comes from SiLU is above -0.28, and needs few of the 256 values for that side.
SILU_FLOOR, ZERO_AFTER_SILU, ZERO_OTHERWISE = -0.3, 20, 128

_FILTERS, _SCALES = DerivedWeights(budget=2**31), DerivedWeights(budget=2**31)


@cache
def is_available() -> bool:
    """Return whether this processor has VNNI, without which its sums can overflow."""
    abilities = cpu_capabilities()
    has_vnni = abilities.get("avx512_vnni") or abilities.get("avx_vnni")
    return bool(has_vnni) and hasattr(torch.ops.onednn, "qconv_pointwise")


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else list(value)


def _quantise(x: Tensor) -> tuple[Tensor, Tensor, int]:
    """Return the bytes q of x, (B, C, H, W), each item's scale, and the byte that stands for 0."""
    values = x.to(torch.float32, copy=True, memory_format=torch.channels_last)
    rows = values.movedim(1, -1).flatten(1)
    low, high = rows.amin(1, keepdim=True), rows.amax(1, keepdim=True)
    zero = ZERO_AFTER_SILU if low.min() > SILU_FLOOR else ZERO_OTHERWISE
    scale = torch.maximum(high / (255 - zero), low / -zero).clamp(min=1e-20)
    # From 2^23 on, a float32's last bits are a whole number. Reading them is the fastest rounding.
    rows.mul_(1 / scale).add_(2**23 + zero)
    return values.view(torch.int32).to(torch.uint8), scale.view(-1, 1, 1, 1), zero


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    """Approximate `torch.nn.functional.conv2d`, or return None if that would gain no time.

    This takes wide 3 x 3 convolutions. It has no backward pass, and declines a call that needs one.
    """
    learned = (input, weight) if bias is None else (input, weight, bias)
    if torch.is_grad_enabled() and any(each.requires_grad for each in learned):
        return None
    if input.ndim != 4 or weight.shape[1:] != (input.shape[1], 3, 3) or isinstance(padding, str):
        return None
    if min(weight.shape[:2]) < FEWEST_CHANNELS or not is_available():
        return None
    rounded, scale, zero = _quantise(input)
    geometry = _pair(stride), _pair(padding), _pair(dilation), groups

    def filter_scales() -> Tensor:
        return weight.detach().abs().amax((1, 2, 3)).float().clamp(min=1e-20) / 127

    def packed_filters() -> Tensor:
        integers = (weight.detach() / scales.view(-1, 1, 1, 1)).round().to(torch.int8)
        return torch.ops.onednn.qconv_prepack(integers, scales, 1.0, zero, *geometry, input.shape)

    scales = _SCALES.get(weight, "scales", None, filter_scales, 4 * len(weight))
    packing = input.shape, zero, repr(geometry), torch.get_num_threads()
    filters = _FILTERS.get(weight, "filters", packing, packed_filters, weight.numel())
    zeros = torch.zeros(len(weight), dtype=torch.long)
    sums = torch.ops.onednn.qconv_pointwise(
        rounded, 1.0, zero, filters, scales, zeros, None, *geometry, 1.0, 0, input.dtype,
        "none", [], "",
    )  # fmt: skip
    sums.mul_(scale.to(sums.dtype))
    return sums if bias is None else sums.add_(bias.to(sums.dtype).view(-1, 1, 1))
