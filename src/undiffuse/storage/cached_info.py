"""A folder's copy of `Model.info`, which lets `undiffuse info` answer without importing PyTorch.

The copy is sealed with a hash of itself, the release, and all that loading checks: the config, and
the header and size of each file of tensors. If any of these changes, the copy is ignored, and
loading the model gives the answer or the error.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from undiffuse import __version__
from undiffuse.files.disk.output import INFO


def _checked_part(path: Path) -> bytes:
    """Return a safetensors file's size and header, or the whole of any other file."""
    if path.suffix != ".safetensors":
        return path.read_bytes()
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return f"{size} {length} ".encode() + file.read(min(length, size))


def _seal(folder: Path, files: list[str], facts: dict[str, Any]) -> str:
    seal = hashlib.sha256(json.dumps([__version__, files, facts]).encode())
    for name in files:
        seal.update(_checked_part(folder / Path(name).name))
    return seal.hexdigest()


def sealed(folder: Path, files: list[str], facts: dict[str, Any]) -> bytes:
    """Return the copy to store of the `facts` about the model that is in the folder's `files`."""
    return json.dumps(
        {"files": files, "facts": facts, "seal": _seal(folder, files, facts)}
    ).encode()


def read_info(folder: Path) -> dict[str, Any] | None:
    """Return the facts that a folder stores, or None if it has none that are known to be right."""
    try:
        stored = json.loads((folder / INFO).read_bytes())
        intact = stored["seal"] == _seal(folder, stored["files"], stored["facts"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return stored["facts"] if intact else None
