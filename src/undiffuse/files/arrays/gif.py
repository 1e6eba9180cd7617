"""A film of samples as they form."""

from pathlib import Path

import numpy as np
from PIL import Image

from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.previews import picture
from undiffuse.files.arrays.transparency import over_white
from undiffuse.files.disk.output import staged

FRAME_MILLISECONDS, LAST_MILLISECONDS = 120, 2000


def write_film(path: Path, frames: np.ndarray, contents: Contents) -> None:
    """A GIF of frames, (F, N, ...), that rests on the last. `contents` describes the items."""
    pictures = (picture(frame, contents) for frame in frames)
    if contents.alpha:  # A GIF has no partial transparency.
        pictures = (Image.fromarray(over_white(np.asarray(each))) for each in pictures)
    first, *rest = pictures
    durations = [FRAME_MILLISECONDS] * len(rest) + [LAST_MILLISECONDS]
    with staged(path) as scratch:
        first.save(scratch, save_all=True, append_images=rest, loop=0, duration=durations)
