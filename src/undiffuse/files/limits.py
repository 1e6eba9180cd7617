"""Limits on sizes, and the guard against files that unpack to far more than they take."""

import zipfile
from pathlib import Path

from undiffuse.errors import InputError

MOST_VALUES = 2**22  # The most values in one item, or one crop.
MOST_HELD = 2**33  # The most values in all the samples that one call returns.
# Any file may unpack to FREE_BYTES. Beyond that, the limit is MOST_RATIO times its own size.
FREE_BYTES, MOST_RATIO = 2**30, 100


def refuse_unpacking(size: int, path: Path) -> None:
    """Raise an InputError if a file unpacks to implausibly many bytes, as a zip bomb does."""
    if size > max(FREE_BYTES, MOST_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB. Past 1 GiB, the limit is {MOST_RATIO} "
            "times a file's own size: if it is sound, save it uncompressed."
        )


def refuse_archive(path: Path) -> None:
    """Raise an InputError if a zip archive's directory lists implausibly large contents."""
    with zipfile.ZipFile(path) as archive:
        refuse_unpacking(sum(member.file_size for member in archive.infolist()), path)
