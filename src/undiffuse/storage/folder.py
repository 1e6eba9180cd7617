"""The model folder: `config.json` and `weights.safetensors`. Nothing in it is ever run.

The weights name their config by its digest. A new config waits as `config.next.json` while they are
replaced, so that at every moment the folder holds weights and the config that they name.
"""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from undiffuse.core.heads import Head
from undiffuse.data.writers import refuse_existing
from undiffuse.errors import InputError
from undiffuse.storage import files
from undiffuse.storage.card import write_card
from undiffuse.storage.config import Config, build_denoiser
from undiffuse.storage.limits import limited

FORMAT = 1
CONFIG, NEXT, WEIGHTS = "config.json", "config.next.json", "weights.safetensors"
STATE = "state.safetensors"  # An unfinished run's checkpoint.
Attachments = dict[str, dict[str, Tensor]]  # Further files of tensors, by name.


def check_destination(folder: Path, force: bool) -> None:
    """Refuse a place where a model cannot go, before any work is spent on it."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder: choose another name.")
    refuse_existing(folder, force)


def check_format(version: Any, path: Path) -> None:
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version}, and this undiffuse reads {FORMAT}: upgrade."
        )


def _digest(fields: Any) -> str:
    return hashlib.sha256(files.to_json(fields).encode()).hexdigest()


def write_folder(folder: Path, config: Config, denoiser: Head, attachments: Attachments) -> None:
    fields = {"format": FORMAT} | asdict(config) | {"attachments": list(attachments)}
    if (folder / NEXT).exists() and (folder / WEIGHTS).exists():
        _config_of(folder, files.read_tensors(folder / WEIGHTS)[1]).replace(folder / CONFIG)
    for name, tensors in attachments.items():
        files.write_tensors(folder / f"{name}.safetensors", tensors)
    files.replace(folder / NEXT, files.to_json(fields, indent=2).encode())
    files.write_tensors(folder / WEIGHTS, denoiser.state_dict(), _digest(fields))
    (folder / NEXT).replace(folder / CONFIG)
    write_card(folder, config, sum(weight.numel() for weight in denoiser.parameters()))


def save_folder(folder: Path, config: Config, denoiser: Head, attachments: Attachments) -> None:
    """From outside a run. It takes the place of any unfinished one."""
    held = files.lock(folder)
    try:
        write_folder(folder, config, denoiser, attachments)
        (folder / STATE).unlink(missing_ok=True)
    finally:
        held.release()


def read_report(folder: Path) -> dict[str, Any]:
    """How the folder's model was trained, or nothing if there is none to be read."""
    try:
        return dict(json.loads((folder / CONFIG).read_bytes())["training"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _config_of(folder: Path, digest: str | None) -> Path:
    waiting = folder / NEXT
    named = waiting.exists() and _digest(json.loads(waiting.read_bytes())) == digest
    return waiting if named else folder / CONFIG


def read_folder(folder: Path, network: nn.Module | None) -> tuple[Config, Head, Attachments]:
    weights, digest = files.read_tensors(folder / WEIGHTS)
    try:
        fields = json.loads(_config_of(folder, digest).read_bytes())
        check_format(fields["format"], folder)
        edited = digest not in (None, _digest(fields))
        del fields["format"]
        names = [Path(name).name for name in fields.pop("attachments", [])]
        config = Config.from_json(fields)
        with limited(config, sum(map(Tensor.numel, weights.values())), folder / CONFIG):
            denoiser = build_denoiser(config, network)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise InputError(f"{folder / CONFIG} is missing or damaged ({error!r}).") from error
    try:
        denoiser.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{folder / WEIGHTS} does not fit the network in {CONFIG}.") from error
    if edited:
        raise InputError(f"{folder / CONFIG} was edited, or is another model's: restore it.")
    others = {name: files.read_tensors(folder / f"{name}.safetensors")[0] for name in names}
    return config, denoiser, others
