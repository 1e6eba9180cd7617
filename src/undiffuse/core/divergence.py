"""The divergence of a vector field, for score matching, SURE and likelihoods alike.

    div f = trace(J) = E[v^T J v]    for any probes v with E[v v^T] = I    (Hutchinson, 1989).

Random signs are the probes of least variance. The D axes, scaled by sqrt(D), make the mean exact.
"""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from undiffuse.core.draws import Draws

FEW_DIMENSIONS = 16  # Up to here, the exact divergence is worth its D backward passes.


def probes(like: Tensor, count: int | None = None, draws: Draws | None = None) -> Tensor:
    """`count` probes of random signs for each item, or without a count the axes: (P, B, ...)."""
    if count and draws:
        return torch.stack(
            [torch.ones_like(like).copysign(draws.normal(like)) for _ in range(count)]
        )
    size = like[0].numel()
    axes = size**0.5 * torch.eye(size, dtype=like.dtype, device=like.device)
    return axes.reshape(size, 1, *like.shape[1:]).expand(size, *like.shape)


def divergence(
    field: Callable[[Tensor], Tensor], x: Tensor, probes: Tensor
) -> tuple[Tensor, Tensor]:
    """field(x), and v^T J v for each probe and item: (P, B). The field must not mix items.

    Both are differentiable if gradients are enabled, and hold on to no graph if they are not.
    """
    differentiable = torch.is_grad_enabled()
    # The fused attention kernels have no second backward pass.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if differentiable else nullcontext():
        x = x if x.requires_grad else x.detach().requires_grad_()
        value = field(x)
        tied = value + 0 * x  # A constant field has a graph too.
        pulled = [torch.autograd.grad(tied, x, v, True, differentiable)[0] for v in probes]
    traces = (torch.stack(pulled) * probes).flatten(2).sum(2)
    return value if differentiable else value.detach(), traces
