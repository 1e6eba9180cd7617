"""Atomic outputs, and the one place that decides what an output may replace.

Every output is staged under a temporary name. Its parts are then compared with those of the file
that it would replace, so that no format needs a rule of its own.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from undiffuse.errors import InputError
from undiffuse.files.disk.free_space import naming_full_disk
from undiffuse.files.disk.inventory import VARIABLE, Inventory, inventory, is_zarr

LOCK, INFO = ".lock", ".info.json"  # The hidden files in a model folder, which `rm *` leaves.
PAUSES = (0.05, 0.2, 0.5, 1.0)  # Seconds between tries to replace a file. They are hand-set.
MOST_NAMED = 8  # The most parts of a file that a message names.
_outputs: ContextVar[tuple[Path, ...]] = ContextVar("outputs", default=())
# The parts of the job's inputs that reading left out, by path.
_unread: ContextVar[dict[Path, set[str]]] = ContextVar("unread")


@contextmanager
def writing_to(paths: Iterable[Path]) -> Iterator[None]:
    """Declare a job's outputs before it reads its inputs, for `is_output` and for a full disk."""
    token = _outputs.set(tuple(path.resolve() for path in paths))
    unread = _unread.set({})
    try:
        with naming_full_disk(next(iter(_outputs.get()), None)):
            yield
    finally:
        _outputs.reset(token)
        _unread.reset(unread)


def is_output(path: Path) -> bool:
    """Return whether the job may replace this file, which Windows forbids while it is open."""
    return any(map(path.resolve().is_relative_to, _outputs.get()))


def move(source: Path, target: Path) -> None:
    """Move `source` over `target`, with retries, as on Windows another program may hold it."""
    for pause in PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def refuse_losing(path: Path, parts: Iterable[str]) -> None:
    """Raise an InputError, even under `force`, if replacing `path` would lose any `parts`."""
    if names := sorted(parts):
        rest = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
        raise InputError(
            f"{path} is not replaced, as it holds more than the result would: "
            f"{', '.join(names[:MOST_NAMED])}{rest}. Write to another name."
        )


def note_unread(path: Path, parts: Iterable[str]) -> None:
    """Protect an input from being replaced, as reading left out these `parts` of it.

    If the input is one of the job's outputs, an InputError is raised at once. A file in an output
    folder is refused only if a result turns out to have its name.
    """
    if path.resolve() in _outputs.get():
        refuse_losing(path, set(parts))
    elif is_output(path):
        _unread.get().setdefault(path.resolve(), set()).update(parts)


def refuse_noted(paths: Iterable[Path]) -> None:
    """Raise an InputError if any of `paths` is protected by `note_unread`."""
    if unread := _unread.get({}):
        for path in paths:
            refuse_losing(path, unread.get(path.resolve(), ()))


def _parts(path: Path) -> Inventory:
    try:
        return inventory(path)
    except InputError:
        raise
    except Exception as error:  # Each library has its own errors.
        raise InputError(
            f"{path} is not replaced, as what it holds cannot be listed ({error}): close what has "
            "it open, delete it, or write to another name."
        ) from error


def refuse_loss(path: Path, result: Inventory | None = None) -> None:
    """Raise an InputError if `path` holds sheets, variables or files that the result lacks.

    Args:
        result: The parts of the new file. Without it, only parts that no result has count.
    """
    old = _parts(path)
    lost = old.foreign
    if result is not None and len(old.data) > 1:
        lost |= old.data - result.data - result.subordinate
    refuse_losing(path, lost)


def refuse_unread(path: Path, variables: Iterable[str]) -> None:
    """Raise an InputError early if an input would be replaced by only these `variables`."""
    read = {*map(VARIABLE.format, variables)}
    if read and is_output(path) and read <= _parts(path).data:
        refuse_loss(path, Inventory(read))


def refuse_existing(path: Path, force: bool) -> None:
    """Raise an InputError if an output exists, unless it is an empty folder or `force` is set."""
    if force:
        refuse_loss(path)
    elif path.exists() and (not path.is_dir() or {e.name for e in path.iterdir()} - {LOCK, INFO}):
        raise InputError(f"{path} already exists: choose another name, or pass `force=True`.")


def _replacements(scratch: Path, path: Path) -> Iterator[tuple[Path, Path]]:
    """Pair each new file or store with its place. Folders are merged, and stores are not."""
    if scratch.is_dir() and path.is_dir() and not is_zarr(scratch):
        for entry in scratch.iterdir():
            yield from _replacements(entry, path / entry.name)
    else:
        yield scratch, path


def _swap(source: Path, target: Path, aside: Path) -> None:
    """Replace a directory, which no system does in one step. The old one goes to `aside`."""
    move(target, aside)
    try:
        move(source, target)
    except BaseException:
        move(aside, target)
        raise


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` once complete, if that loses nothing.

    A folder's files are moved in one by one, so other files that `path` holds stay.
    """
    is_store = is_zarr(path) or path.suffix.lower() == ".zarr"
    nearby = path if path.is_dir() and not is_store else path.parent
    with naming_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = TemporaryDirectory(prefix=".partial-", dir=nearby)
    with temporary, naming_full_disk(path):  # In this order, the disk is seen while it is full.
        scratch = Path(temporary.name, path.name or "folder")
        yield scratch
        pairs = list(_replacements(scratch, path))
        refuse_noted(old for _, old in pairs)
        for new, old in (pair for pair in pairs if pair[1].exists()):
            if old.is_dir() and not (is_zarr(old) and is_zarr(new)):
                refuse_losing(old, (entry.name for entry in old.iterdir()))
            refuse_loss(old, _parts(new))
        for number, (new, old) in enumerate(pairs):
            if old.is_dir() or (new.is_dir() and old.exists()):
                _swap(new, old, Path(temporary.name, f".old-{number}"))
            else:
                move(new, old)
