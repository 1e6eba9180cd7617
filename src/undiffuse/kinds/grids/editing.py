"""Image-to-image editing: adding noise to an item, and sampling from that noise level.

    x = alpha item + sigma noise,    at the level from which `strength` of the steps are left

SDEdit, of Meng et al. 2022, arXiv:2108.01073.
"""

from typing import Any

import numpy as np
from PIL import Image

from undiffuse.core import CLEAN
from undiffuse.files.arrays.named_axes import may_have_names
from undiffuse.files.items import Items
from undiffuse.files.photographs.folder import Framing
from undiffuse.files.photographs.full_size import is_picture_source, read_whole
from undiffuse.files.sources import as_array
from undiffuse.kinds.grids.frames import Frames
from undiffuse.kinds.grids.reading import (
    GridModel,
    has_alpha,
    learned_metadata,
    read_frames,
    with_channel,
)
from undiffuse.parts.samplers import Plan
from undiffuse.settings import Reading

STRENGTH = 0.6  # Hand-set. It keeps a picture's layout, and little of its detail.


def last_steps(plan: Plan, strength: float | None) -> Plan:
    """Keep the last fraction `strength` of a plan's steps: at least one, unless that is 0."""
    if strength == 0:
        return Plan(plan.denoiser, [CLEAN], [])
    kept = max(1, round((strength or STRENGTH) * len(plan.solvers)))
    return Plan(plan.denoiser, plan.levels[-kept - 1 :], plan.solvers[-kept:])


def _takes_images(model: GridModel) -> bool:
    """Return whether the model's items are whole 8-bit images, in grey or RGB."""
    codec = model.codec
    colours = codec.shape[2:] == ((3,) if codec.channel_axis else ())
    plain = not (model.crop or has_alpha(model)) and len(codec.layout.spatial) == 2
    return plain and colours and codec.dtype == "uint8" and max(codec.high) > 127


def _resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Crop and resize an image to `size`, as training does."""
    if image.shape[:2] == size:
        return image
    return np.asarray(Framing(size)(Image.fromarray(image))[0])


def read_originals(model: GridModel, source: Any) -> Items:
    """Read the item or items to edit. Images are cropped and resized to the model's size."""
    codec, described = model.codec, learned_metadata(model.config) and may_have_names(source)
    if _takes_images(model) and (isinstance(source, Items) or is_picture_source(source)):
        items = read_whole(source, len(codec.shape) == 2, "`from_`")
        size = codec.shape[0], codec.shape[1]
        resized = np.stack([_resized(image, size) for image in items.arrays])
        return Items(resized, items.origin, names=items.names)
    if not (isinstance(source, Items) or is_picture_source(source) or described):
        array = as_array(source, "`from_`")
        source = array[None] if array.ndim == len(codec.shape) else array
    items = Frames(model, with_channel(read_frames(model, source, Reading()), codec)).items
    items.refuse_gaps()
    return items
