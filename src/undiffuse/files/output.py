"""Outputs that are whole or absent, and that replace nothing unasked."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from undiffuse.errors import InputError

LOCK = ".lock"  # In a model folder.
PAUSES = (0.05, 0.2, 0.5, 1.0)  # Seconds between tries to replace a file. They are hand-set.
_outputs: ContextVar[tuple[Path, ...]] = ContextVar("outputs", default=())


@contextmanager
def writing_to(paths: Iterable[Path]) -> Iterator[None]:
    """Declare a job's outputs before it reads its inputs, for `is_output`."""
    token = _outputs.set(tuple(path.resolve() for path in paths))
    try:
        yield
    finally:
        _outputs.reset(token)


def is_output(path: Path) -> bool:
    """Whether the job may replace this file. Windows cannot do so while it is open or mapped."""
    return any(map(path.resolve().is_relative_to, _outputs.get()))


def move(source: Path, target: Path) -> None:
    """Replace `target`. On Windows, a reader or a virus scanner may hold it for a moment."""
    for pause in PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def refuse_existing(path: Path, force: bool) -> None:
    """Refuse a path that holds anything. An empty folder holds nothing to lose."""
    if force or not path.exists():
        return
    if not path.is_dir() or any(entry.name != LOCK for entry in path.iterdir()):
        raise InputError(f"{path} already exists: choose another name, or pass `force=True`.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only once it is complete.

    A folder's files are moved in one by one, so other files that `path` holds stay.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    nearby = path if path.is_dir() else path.parent
    with TemporaryDirectory(prefix=".partial-", dir=nearby) as temporary:
        scratch = Path(temporary) / (path.name or "folder")
        yield scratch
        if scratch.is_dir() and path.is_dir():
            for file in [entry for entry in scratch.rglob("*") if entry.is_file()]:
                target = path / file.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                move(file, target)
        else:
            move(scratch, path)


@contextmanager
def staged_whole(path: Path) -> Iterator[Path]:
    """As `staged`, for a directory that is one file in all but name: nothing of the old stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as temporary:
        scratch, old = Path(temporary, path.name), Path(temporary, "old")
        yield scratch
        if path.exists():
            move(path, old)
        try:
            move(scratch, path)
        except BaseException:
            if old.exists():
                move(old, path)
            raise


@contextmanager
def naming_damage(path: Path | str) -> Iterator[None]:
    """Each library has its own errors for a damaged file. Within this, they name the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
