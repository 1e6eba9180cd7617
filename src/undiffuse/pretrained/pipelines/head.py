"""A published checkpoint's network as a denoiser."""

from contextvars import copy_context
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from undiffuse.core import Condition, Discrete, Predicting, Prior
from undiffuse.core.condition import Conditioning
from undiffuse.parts import Config, build_schedule
from undiffuse.pretrained.families.base import Family
from undiffuse.runtime.devices import send
from undiffuse.runtime.kernels import fast_kernels


class FamilyNetwork(nn.Module):
    """Calls a family's network, whose weights stay outside this module and our folders.

        timestep = time T - 1 for DDPM's T steps, and time T for a flow

    Args:
        steps: The number T of training timesteps.
        first: The number that is subtracted: 1 for DDPM, and 0 for a flow.
    """

    def __init__(self, family: Family, steps: int, first: int) -> None:
        super().__init__()
        self.family, self.steps, self.first = family, steps, first

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """Return the network's output for x, (B, C, h, w), at a schedule's `time`: () or (B,)."""
        family = self.family.on(x.device)
        timestep = send((time * self.steps - self.first).float(), x.device).expand(len(x))
        latents = x.to(family.dtype)
        with fast_kernels(latents):
            return family.predict(latents, timestep, condition).to(x.dtype)

    def compile(self, *arguments: Any, **options: Any) -> None:
        self.family.compile(**options)


class PipelineHead(Predicting):
    """A published network as a denoiser. It computes in the precision of its weights."""

    def __init__(self, config: Config, prior: Prior) -> None:
        schedule, family = build_schedule(config.schedule), config.codec.family
        network = FamilyNetwork(
            family, config.network["steps"], int(isinstance(schedule, Discrete))
        )
        super().__init__(network, config.head, schedule, config.span, prior)
        self.family = family

    def run(self, x: Tensor, time: Tensor, condition: Conditioning, **aim: Tensor) -> Tensor:
        """Call the network, with gradient checkpointing so that one call's activations are held."""
        if torch.is_grad_enabled() and x.requires_grad:
            call = partial(copy_context().run, self.network)  # The second pass needs the `Request`.
            return checkpoint(call, x, time, Condition.read(condition), use_reentrant=False)
        return self.network(x, time, Condition.read(condition))

    def count(self) -> int:
        return self.family.checkpoint.count(self.family.denoiser_part)

    def digest(self) -> str:
        return self.family.digest
