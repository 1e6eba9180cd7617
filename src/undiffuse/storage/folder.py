"""The model folder: `config.json` and `weights.safetensors`. Nothing in it is ever run."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from undiffuse.core.heads import Head
from undiffuse.data.writers import refuse_existing, staged
from undiffuse.errors import InputError
from undiffuse.storage.config import Config, build_denoiser

FORMAT = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"


def check_destination(folder: Path, force: bool) -> None:
    """Refuse a place where a model cannot go, before any work is spent on it."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder: choose another name.")
    refuse_existing(folder, force)


def write_folder(folder: Path, config: Config, denoiser: Head) -> None:
    weights = {name: t.cpu().contiguous().clone() for name, t in denoiser.state_dict().items()}
    with staged(folder) as scratch:
        scratch.mkdir()
        (scratch / WEIGHTS).write_bytes(save(weights))
        (scratch / CONFIG).write_text(json.dumps({"format": FORMAT} | asdict(config), indent=2))


def read_folder(folder: Path, network: nn.Module | None) -> tuple[Config, Head]:
    try:
        fields = json.loads((folder / CONFIG).read_bytes())
        if (version := fields.pop("format")) != FORMAT:
            raise InputError(
                f"{folder} has model format {version}, and this undiffuse reads {FORMAT}: upgrade."
            )
        config = Config.from_json(fields)
        denoiser = build_denoiser(config, network)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{folder / CONFIG} is missing or damaged ({error!r}).") from error
    try:
        denoiser.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or does not fit the network in {CONFIG}."
        ) from error
    return config, denoiser
