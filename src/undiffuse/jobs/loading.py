"""Opening a model from a folder, a file, a Hub id or a loaded diffusers pipeline."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.pretrained import diffusers_unet, hub
from undiffuse.pretrained.families.checkpoint import Checkpoint
from undiffuse.pretrained.families.live import Live
from undiffuse.pretrained.families.single_file import SingleFile
from undiffuse.pretrained.pipelines import reading as pipelines
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.runtime.devices import pick_device
from undiffuse.settings import ModelSource
from undiffuse.settings.shared import Guiding
from undiffuse.storage.folder import is_ours, read_folder

Guided = TypeVar("Guided", bound=Guiding)


def _read(folder: Path, hub_id: str | None, name: str, network: nn.Module | None) -> ModelParts:
    """Read the model in `folder`. For a Hub id that holds only configs, and weights are fetched."""
    if is_ours(folder):
        return read_folder(hub.fetch(name, "*.safetensors") if hub_id else folder, network)
    if pipelines.is_pipeline(folder):
        return pipelines.read(Checkpoint(hub_id or os.path.abspath(folder), folder))
    return diffusers_unet.open_source(hub_id or os.path.abspath(folder))


def _read_loaded(pipeline: Any) -> ModelParts:
    """Wrap a diffusers pipeline that the user has loaded, on the device that it computes on."""
    family = pipelines.family_of(pipeline)
    model = (
        pipelines.read(Live(pipeline, family)) if family else diffusers_unet.read_loaded(pipeline)
    )
    model.denoiser.to(pipeline._execution_device)
    return model


def open_model(
    source: ModelSource, device: str | torch.device, network: nn.Module | None = None
) -> ModelParts:
    """Open the model that `source` names. A model that is open already stays on its device."""
    if isinstance(source, ModelParts):
        return source
    if hasattr(source, "components") and hasattr(source, "_execution_device"):
        return _read_loaded(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "A model, its folder, a Hub id or a diffusers pipeline is needed, not a "
            f"{type(source).__name__}."
        )
    name, folder, place = os.fspath(source), Path(source), pick_device(device)
    hub_id = None if folder.is_dir() else name
    if folder.is_file() and folder.suffix.lower() == ".safetensors":
        model = pipelines.read(SingleFile(os.path.abspath(name)))
    elif hub_id and (folder.exists() or name.count("/") != 1 or folder.parent.is_dir()):
        raise InputError(f"There is no model folder {name}.")
    else:
        model = _read(hub.configs(name) if hub_id else folder, hub_id, name, network)
    model.denoiser.to(place)
    return model


def preload(model: ModelParts) -> None:
    """Load a published pipeline's weights now, which is otherwise done at their first use."""
    if isinstance(model.codec, PipelineCodec):
        model.codec.family.on(model.device).pipeline  # noqa: B018


def with_guide(settings: Guided, device: torch.device) -> Guided:
    """Return the settings with their `guide` opened as a model."""
    if settings.guide is None:
        return settings
    return replace(settings, guide=open_model(settings.guide, device))
