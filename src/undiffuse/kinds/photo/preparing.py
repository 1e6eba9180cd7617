"""Decoding photographs, and deciding which of them a run has the time to prepare, and how."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.photographs.captioning import with_captions
from undiffuse.files.photographs.folder import SMALLEST, summarise_headers
from undiffuse.files.sources import read
from undiffuse.kinds.photo import features, reading
from undiffuse.kinds.training_set import Split
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.runtime.progress import Track
from undiffuse.settings import Training

# The keys in a model's origin of how many photographs were prepared, if not all, and of the side at
# which they were embedded.
PREPARED, EMBEDDED = "prepared", "embedded"
# Hand-set: the nominal share of a run that preparing may take, and the counts that it always may.
PREPARING, FEWEST_PREPARED, FEWEST_HELD_OUT = 0.3, 1000, 100


def has_own_recipe(settings: Training) -> bool:
    """Return whether the user chose the objective or a part of it, such as the head."""
    parts = settings.stated("head", "schedule", "levels", "weighting")
    return bool(parts) or settings.objective not in (None, "edm")


def read_images(
    data: Any,
    settings: Training,
    earlier: Config | None,
    track: Track,
    side: int,
    multiple: int = 1,
) -> Items:
    """Read the data as 8-bit images of one size, with any captions.

    Args:
        earlier: The config of the model that this run continues, whose size is kept unless `size`
            is set. Otherwise `read_to_train` chooses the size.
        side: The largest side that the training budget affords.
        multiple: An autoencoder's downsampling factor, or 1 for pixels. Image sides must be
            divisible by it, and an autoencoder takes only colour images.
    """
    source = data
    if earlier and not settings.size:
        data = reading.read_folder(data, reading.framing_of(earlier.codec), track)
    elif found := summarise_headers(data):
        found = replace(found, grey=len(earlier.codec.shape) == 2) if earlier else found
        data = reading.read_to_train(data, found, settings.size, side, track, multiple)
    items = read(data, settings.labels, settings.key, settings.size, missing=settings.missing)
    reading.require_pictures(items, "A model of photographs", grey=multiple == 1)
    Cropper(items, 3 if items.arrays[0].ndim == 3 else None)  # It refuses mixed sizes.
    return with_captions(items, source, settings)


def uses_features(items: Items, settings: Training) -> tuple[bool, list[str]]:
    """Return whether the run learns from ResNet-18's features, and a notice if it lacks them."""
    customised = has_own_recipe(settings) or not isinstance(settings.network, str)
    if customised and settings.perceptual:
        raise InputError(
            "`perceptual` goes with the default `objective`, `head` and `levels`, and a built-in "
            "`network`."
        )
    usual = not customised and min(items.arrays[0].shape[:2]) >= SMALLEST
    if not (usual if settings.perceptual is None else settings.perceptual):
        return False, []
    try:
        features.weights()
    except InputError as error:
        if settings.perceptual:
            raise
        return False, [f"{error} Training goes on without it, and samples will be blurrier."]
    return True, []


def shortened(split: Split, labels: np.ndarray | None, count: int) -> Split:
    """Return a split of about `count` of the items, at random, which keeps every class."""
    share = count / (len(split.trained) + len(split.held_out))
    kept = np.arange(len(split.trained)) < math.ceil(share * len(split.trained))
    if labels is not None:
        kept[np.unique(labels[split.trained], return_index=True)[1]] = True
    held_out = split.held_out[: max(FEWEST_HELD_OUT, math.ceil(share * len(split.held_out)))]
    return Split(split.trained[kept], held_out, split.origin | {PREPARED: count})
