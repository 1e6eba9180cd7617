"""Arrays that are slow to make, kept on disk between runs.

An entry is two files under one name: the arrays' bytes, and then their description. The cache only
saves time, so an entry that cannot be read or fails its checksum is made anew, and one that cannot
be written is dropped.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from undiffuse.files.disk.output import staged
from undiffuse.files.disk.spool import spool, unpack

MOST_BYTES = 2**33  # The cache's total size. The least recently used entries are evicted.
Arrays = np.ndarray | list[np.ndarray]
Notes = dict[str, Any]


def location() -> Path:
    """Return the cache's folder: `UNDIFFUSE_CACHE`, or `undiffuse` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "undiffuse")
    return Path(os.environ.get("UNDIFFUSE_CACHE") or usual)


def _checksum(about: dict[str, Any], arrays: Iterable[np.ndarray]) -> int:
    """Return a CRC of an entry's description and bytes, as a crash can leave zeros in a file."""
    total = zlib.crc32(json.dumps(about).encode())
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def _load(entry: Path) -> tuple[Arrays, Notes]:
    checksum, about = json.loads(entry.with_suffix(".json").read_bytes())
    content = np.memmap(entry, mode="r")
    if checksum != _checksum(about, [content]):
        raise ValueError(f"{entry} is damaged.")
    arrays = unpack(content, [(tuple(shape), np.dtype(dtype)) for shape, dtype in about["kinds"]])
    entry.touch()
    return arrays, about["notes"]


def _store(entry: Path, arrays: Arrays, notes: Notes) -> None:
    """Write an entry, after evicting the least recently used ones to make room."""
    room = MOST_BYTES - sum(array.nbytes for array in arrays)
    if room < 0:
        return
    for other in sorted(entry.parent.glob("*.arrays"), key=os.path.getmtime, reverse=True):
        if (room := room - other.stat().st_size) < 0:
            other.unlink()
            other.with_suffix(".json").unlink(missing_ok=True)
    with staged(entry) as scratch, scratch.open("wb") as file:
        file.writelines(array.tobytes() for array in arrays)
    about = {"kinds": [(array.shape, array.dtype.str) for array in arrays], "notes": notes}
    with staged(entry.with_suffix(".json")) as scratch:
        scratch.write_text(json.dumps([_checksum(about, arrays), about]))


def _entry(key: Any) -> Path:
    return location() / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.arrays"


def recall(key: Any) -> bytes | None:
    """Return the bytes that `keep` stored under `key`, or None if they are gone."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return _load(_entry(key))[0][0].tobytes()
    return None


def keep(key: Any, content: bytes) -> None:
    """Store bytes in the cache under `key`, for `recall`."""
    with suppress(OSError):
        _store(_entry(key), [np.frombuffer(content, np.uint8)], {})


def cached(
    key: Any,
    make: Callable[[Notes], Iterator[np.ndarray]],
    valid: Callable[[Notes], bool] = lambda notes: True,
) -> tuple[Arrays, Notes]:
    """Return the arrays that `make` yields, memory-mapped, and the notes that it recorded.

    Args:
        key: JSON values that cover everything that the arrays depend on.
        make: Yields the arrays, and may write into the notes. A cache hit does not call it.
        valid: Tells from a cached result's notes whether it still holds.
    """
    entry = _entry(key)
    with suppress(OSError, ValueError, TypeError, KeyError):
        if valid((found := _load(entry))[1]):
            return found
    notes: Notes = {}
    arrays = spool(make(notes))
    with suppress(OSError):
        _store(entry, arrays, notes)
    return arrays, notes
