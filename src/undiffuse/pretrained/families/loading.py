"""Assembling a family's diffusers pipeline from its checkpoint, within the device's memory."""

from typing import TYPE_CHECKING, Any

import torch

from undiffuse.errors import InputError, optional
from undiffuse.pretrained.families import placing
from undiffuse.pretrained.lora.loading import apply_loras

if TYPE_CHECKING:
    from undiffuse.pretrained.families.base import Family


def _dtype_of(family: "Family", part: str) -> torch.dtype:
    """Return a network's type. An autoencoder's activations can overflow float16."""
    wide = part == family.autoencoder_part and family.dtype == torch.float16
    return torch.float32 if wide else family.dtype


def offloading_for(family: "Family") -> str | None:
    """Return how the networks are to be offloaded, or refuse if there is no room for them."""
    loaded = [part for part in family.networks if part not in family.left_out]
    sizes = [family.checkpoint.count(part) * _dtype_of(family, part).itemsize for part in loaded]
    halve = 'use `precision="bfloat16"`, or ' * (family.dtype == torch.float32)
    advice = f"{halve}take a smaller model"
    if not family.left_out:
        advice += ". Python's load also takes a pipeline that diffusers has quantised"
    source = family.checkpoint.source
    return placing.offloading(source, sizes, family.device, advice, allowed=not family.left_out)


def load_pipeline(family: "Family") -> Any:
    """Load the networks and the LoRAs that `family` asks for, and place them on its device."""
    checkpoint, offloading = family.checkpoint, offloading_for(family)
    checkpoint.announce(family.networks)
    if checkpoint.expected and checkpoint.expected != family.digest:
        raise InputError(
            f"The checkpoint {checkpoint.source} has other weights than when this folder was "
            "written: restore them."
        )
    parts: dict[str, Any] = {}
    for encoder in family.encoders:
        tokenizer = family.tokenizer(encoder) if encoder in family.present_encoders else None
        parts |= {encoder: None, encoder.replace("text_encoder", "tokenizer"): tokenizer}
    for part in family.networks:
        if part in family.left_out:
            parts[part] = torch.nn.Module.to(checkpoint.skeleton(part), family.dtype)
        else:
            network = checkpoint.network(part, _dtype_of(family, part)).requires_grad_(False)
            parts[part] = network if offloading else network.to(family.device)
    build = getattr(optional("diffusers", "hub"), family.name)
    pipeline = build(scheduler=family.scheduler(), **parts, **family.arguments)
    apply_loras(pipeline, family.loras)
    if offloading:
        placing.offload(pipeline, offloading, family.device)
    if options := checkpoint.cache.get("compiling"):
        parts[family.denoiser_part].compile(**options)
    return pipeline
