"""One error for every file that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from undiffuse.errors import InputError
from undiffuse.files.disk.free_space import naming_full_disk


@contextmanager
def naming_damage(path: Path | str) -> Iterator[None]:
    """Turn any library's error inside the block into an InputError that names the file."""
    try:
        with naming_full_disk(None):  # Reading unpacks large files.
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
