"""Ways around the paths of PyTorch's CPU kernels that are slow in bfloat16."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FEWEST_POSITIONS = 1024  # With fewer, PyTorch's group norm takes another and far slower path.
MOST_SCORES = 2**22  # The attention weights that are held at once.


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor | None:
    """Compute a small `torch.nn.functional.group_norm` in float32, or return None."""
    if input.dtype != torch.bfloat16 or input.shape[2:].numel() >= FEWEST_POSITIONS:
        return None
    weight, bias = (None if each is None else each.float() for each in (weight, bias))
    return functional.group_norm(input.float(), num_groups, weight, bias, eps).to(input.dtype)


def linear(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor | None:
    """Compute `torch.nn.functional.linear` of a strided input as one product, or return None."""
    if input.is_contiguous():
        return None
    return functional.linear(input.contiguous(), *arguments, **keywords)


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
    """Compute a small `scaled_dot_product_attention` by two plain products, or return None."""
    if attn_mask is not None or dropout_p or is_causal or query.dtype != torch.bfloat16:
        return None
    if query.shape[:-2] != key.shape[:-2] or query.shape[:-1].numel() * key.shape[-2] > MOST_SCORES:
        return None
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return (query * scale @ key.mT).softmax(-1) @ value
