"""The divergence of a vector field, for score matching, SURE and likelihoods alike."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from undiffuse.core.draws import Draws

# Up to this many dimensions, callers take the exact divergence. It is hand-set, and trades D
# backward passes against the variance of random probes.
FEW_DIMENSIONS = 16


def probes(like: Tensor, count: int | None = None, draws: Draws | None = None) -> Tensor:
    """Return probe vectors v with `E[v v^T] = I`, for `divergence`.

    Random signs have the least variance among probes with independent entries (Hutchinson 1989).
    The D axes, scaled by sqrt(D), make the mean over probes exact.

    Args:
        like: The batch whose shape, type and device the probes take: (B, ...).
        count: The number of probes of random signs for each item.
        draws: The source of the signs. Without it, or without `count`, the probes are the axes.

    Returns:
        The probes: (P, B, ...), where P is `count` or D.
    """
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
    """Return a field's value, and estimates of its divergence at one backward pass each.

        div f = trace(J) = E[v^T J v],    J = df/dx,    for any probes v with E[v v^T] = I

    Hutchinson 1989, as used for flows by Grathwohl et al. 2018, arXiv:1810.01367. Both results are
    differentiable if gradients are enabled, and hold on to no graph if they are not.

    Args:
        field: The function f, from (B, ...) to the same. It must not mix items.
        x: Where to evaluate it: (B, ...).
        probes: The vectors v: (P, B, ...).

    Returns:
        The value f(x), (B, ...), and v^T J v for each probe and item, (P, B).
    """
    differentiable = torch.is_grad_enabled()
    # The fused attention kernels have no second backward pass.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if differentiable else nullcontext():
        x = x if x.requires_grad else x.detach().requires_grad_()
        value = field(x)
        tied = value + 0 * x  # A constant field has a graph too.
        vjps = [
            torch.autograd.grad(tied, x, v, retain_graph=True, create_graph=differentiable)[0]
            for v in probes
        ]
    traces = (torch.stack(vjps) * probes).flatten(2).sum(2)
    return value if differentiable else value.detach(), traces
