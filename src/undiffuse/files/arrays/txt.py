"""Text files with a label on each line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from undiffuse.files.arrays.base import Arrays, Format


def read(path: Path) -> Iterator[Arrays]:
    """Yield the file's lines as one array of strings."""
    lines = path.read_text("utf-8-sig").strip().split("\n")
    yield {"": np.array([line.strip() for line in lines])}


FORMAT = Format((".txt",), read)
