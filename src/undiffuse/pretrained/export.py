"""Writing what diffusers loads: a pipeline's LoRA, or a U-Net on pixels as a whole pipeline."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from undiffuse.errors import InputError, optional
from undiffuse.parts import ModelParts
from undiffuse.pretrained import unet_lora
from undiffuse.pretrained.configs import HEADS, INDEX, read_json
from undiffuse.pretrained.lora.adapter import for_diffusers
from undiffuse.pretrained.lora.loading import USUAL

MARK = "_exported_by_undiffuse"  # A key of an exported pipeline's index, which diffusers ignores.


def _write_lora(model: ModelParts, path: Path) -> None:
    """Write the adapter for `load_lora_weights`. Its alpha is its rank, as diffusers assumes."""
    if not (part := model.config.network.get("part")):
        raise InputError("This is a published pipeline as it came: train a `lora` to export.")
    file = path if path.suffix == ".safetensors" else path / USUAL
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(save(for_diffusers(model.denoiser.learned(), part), {"format": "pt"}))


def _write_pipeline(model: ModelParts, folder: Path) -> None:
    """Write a `DDPMPipeline`, with any LoRA merged into its U-Net, as it cannot load one."""
    if folder.suffix == ".safetensors":
        raise InputError("A U-Net on pixels is exported as a whole pipeline: name a folder.")
    diffusers, config = optional("diffusers", "hub"), model.config
    scheduler = diffusers.DDPMScheduler(
        len(config.schedule),
        trained_betas=list(config.schedule),
        variance_type="fixed_large" if config.sampler.variance == "beta" else "fixed_small",
        clip_sample=config.sampler.clip,
        prediction_type=next(theirs for theirs, ours in HEADS.items() if ours == config.head),
    )
    unet: Any = copy.deepcopy(model.denoiser.network.unet)
    unet.to("cpu", memory_format=torch.contiguous_format)
    pipeline = diffusers.DDPMPipeline(unet, scheduler)
    pipeline.register_to_config(**{MARK: True})
    pipeline.save_pretrained(folder)


def holds_a_checkpoint(folder: Path) -> bool:
    """Return whether a folder holds a model that no export wrote, and which is not replaced."""
    index = read_json(folder / INDEX)
    return MARK not in index and bool(index or (folder / "config.json").exists())


WRITERS: dict[str, Callable[[ModelParts, Path], None]] = {
    "pipeline": _write_lora,
    "diffusers": _write_pipeline,
    unet_lora.BACKBONE.name: _write_pipeline,
}
"""The function that writes a model as a new folder for diffusers, by the name of its backbone."""
