"""An animated GIF of samples as they emerge from noise."""

from pathlib import Path

import numpy as np
from PIL import Image

from undiffuse.files.arrays.base import Contents
from undiffuse.files.arrays.previews import picture
from undiffuse.files.arrays.transparency import over_white
from undiffuse.files.disk.output import staged

FRAME_MILLISECONDS, LAST_MILLISECONDS = 120, 2000


def write_film(path: Path, frames: np.ndarray, contents: Contents) -> None:
    """Write frames, (F, N, ...), as a GIF that pauses on the last. `contents` describes them."""
    pictures = (picture(frame, contents) for frame in frames)
    if contents.alpha:  # A GIF has no partial transparency.
        pictures = (Image.fromarray(over_white(np.asarray(each))) for each in pictures)
    first, *rest = pictures
    durations = [FRAME_MILLISECONDS] * len(rest) + [LAST_MILLISECONDS]
    with staged(path) as scratch:
        first.save(scratch, save_all=True, append_images=rest, loop=0, duration=durations)
