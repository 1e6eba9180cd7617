"""Reading images in buckets of aspect ratio, as Podell et al. 2023, arXiv:2307.01952, section 2.3.

Each image is cut to the nearest of a few shapes that have about the same area. So little of it is
lost, and the images of one bucket make a batch.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from undiffuse.files.items import Items
from undiffuse.files.photographs.captioning import with_captions
from undiffuse.files.photographs.folder import Framing, read_photographs, summarise_headers
from undiffuse.files.sources import read
from undiffuse.kinds.photo.reading import require_pictures
from undiffuse.pretrained.families.base import Family, Size
from undiffuse.runtime.progress import Track
from undiffuse.settings import Training

LONGEST = 2.0  # The greatest aspect ratio.
COARSEST = 64  # The step between the sides of buckets, in pixels. A small size has finer steps.


def buckets(family: Family, size: Size) -> list[Size]:
    """Return the shapes of about the area of `size` that the family takes, with `size` first."""
    area, multiple = size[0] * size[1], family.side_multiple
    step = multiple * max(1, min(COARSEST, min(size) // 8) // multiple)
    longest = min(math.sqrt(LONGEST * area), family.max_side or math.inf)
    sides = range(math.ceil(math.sqrt(area) / step) * step, int(longest) + 1, step)
    tall = [(side, max(1, round(area / side / step)) * step) for side in sides]
    return [*dict.fromkeys([size, *tall, *((width, height) for height, width in tall)])]


def read_in_buckets(data: Any, shapes: list[Size], settings: Training, track: Track) -> Items:
    """Read images and their captions. Each image is resized and cut to the nearest of `shapes`."""
    framing = Framing(shapes[0], others=(*shapes[1:],))
    if summarise_headers(data):
        items = read_photographs(Path(data), framing, track, classes=False)
    else:
        items = read(data, "none", settings.key)
        require_pictures(items, "A LoRA")
        images = (Image.fromarray(items[row]).convert("RGB") for row in range(len(items)))
        items = replace(items, arrays=[np.asarray(framing(image)[0]) for image in images])
    return with_captions(replace(items, labels=None), data, settings)
