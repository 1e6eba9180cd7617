"""The model folder: `config.json` and `weights.safetensors`. Nothing in it is ever run.

The weights name their config by its digest. A new config waits as `config.next.json` while they are
replaced, so that at every moment the folder holds weights and the config that they name.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from undiffuse.errors import InputError
from undiffuse.files.disk.output import INFO, move, refuse_existing, refuse_losing
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.info import info
from undiffuse.storage import atomic, cached_info, format1, format2, format3
from undiffuse.storage.assembly import build_denoiser, size_limits
from undiffuse.storage.card import write_card

FORMAT = 3
CONFIG, NEXT, WEIGHTS = "config.json", "config.next.json", "weights.safetensors"
STATE = "state.safetensors"  # An unfinished run's checkpoint.
METRICS = "metrics.jsonl"  # A run's log.
DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
)


def _is_our_config(fields: dict[str, Any]) -> bool:
    return fields.keys() >= {"format", "codec", "network"}


def _wrote_tensors(path: Path) -> bool:
    """Return whether undiffuse wrote this safetensors file."""
    try:
        with safe_open(path, "pt") as file:
            return "about" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def _foreign_files(folder: Path) -> Iterator[str]:
    """Name the files that a model would overwrite, and that another program wrote."""
    fields = _fields_or_nothing(folder)
    if _is_our_config(fields):
        return
    tensors = [name for name in (WEIGHTS, STATE) if (folder / name).exists()]
    foreign = [name for name in tensors if not _wrote_tensors(folder / name)]
    yield from foreign
    damaged = not fields and len(foreign) < len(tensors)  # Our tensors vouch for it.
    if (folder / CONFIG).exists() and not damaged:
        yield CONFIG
    if (folder / METRICS).is_file():
        with (folder / METRICS).open("rb") as file:
            if (line := file.readline()) and b'"iteration": ' not in line:
                yield METRICS


def check_destination(folder: Path, force: bool) -> None:
    """Raise an InputError if a model cannot be saved to `folder`, before any work is spent."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder: choose another name.")
    refuse_losing(folder, (f"another program's {name}" for name in _foreign_files(folder)))
    refuse_existing(folder, force)


def _check_format(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {version}, and this undiffuse reads 1 to {FORMAT}: upgrade."
        )


def _digest(fields: Any) -> str:
    return hashlib.sha256(atomic.to_json(fields).encode()).hexdigest()


def _config_of(folder: Path, digest: str | None) -> Path:
    """Return the path of the config that has this digest, which may still be the waiting one."""
    waiting = folder / NEXT
    named = waiting.exists() and _digest(json.loads(waiting.read_bytes())) == digest
    return waiting if named else folder / CONFIG


def write_folder(folder: Path, model: ModelParts) -> None:
    """Write a model's config, weights, attachments and card. The caller holds the lock."""
    fields = format3.to_fields(model.config, list(model.attachments))
    if (folder / NEXT).exists() and (folder / WEIGHTS).exists():
        move(_config_of(folder, atomic.read_tensors(folder / WEIGHTS)[1]), folder / CONFIG)
    for name, tensors in model.attachments.items():
        atomic.write_tensors(folder / f"{name}.safetensors", tensors)
    atomic.replace(folder / NEXT, atomic.to_json(fields, indent=2).encode())
    atomic.write_tensors(folder / WEIGHTS, model.denoiser.state_dict(), _digest(fields))
    move(folder / NEXT, folder / CONFIG)
    write_card(folder, model)
    files = [CONFIG, WEIGHTS, *(f"{name}.safetensors" for name in model.attachments)]
    cached = cached_info.sealed(folder, files, json.loads(atomic.to_json(info(model))))
    atomic.replace(folder / INFO, cached)


def save_folder(folder: Path, model: ModelParts, force: bool) -> None:
    """Save a model from outside a training run, and delete any unfinished run's checkpoint."""
    check_destination(folder, force)
    held = atomic.lock(folder)
    try:
        write_folder(folder, model)
        (folder / STATE).unlink(missing_ok=True)
    finally:
        held.release()


def _fields_or_nothing(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / CONFIG).read_bytes()))
    except DAMAGE:
        return {}


def is_ours(folder: Path) -> bool:
    """Return whether the folder holds, or once held, an undiffuse model."""
    return (folder / WEIGHTS).exists() or "format" in _fields_or_nothing(folder)


def read_report(folder: Path) -> dict[str, Any]:
    """Return the training report in a folder's config, or an empty dict if there is none."""
    report = _fields_or_nothing(folder).get("training")
    return format1.migrate_report(report) if isinstance(report, dict) else {}


def _to_config(fields: dict[str, Any], folder: Path) -> tuple[Config, list[str]]:
    _check_format(fields["format"], folder)
    for migrate in (format1.migrate, format2.migrate)[fields["format"] - 1 :]:
        fields = migrate(fields)
    return format3.to_config(fields)


@contextmanager
def _naming_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{folder / CONFIG} is missing or damaged ({error}).") from error


def read_config(folder: Path) -> Config:
    """Read the config of a model folder of any format, without its weights."""
    with _naming_damage(folder):
        return _to_config(json.loads((folder / CONFIG).read_bytes()), folder)[0]


def read_folder(folder: Path, network: nn.Module | None) -> ModelParts:
    """Load a model folder of any format. A model with a custom network needs that `network`."""
    weights, digest = atomic.read_tensors(folder / WEIGHTS)
    with _naming_damage(folder):
        fields = json.loads(_config_of(folder, digest).read_bytes())
        config, names = _to_config(fields, folder)
        with size_limits(config, sum(map(Tensor.numel, weights.values())), folder / CONFIG):
            denoiser = build_denoiser(config, network)
    try:
        denoiser.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{folder / WEIGHTS} does not fit the network in {CONFIG}.") from error
    if digest not in (None, _digest(fields)):
        raise InputError(f"{folder / CONFIG} was edited, or is another model's: restore it.")
    attachments = {}
    for name in (Path(name).name for name in names):
        tensors = atomic.read_tensors(folder / f"{name}.safetensors")[0]
        attachments[name] = (
            format1.migrate_attachment(tensors) if fields["format"] == 1 else tensors
        )
    return ModelParts(config, denoiser, attachments)


def write_checkpoint(folder: Path, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    """Write an unfinished run's checkpoint, atomically."""
    atomic.write_tensors(folder / STATE, tensors, {"format": FORMAT} | about)


def read_checkpoint(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read an unfinished run's checkpoint of any format: its tensors and its other state."""
    tensors, about = atomic.read_tensors(folder / STATE)
    _check_format((about or {}).get("format"), folder / STATE)
    if about["format"] < 3:
        about = format2.migrate_checkpoint(format1.migrate_report(about))
    return tensors, about
