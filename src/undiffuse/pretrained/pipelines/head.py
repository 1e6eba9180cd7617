"""A published checkpoint's network as a denoiser."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from undiffuse.core import Condition, Discrete, Predicting, Prior
from undiffuse.core.condition import Conditioning
from undiffuse.parts import Config, build_schedule
from undiffuse.pretrained.families import placing
from undiffuse.pretrained.families.base import Family
from undiffuse.pretrained.lora.adapter import Adapter
from undiffuse.runtime.devices import send
from undiffuse.runtime.kernels import fast_kernels

# Hand-set: the activations that training keeps for each weight and each latent position. That is
# 2.6 GB for Stable Diffusion 1.5 in bfloat16, on one image of 512 pixels.
KEPT = 1.5 / 64**2


def _is_too_large(family: Family, x: Tensor) -> bool:
    """Tell whether a backward pass over the batch x may not fit, unless it recomputes."""
    weights = family.checkpoint.count(family.denoiser_part) * family.dtype.itemsize
    return weights * (1 + KEPT * x[:, 0].numel()) > placing.room(x.device)


@contextmanager
def _frozen(network: nn.Module) -> Iterator[None]:
    """Keep gradients from the weights of a user's own pipeline, and leave them as they were."""
    thawed = [weight for weight in network.parameters() if weight.requires_grad]
    for weight in thawed:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in thawed:
            weight.requires_grad_(True)


class FamilyNetwork(nn.Module):
    """Calls a family's network, whose weights stay outside this module and our folders.

        timestep = time T - 1 for DDPM's T steps, and time T for a flow

    Args:
        steps: The number T of training timesteps.
        first: The number that is subtracted: 1 for DDPM, and 0 for a flow.
        adapter: The LoRA that we have trained for the network, if any.
    """

    def __init__(self, family: Family, steps: int, first: int, adapter: Adapter | None) -> None:
        super().__init__()
        self.family, self.steps, self.first, self.adapter = family, steps, first, adapter

    def _prepared(self, family: Family, x: Tensor) -> AbstractContextManager[object]:
        """Return the context in which to call the network, with the adapter attached if any."""
        network = family.network
        if self.adapter is None:
            return _frozen(network) if torch.is_grad_enabled() else nullcontext()
        self.adapter.attach(network)
        if torch.is_grad_enabled() and _is_too_large(family, x):
            network.enable_gradient_checkpointing()
        if family.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(family.device.type, family.dtype, cache_enabled=False)

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """Return the network's output for x, (B, C, h, w), at a schedule's `time`: () or (B,)."""
        family = self.family.on(x.device)
        timestep = send((time * self.steps - self.first).float(), x.device).expand(len(x))
        latents = x.to(family.dtype)
        if family.encoders and not condition.text:
            condition = family.embedding("").map(lambda each: each.expand(len(x), *each.shape[1:]))
        context = self._prepared(family, x)
        # Activations that a backward pass recomputes must come from the same kernels both times.
        recomputes = torch.is_grad_enabled() and family.network.is_gradient_checkpointing
        with context, nullcontext() if recomputes else fast_kernels(latents):
            return family.predict(latents, timestep, condition).to(x.dtype)

    def compile(self, *arguments: Any, **options: Any) -> None:
        self.family.compile(**options)


class PipelineHead(Predicting):
    """A published network as a denoiser. It computes in the precision of its weights."""

    def __init__(self, config: Config, prior: Prior, adapter: Adapter | None) -> None:
        schedule, family = build_schedule(config.schedule), config.codec.family
        network = FamilyNetwork(
            family, config.network["steps"], int(isinstance(schedule, Discrete)), adapter
        )
        super().__init__(network, config.head, schedule, config.span, prior)
        self.family = family

    @property
    def adapter(self) -> Adapter | None:
        """The LoRA that we have trained for the network, if any."""
        assert isinstance(self.network, FamilyNetwork)
        return self.network.adapter

    def run(self, x: Tensor, time: Tensor, condition: Conditioning, **aim: Tensor) -> Tensor:
        """Call the network, with gradient checkpointing so that one call's activations are held."""
        if torch.is_grad_enabled() and x.requires_grad:
            call = partial(copy_context().run, self.network)  # The second pass needs the `Request`.
            return checkpoint(call, x, time, Condition.read(condition), use_reentrant=False)
        return self.network(x, time, Condition.read(condition))

    def count(self) -> int:
        """Return the number of the adapter's weights, or without one of the network's."""
        return super().count() or self.family.checkpoint.count(self.family.denoiser_part)

    def digest(self) -> str:
        return super().digest() if self.adapter else self.family.digest
