"""Decoding photographs and computing their embeddings before training. Both are cached."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.photographs.folder import summarise_headers
from undiffuse.files.sources import read
from undiffuse.kinds.photo import features, reading
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.runtime.progress import Track
from undiffuse.settings import Training

SMALLEST = 32  # The smallest image side at which ResNet-18's features are of use.


@dataclass(frozen=True)
class Photographs:
    """Images of one size, with their ResNet-18 embeddings if the run is perceptual."""

    items: Items
    embeddings: features.Embeddings | None = field(default=None, kw_only=True)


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
    """Read the data as 8-bit images of one size.

    Args:
        earlier: The config of the model that this run continues, whose size is kept unless `size`
            is set. Otherwise `read_to_train` chooses the size.
        side: The largest side that the training budget affords.
        multiple: An autoencoder's downsampling factor, or 1 for pixels. Image sides must be
            divisible by it, and an autoencoder takes only colour images.
    """
    if earlier and not settings.size:
        data = reading.read_folder(data, reading.framing_of(earlier.codec), track)
    elif found := summarise_headers(data):
        found = replace(found, grey=len(earlier.codec.shape) == 2) if earlier else found
        data = reading.read_to_train(data, found, settings.size, side, track, multiple)
    items = read(data, settings.labels, settings.key, settings.size, missing=settings.missing)
    reading.require_pictures(items, "A model of photographs", grey=multiple == 1)
    Cropper(items, 3 if items.arrays[0].ndim == 3 else None)  # It refuses mixed sizes.
    return items


def with_embeddings(
    items: Items, settings: Training, device: torch.device, track: Track
) -> Photographs:
    """Add the images' embeddings, unless the run is not perceptual or ResNet-18 is unavailable."""
    customised = has_own_recipe(settings) or not isinstance(settings.network, str)
    if customised and settings.perceptual:
        raise InputError(
            "`perceptual` goes with the default `objective`, `head` and `levels`, and a built-in "
            "`network`."
        )
    usual = not customised and min(items.arrays[0].shape[:2]) >= SMALLEST
    if not (usual if settings.perceptual is None else settings.perceptual):
        return Photographs(items)
    try:
        features.weights()
    except InputError as error:
        if settings.perceptual:
            raise
        notice = f"{error} Training goes on without it, and samples will be blurrier."
        return Photographs(replace(items, notices=(*items.notices, notice)))
    return Photographs(items, embeddings=features.embeddings(items, device, track))
