"""Power-function weight averaging (Karras et al., 2024)."""

import copy
from typing import Generic, TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


class PowerAverage(Generic[Module]):
    """`module` holds the mean of the source's weights so far, update i weighted as i^gamma.

    That takes a decay of (1 - 1/i)^(gamma + 1), which forgets the initial weights at any run
    length. Buffers are copied as they are.
    """

    def __init__(self, source: Module, gamma: float = 16.97) -> None:
        self.module = copy.deepcopy(source).requires_grad_(False).eval()
        self.gamma, self.updates = gamma, 0
        self._weights = list(self.module.parameters()), list(source.parameters())
        self._buffers = list(zip(self.module.buffers(), source.buffers(), strict=True))

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        means, weights = self._weights
        torch._foreach_lerp_([*means], [*weights], 1 - (1 - 1 / self.updates) ** (self.gamma + 1))
        for kept, buffer in self._buffers:
            kept.copy_(buffer)
