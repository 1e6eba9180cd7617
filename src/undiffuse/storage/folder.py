"""The model folder: `config.json` and `weights.safetensors`. Nothing in it is ever run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from undiffuse.core.heads import Head
from undiffuse.data.writers import refuse_existing, staged
from undiffuse.errors import InputError
from undiffuse.storage.config import Config, build_denoiser

FORMAT = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
Attachments = dict[str, dict[str, Tensor]]  # Further files of tensors, by name.


def check_destination(folder: Path, force: bool) -> None:
    """Refuse a place where a model cannot go, before any work is spent on it."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder: choose another name.")
    refuse_existing(folder, force)


def _plain(value: Any) -> Any:
    """A setting as JSON takes it: NumPy's numbers and arrays, a torch.device."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_folder(folder: Path, config: Config, denoiser: Head, attachments: Attachments) -> None:
    fields = {"format": FORMAT} | asdict(config) | {"attachments": list(attachments)}
    with staged(folder) as scratch:
        scratch.mkdir()
        for name, tensors in (attachments | {"weights": denoiser.state_dict()}).items():
            plain = {key: t.detach().cpu().contiguous().clone() for key, t in tensors.items()}
            (scratch / f"{name}.safetensors").write_bytes(save(plain))
        (scratch / CONFIG).write_text(json.dumps(fields, indent=2, default=_plain))


def _tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is damaged or missing: restore it from a copy.") from error


def read_folder(folder: Path, network: nn.Module | None) -> tuple[Config, Head, Attachments]:
    try:
        fields = json.loads((folder / CONFIG).read_bytes())
        if (version := fields.pop("format")) != FORMAT:
            raise InputError(
                f"{folder} has model format {version}, and this undiffuse reads {FORMAT}: upgrade."
            )
        names = [Path(name).name for name in fields.pop("attachments", [])]
        config = Config.from_json(fields)
        denoiser = build_denoiser(config, network)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / CONFIG} is missing or damaged ({error!r}).") from error
    weights = _tensors(folder / WEIGHTS)
    try:
        denoiser.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{folder / WEIGHTS} does not fit the network in {CONFIG}.") from error
    return config, denoiser, {name: _tensors(folder / f"{name}.safetensors") for name in names}
