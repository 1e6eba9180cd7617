"""Deciding where a pipeline's networks are held, from their sizes and before any is downloaded."""

from collections.abc import Collection
from typing import Any

import torch

from undiffuse.errors import OutOfMemory
from undiffuse.parts.batches.memory import capacity
from undiffuse.runtime.cards import card_memory

RESERVED = 3 * 2**30  # Hand-set: the bytes of a card that activations need.
# diffusers' two ways: each network goes to the card while it works, or else each layer does.
BY_NETWORK, BY_LAYER = "enable_model_cpu_offload", "enable_sequential_cpu_offload"


def room(device: torch.device) -> float:
    """Return the bytes of weights that `device` can hold. Only a CUDA card has its own memory."""
    return card_memory(device) - RESERVED if device.type == "cuda" else capacity()


def offloading(
    name: str, sizes: Collection[int], device: torch.device, advice: str, allowed: bool = True
) -> str | None:
    """Return the pipeline's method that offloads networks of these `sizes`, or None if they fit.

    Raises:
        OutOfMemory: If the machine cannot hold them either, or offloading is not `allowed`.
    """
    total, held = sum(sizes), room(device)
    if total <= held:
        return None
    if allowed and total <= capacity():
        return BY_NETWORK if max(sizes) <= held else BY_LAYER
    place, most = ("this machine", capacity()) if allowed else (f"the device {device}", held)
    raise OutOfMemory(
        f"The weights of {name} take {total / 1e9:.1f} GB, and {place} has room for "
        f"{max(0, most) / 1e9:.1f} GB: {advice}."
    )


def offload(pipeline: Any, method: str, device: torch.device) -> None:
    """Offload a pipeline by `method`, and have it decode large images in tiles."""
    getattr(pipeline, method)(device=device)
    for part in pipeline.components.values():
        if hasattr(part, "enable_tiling"):
            part.enable_tiling()
