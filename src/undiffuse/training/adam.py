"""Adam, in a form that a compiler can trace and a CUDA graph can hold."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Adam(torch.optim.Adam):
    """PyTorch's fused Adam, with the same kernel and state, and a step that is only that kernel.

    PyTorch's own step breaks `torch.compile`'s graph on purpose, and either refuses to be captured
    or warns whenever it is not. Kingma and Ba 2015, arXiv:1412.6980.

    Args:
        weights: The weights, all on one device.
        lr: The learning rate.
        betas: The decays of the gradients' mean and of their mean square.

    Attributes:
        found_inf: While it is 1, a step changes nothing.
    """

    found_inf: Tensor | None = None

    def __init__(
        self, weights: Iterable[nn.Parameter], lr: float, betas: tuple[float, float]
    ) -> None:
        super().__init__(weights, lr, betas, capturable=True, fused=True)

    def _moments(self, weight: Tensor) -> dict[str, Tensor]:
        state = self.state[weight]
        if not state:
            state["step"] = weight.new_zeros((), dtype=torch.float32)
            state["exp_avg"], state["exp_avg_sq"] = map(torch.zeros_like, (weight, weight))
        return state

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights from their gradients. `closure` is ignored."""
        for group in self.param_groups:
            by_type: dict[torch.dtype, list[Any]] = {}
            for weight in group["params"]:
                if weight.grad is not None:
                    by_type.setdefault(weight.dtype, []).append(weight)
            for weights in by_type.values():
                states = [self._moments(weight) for weight in weights]
                steps = [state["step"] for state in states]
                torch._foreach_add_(steps, 1)
                torch._fused_adam_(
                    weights,
                    [weight.grad for weight in weights],
                    [state["exp_avg"] for state in states],
                    [state["exp_avg_sq"] for state in states],
                    [],
                    [*steps],
                    lr=group["lr"],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=0.0,
                    eps=group["eps"],
                    amsgrad=False,
                    maximize=False,
                    found_inf=self.found_inf,
                )
                if self.found_inf is not None:
                    torch._foreach_sub_(steps, [self.found_inf] * len(steps))
