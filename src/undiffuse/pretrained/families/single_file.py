"""A checkpoint in one .safetensors file, with the keys of the model's original code."""

import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from undiffuse.errors import InputError, optional
from undiffuse.pretrained.configs import INDEX, first_line, refuse_absent
from undiffuse.pretrained.families.checkpoint import NETWORKS, Checkpoint

# Keys by which such a file says that it differs from its base model, and what each means.
MARKS: dict[str, dict[str, Any]] = {
    "v_pred": {"prediction_type": "v_prediction"},
    "ztsnr": {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing"},
}
AUTOENCODER = ("first_stage_model.", "vae.")  # The prefixes of its keys.
DENOISERS = ("unet", "transformer")


def _shapes(path: str) -> dict[str, torch.Tensor]:
    """Return the file's tensors without their values, from its header."""
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {k: torch.empty(file.get_slice(k).get_shape(), device="meta") for k in names}
    except FileNotFoundError as error:
        raise InputError(f"The checkpoint {path} is gone: put it back there.") from error
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error


class SingleFile(Checkpoint):
    """One file of weights, which diffusers converts.

    Such a file has no configs. They come from a `model_index.json` beside it, or else from the Hub
    model that diffusers takes it to be made from. So do any text encoders that it lacks.
    """

    def __init__(self, source: str) -> None:
        self._loaders = optional("diffusers.loaders.single_file_utils", "hub")
        self._shapes, base = _shapes(source), os.path.dirname(source)
        if not os.path.isfile(os.path.join(base, INDEX)):
            if any("lora" in key for key in self._shapes):
                raise InputError(f"{source} is a LoRA: give it as `lora`, with its base model.")
            if not any("diffusion_model." in k or "_blocks." in k for k in self._shapes):
                raise InputError(f"{source} holds no denoising network that diffusers knows.")
            found = self._loaders.fetch_diffusers_config(self._shapes)
            base = found["pretrained_model_name_or_path"]
        try:
            super().__init__(base)
        except InputError as error:
            raise InputError(f"{source} needs the configs of its base model. {error}") from error
        self.source = source

    def stated(self, part: str, file: str) -> dict[str, Any]:
        config = super().stated(part, file)
        for mark in MARKS.keys() & self._shapes.keys() if part == "scheduler" else ():
            config |= MARKS[mark]
        return config

    def _holds(self, part: str) -> bool:
        """Return whether that network's weights are in the file."""
        if self.index[part][0] == "diffusers":
            return part in DENOISERS or any(key.startswith(AUTOENCODER) for key in self._shapes)
        if self.class_name(part).startswith("T5"):
            return bool(self._loaders.is_t5_in_single_file(self._shapes))
        network = self._class(part, *NETWORKS)
        return bool(self._loaders.is_clip_model_in_single_file(network, self._shapes))

    def locate(self, part: str) -> tuple[str, list[str]]:
        return (self.variant, []) if self._holds(part) else super().locate(part)

    def files(self, part: str) -> list[Path]:
        return [Path(self.source)] if self._holds(part) else super().files(part)

    def network(self, part: str, dtype: torch.dtype) -> Any:
        if not self._holds(part):
            return super().network(part, dtype)
        convert = optional("diffusers.loaders.single_file", "hub").load_single_file_sub_model
        weights = self._loaders.load_single_file_checkpoint(self.source)
        try:
            names = *self.index[part], part
            network = convert(*names, weights, None, False, str(self.folder), torch_dtype=dtype)
        except Exception as error:  # Each conversion fails in its own way.
            raise self.refusal(
                f"its {part} lacks weights, or does not fit its config ({first_line(error)})"
            ) from error
        absent = [name for name, weight in network.named_parameters() if weight.is_meta]
        refuse_absent(Path(self.source), absent)
        return network


def open_checkpoint(source: str) -> Checkpoint:
    """Open a checkpoint by its Hub id, or by the absolute path of its folder or its one file."""
    is_file = source.lower().endswith(".safetensors") and not os.path.isdir(source)
    return SingleFile(source) if is_file else Checkpoint(source)
