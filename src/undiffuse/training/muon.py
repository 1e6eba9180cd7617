"""Muon (Jordan et al., 2024): momentum, with each matrix's update made orthogonal.

PyTorch's own refuses convolution kernels, and works on one matrix at a time.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix, (N, rows, columns), near 1 by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Muon(torch.optim.Optimizer):
    """For hidden weights of two or more axes. A kernel counts as a matrix with a row per output.

    As a fused optimiser does, it changes nothing in a step for which `found_inf` is 1.
    """

    found_inf = torch.tensor(0.0)

    def __init__(
        self,
        matrices: Iterable[nn.Parameter],
        lr: float = 0.02,
        momentum: float = 0.95,
        precision: torch.dtype = torch.float32,
    ) -> None:
        alike = defaultdict(list)
        for matrix in matrices:
            alike[matrix.shape].append(matrix)
        groups = [{"params": group} for group in alike.values()]
        super().__init__(groups, {"lr": lr, "momentum": momentum, "fused": True})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        sound = 1 - self.found_inf
        for group in self.param_groups:
            weights, momentum = group["params"], group["momentum"]
            if weights[0].grad is None:
                continue
            gradients = torch.stack([w.grad.movedim(1, -1).flatten(1) for w in weights])
            state = self.state[weights[0]]
            if not state:
                state["mean"] = torch.zeros_like(gradients)
            mean = state["mean"].lerp_(gradients, (1 - momentum) * sound)
            ahead = gradients.lerp_(mean, momentum).mul_(sound)
            rate = group["lr"] * max(1, ahead.shape[1] / ahead.shape[2]) ** 0.5
            updates = orthogonalise(ahead.to(self.precision)).to(ahead.dtype)
            views = [weight.movedim(1, -1) for weight in weights]  # Kernels have channels last.
            torch._foreach_sub_(views, [*updates.reshape(-1, *views[0].shape)], alpha=rate)


def optimisers(
    module: nn.Module, rate: float | None, precision: torch.dtype, momentum: float = 0.95
) -> list[torch.optim.Optimizer]:
    """Muon for the weights that a `hidden_matrices` method names, and Adam for the rest.

    `rate` is Adam's; Muon's keeps in proportion. A network that names none gets a cautious one.
    """
    lists = (getattr(part, "hidden_matrices", lambda: ())() for part in module.modules())
    hidden = {id(weight): weight for weights in lists for weight in weights}
    rest = [p for p in module.parameters() if p.requires_grad and id(p) not in hidden]
    rate = rate or (3e-3 if hidden else 1e-3)
    adam = torch.optim.Adam(rest, rate, betas=(min(0.9, momentum), 0.99), fused=True)
    return [adam, Muon(hidden.values(), rate * 20 / 3, momentum, precision)] if hidden else [adam]
