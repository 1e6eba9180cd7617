"""Limits on what a file may unpack to, checked from its directory alone."""

import zipfile
from pathlib import Path

from undiffuse.errors import InputError

MOST_BYTES = 2**33  # That are unpacked into memory.


def refuse_unpacking(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB, and the limit is {MOST_BYTES >> 30} GiB: "
            "save arrays as .npy, which is not read into memory, and tables as .parquet."
        )


def refuse_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        refuse_unpacking(sum(member.file_size for member in archive.infolist()), path)
