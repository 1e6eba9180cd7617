"""Checking that a disk has room for an output, and reporting which disk is full."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

from undiffuse.errors import DiskFull, InputError

UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")
FULL = 2**16  # A disk with fewer free bytes counts as full.


def _in_units(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(UNITS) - 1)
    return f"{size / 1024**power:,.{1 if power else 0}f} {UNITS[power]}"


def _nearest(path: Path) -> Path:
    """Return the path, or the closest of its parents that exists."""
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def refuse_without_room(path: Path, size: int, draws: int | None = None) -> None:
    """Raise an InputError if the disk of `path`, which need not exist, lacks `size` bytes.

    Args:
        draws: The setting `draws`, which the message then suggests lowering.
    """
    if size > (free := shutil.disk_usage(_nearest(path)).free):
        remedy = f"lower `draws={draws}`" if draws else "ask for fewer items"
        raise InputError(
            f"{path} would take about {_in_units(size)}, but its disk has room for "
            f"{_in_units(free)}: {remedy}, or write to another disk."
        )


@contextmanager
def naming_full_disk(path: Path | None, remedy: str = "write to another disk") -> Iterator[None]:
    """Turn a full disk's errors, which name no path, into a `DiskFull` that does.

    Args:
        path: What is being written, besides temporary files.
        remedy: What the user can do besides making room.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # HDF5 and NumPy report a failed write without the system's code.
        full = path is not None and shutil.disk_usage(_nearest(path)).free < FULL
        if not full and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        temporary = Path(gettempdir())
        message = f"The disk of {path} is full: make room, or {remedy}."
        if path is None:
            message = f"The disk of {temporary} is full: make room, or set TMPDIR to another."
        elif not full and _nearest(path).stat().st_dev != temporary.stat().st_dev:
            message = (
                f"The disk of {path} is full, or that of {temporary}, which TMPDIR sets: make "
                f"room, or {remedy}."
            )
        raise DiskFull(message) from error
