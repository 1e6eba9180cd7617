"""Linear layers and attention through oneDNN, for processors on which PyTorch's BLAS is slow.

PyTorch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD's processors.
oneDNN, which PyTorch also ships, uses it, and is about twice as fast there. These kernels have no
backward pass, so they decline any call that needs one.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from undiffuse.runtime.devices import cpu_capabilities

FEWEST_ROWS, FEWEST_FEATURES = 64, 64  # With fewer, oneDNN's copy of the weights costs too much.
FEWEST_QUERIES = 256
MOST_SCORES = 2**20  # The attention weights that are held at once.


@cache
def is_blas_slow() -> bool:
    """Return whether this is an AMD processor with AVX-512."""
    name = cpu_capabilities().get("cpu_name", "")
    return "AMD" in name and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _applies(*tensors: Tensor | None) -> bool:
    needs_gradient = any(each is not None and each.requires_grad for each in tensors)
    return is_blas_slow() and not (needs_gradient and torch.is_grad_enabled())


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return x weight^T + bias."""
    return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Compute `torch.nn.functional.linear`, or return None if PyTorch would be as fast."""
    if weight.ndim != 2 or input.shape[-1] != weight.shape[1] or not _applies(input, weight, bias):
        return None
    if min(weight.shape) < FEWEST_FEATURES or input.numel() < FEWEST_ROWS * weight.shape[1]:
        return None
    if bias is not None and (bias.shape != weight.shape[:1] or not bias.is_contiguous()):
        return None  # oneDNN would read it as if it were, even beyond its end.
    return _product(input, weight, bias)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **others: Any,
) -> Tensor | None:
    """Compute softmax(scale query key^T) value, or return None if PyTorch would be as fast.

    The arguments are those of `scaled_dot_product_attention`, with tensors of (B, heads, N, D).
    """
    if attn_mask is not None or dropout_p or is_causal or not _applies(query, key, value):
        return None
    same_heads = query.shape[:-2] == key.shape[:-2] == value.shape[:-2]
    if query.ndim != 4 or not same_heads or query.shape[2] < FEWEST_QUERIES:
        return None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    rows = max(FEWEST_QUERIES, MOST_SCORES // key.shape[2])
    parts = []
    for item in zip(query, key, value, strict=True):
        for queries, keys, values in zip(*item, strict=True):
            keys, values = keys * scale, values.mT.contiguous()
            parts += [_product(_product(q, keys).softmax(-1), values) for q in queries.split(rows)]
    return torch.cat(parts).view(*query.shape[:3], -1)
