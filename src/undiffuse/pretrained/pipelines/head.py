"""A published checkpoint's network as a denoiser."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from undiffuse.core import Condition, Discrete, Predicting, Spectrum
from undiffuse.core.condition import Conditioning
from undiffuse.parts import Config, build_schedule
from undiffuse.pretrained.families.base import Family
from undiffuse.runtime.devices import send


class Borrowed(nn.Module):
    """A family's network. Its weights are no part of this module, so no folder copies them.

        timestep = time T - 1 for DDPM's T steps, and time T for a flow

    Args:
        steps: T.
        first: The time step that is subtracted.
    """

    def __init__(self, family: Family, steps: int, first: int) -> None:
        super().__init__()
        self.family, self.steps, self.first = family, steps, first

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """The network's output for x, (B, C, h, w), at a schedule's `time`: () or (B,)."""
        family = self.family.on(x.device)
        timestep = send((time * self.steps - self.first).float(), x.device).expand(len(x))
        return family.predict(x.to(family.dtype), timestep, condition).to(x.dtype)

    def compile(self, *arguments: Any, **options: Any) -> None:
        self.family.compile(**options)


class PipelineHead(Predicting):
    """The network computes in the precision of its weights, which is its family's."""

    def __init__(self, config: Config, prior: Spectrum) -> None:
        schedule, family = build_schedule(config.schedule), config.codec.family
        network = Borrowed(family, config.network["steps"], int(isinstance(schedule, Discrete)))
        super().__init__(network, config.head, schedule, config.span, prior)
        self.family = family

    def run(self, x: Tensor, time: Tensor, condition: Conditioning, **aim: Tensor) -> Tensor:
        """A backward pass makes each call again, so that it holds the activations of only one."""
        if torch.is_grad_enabled() and x.requires_grad:
            return checkpoint(self.network, x, time, Condition.read(condition), use_reentrant=False)
        return self.network(x, time, Condition.read(condition))

    def count(self) -> int:
        return self.family.checkpoint.count(self.family.denoising)

    def digest(self) -> str:
        return self.family.digest
