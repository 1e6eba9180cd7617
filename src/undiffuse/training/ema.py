"""The exponential moving average (EMA) of a module's weights."""

import copy
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from undiffuse.core.heads import Head
from undiffuse.core.precision import HALF_TYPES
from undiffuse.errors import InputError

Module = TypeVar("Module", bound=nn.Module)


class EMA(nn.Module, Generic[Module]):
    """A moving average of a module's weights, in which update i counts about as i^gamma.

        mean <- d mean + (1 - d) weights,    d = min(decay, (1 - 1 / i)^(gamma + 1))

    This is the power-function EMA of Karras et al. 2024, arXiv:2312.02696, section 3.1 and eq. 127.
    It forgets the initial weights at any run length, so there is no decay to tune. The standard
    deviation of its window, as a share of the run, is

        sigma_rel = sqrt((gamma + 1) / ((gamma + 2)^2 (gamma + 3))).

    Call `update` after each step of the optimiser, and sample from `module`. The state dict holds
    the averaged weights and the count of updates, and nothing of `source`.

    Args:
        source: The module that is being trained.
        gamma: The exponent. The default gives sigma_rel = 0.05, the shorter of the paper's two
            averages.
        decay: An upper limit on d. With one such as 0.999, this is the usual EMA after a warm-up.

    Attributes:
        module: A copy of `source` that holds the mean. It stays in evaluation mode, and in float32
            if `source` is in half precision, which would round small updates away.
        updates: The number of updates so far, i.
    """

    def __init__(self, source: Module, gamma: float = 16.97, decay: float = 1.0) -> None:
        super().__init__()
        if not 0 <= decay <= 1 or gamma < 0 or 0 < gamma < 1:
            raise InputError(
                f"An EMA needs a decay from 0 to 1, and a gamma of 0 or at least 1, and got "
                f"{decay} and {gamma}. Give a decay by keyword: EMA(module, decay=0.999)."
            )
        self.module = copy.deepcopy(source).requires_grad_(False).eval()
        self.gamma, self.decay, self.updates = gamma, decay, 0
        self._weights = list(self.module.parameters()), list(source.parameters())
        # Moving a module replaces its buffers, so each is found anew through its owner.
        self._buffers_of = [
            (kept, owner, name)
            for kept, owner in zip(self.module.modules(), source.modules(), strict=True)
            for name, _ in owner.named_buffers(recurse=False)
        ]
        self._widen()

    def _widen(self) -> None:
        """Hold half weights in float32. Their heads still compute in half, and take its inputs."""
        for head in self.module.modules():
            if isinstance(head, Head):
                halves = (p.dtype for p in head.parameters() if p.dtype in HALF_TYPES)
                head.precision = next(halves, head.precision)
        for mean in self._weights[0]:
            if mean.dtype in HALF_TYPES:
                mean.data = mean.data.float()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, also when a parent module is put in training mode."""
        return super().train(False)

    def get_extra_state(self) -> Tensor:
        """Return the count of updates, for the state dict."""
        return torch.tensor(self.updates)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the count of updates from a state dict."""
        self.updates = int(state)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the averaged module."""
        return self.module(*arguments, **keywords)

    def update(self) -> None:
        """Add the source's present weights to the mean, and copy its buffers as they are."""
        self.blend(self.advance())

    def advance(self) -> float:
        """Count an update, and return the share 1 - d that its weights are to have in the mean."""
        self.updates += 1
        return 1 - min(self.decay, (1 - 1 / self.updates) ** (self.gamma + 1))

    @torch.no_grad()
    def blend(self, share: float | Tensor) -> None:
        """Move the mean by `share` of the way to the source's weights, and copy its buffers."""
        means: list[Tensor] = [*self._weights[0]]
        weights: list[Tensor] = [*self._weights[1]]
        if means[0].device != weights[0].device:  # The source was moved after it was copied.
            self.module.to(weights[0].device)
        if any(mean.dtype in HALF_TYPES for mean in means):  # It was cast with a parent module.
            self._widen()
        if any(weight.dtype in HALF_TYPES for weight in weights):
            weights = [weight.to(mean.dtype) for mean, weight in zip(means, weights, strict=True)]
        if isinstance(share, Tensor):  # With a tensor, lerp would launch a kernel for each weight.
            gaps = torch._foreach_sub(weights, means)
            torch._foreach_mul_(gaps, share)
            torch._foreach_add_(means, gaps)
        else:
            torch._foreach_lerp_(means, weights, share)
        for kept, owner, name in self._buffers_of:
            getattr(kept, name).copy_(getattr(owner, name))
