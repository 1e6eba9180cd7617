"""Outputs that are whole or absent, and the one place that decides what they may replace."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from undiffuse.errors import InputError
from undiffuse.files.disk.free_space import naming_full_disk
from undiffuse.files.disk.inventory import VARIABLE, Inventory, inventory, is_zarr

LOCK = ".lock"  # In a model folder.
PAUSES = (0.05, 0.2, 0.5, 1.0)  # Seconds between tries to replace a file. They are hand-set.
MOST_NAMED = 8  # Parts of a file, in a message.
_outputs: ContextVar[tuple[Path, ...]] = ContextVar("outputs", default=())
_unread: ContextVar[dict[Path, set[str]]] = ContextVar("unread")  # Parts of the job's inputs.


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


def refuse_losing(path: Path, parts: Iterable[str]) -> None:
    """Refuse to replace `path` if it has `parts` that the result would lack, even with `force`."""
    if names := sorted(parts):
        rest = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
        raise InputError(
            f"{path} is not replaced, as it holds more than the result would: "
            f"{', '.join(names[:MOST_NAMED])}{rest}. Write to another name."
        )


def note_unread(path: Path, parts: Iterable[str]) -> None:
    """Keep an input from being replaced by the job, as the result would lack these `parts` of it.

    One of the job's own outputs is refused at once. A file in an output folder is refused only if
    a result turns out to have its name.
    """
    if path.resolve() in _outputs.get():
        refuse_losing(path, set(parts))
    elif is_output(path):
        _unread.get().setdefault(path.resolve(), set()).update(parts)


def refuse_noted(paths: Iterable[Path]) -> None:
    """Refuse to replace any of the files that `note_unread` was told of."""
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
    """Refuse to replace `path` if that would lose more than the one thing that its name stands for.

    Args:
        result: What is to take its place. Until that is known, only foreign parts are refused.
    """
    old = _parts(path)
    lost = old.foreign
    if result is not None and len(old.data) > 1:
        lost |= old.data - result.data - result.subordinate
    refuse_losing(path, lost)


def refuse_unread(path: Path, variables: Iterable[str]) -> None:
    """Refuse early an input that is to be replaced by a result of only some of its `variables`."""
    read = {*map(VARIABLE.format, variables)}
    if read and is_output(path) and read <= _parts(path).data:
        refuse_loss(path, Inventory(read))


def refuse_existing(path: Path, force: bool) -> None:
    """Refuse an output before any work is spent on it. An empty folder holds nothing to lose."""
    if force:
        refuse_loss(path)
    elif path.exists() and (not path.is_dir() or any(e.name != LOCK for e in path.iterdir())):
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
