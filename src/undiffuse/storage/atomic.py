"""Atomic writes, which survive a crash at any moment, and the lock on a model folder."""

import json
import os
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.disk.output import LOCK, move


def lock(folder: Path) -> BaseFileLock:
    """Lock a folder against other writers. The system frees the lock when the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    held = FileLock(folder / LOCK, thread_local=False)
    try:
        held.acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is writing {folder}: wait, or choose another.") from error
    return held


def replace(path: Path, content: bytes) -> None:
    """Write a file atomically: to a temporary name, flushed to disk, and then renamed."""
    scratch = path.with_name(f".partial-{path.name}")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        move(scratch, path)
    except OSError as error:
        scratch.unlink(missing_ok=True)
        denied = isinstance(error, PermissionError)
        remedy = "close what has it open, or allow writing" if denied else "make room"
        raise InputError(
            f"Cannot write {path} ({error.strerror}). What was saved before is intact: {remedy}, "
            "and a run can go on with `resume=True`."
        ) from error


def _plain(value: Any) -> Any:
    """Convert a value that JSON lacks: a NumPy number or array, a torch.device or a path."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def to_json(value: Any, indent: int | None = None) -> str:
    """Serialise a value as JSON, with NumPy values as numbers and other objects as text."""
    return json.dumps(value, indent=indent, default=_plain)


def write_tensors(path: Path, tensors: dict[str, Tensor], about: Any = None) -> None:
    """Write a safetensors file atomically, with `about` as JSON in its metadata."""
    plain = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    replace(path, save(plain, {"about": to_json(about)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Read the tensors and the `about` of a safetensors file.

    The tensors are copies. Views would keep the file mapped, and Windows could not replace it.
    """
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {}).get("about", "null"))
            return {key: file.get_tensor(key).clone() for key in file.keys()}, about  # noqa: SIM118
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged or missing: restore it from a copy.") from error
