"""The work on photographs that comes before a run, and is cached."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.files.photographs.folder import survey
from undiffuse.files.sources import read
from undiffuse.kinds.photo import features, reading
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.runtime.progress import Track
from undiffuse.settings import Training

SMALLEST = 32  # The side of a picture in which ResNet-18 still sees anything.


@dataclass(frozen=True)
class Photographs:
    """Pictures of one size, with their `features.descriptions` if the run is perceptual."""

    items: Items
    descriptions: features.Descriptions | None = field(default=None, kw_only=True)


def has_own_recipe(settings: Training) -> bool:
    """Whether the user has chosen how to learn, which leaves no room for our choices."""
    parts = settings.stated("head", "schedule", "levels", "weighting")
    return bool(parts) or settings.objective not in (None, "edm")


def pictures(
    data: Any,
    settings: Training,
    earlier: Config | None,
    track: Track,
    side: int,
    multiple: int = 1,
) -> Items:
    """The data at one size: that of `earlier`, or else as `read_to_train` chooses.

    A `multiple` above 1 is an autoencoder's, which takes only colour.
    """
    if earlier and not settings.size:
        data = reading.read_folder(data, reading.framing_of(earlier.codec), track)
    elif found := survey(data):
        found = replace(found, grey=len(earlier.codec.shape) == 2) if earlier else found
        data = reading.read_to_train(data, found, settings.size, side, track, multiple)
    items = read(data, settings.labels, settings.key, settings.size, missing=settings.missing)
    reading.require_pictures(items, "A model of photographs", grey=multiple == 1)
    Cropper(items, 3 if items.arrays[0].ndim == 3 else None)  # It refuses mixed sizes.
    return items


def described(items: Items, settings: Training, device: torch.device, track: Track) -> Photographs:
    """The pictures with their features, unless those are not wanted or cannot be had."""
    hindered = has_own_recipe(settings) or not isinstance(settings.network, str)
    if hindered and settings.perceptual:
        raise InputError(
            "`perceptual` goes with the default `objective`, `head` and `levels`, and a built-in "
            "`network`."
        )
    usual = not hindered and min(items.arrays[0].shape[:2]) >= SMALLEST
    if not (usual if settings.perceptual is None else settings.perceptual):
        return Photographs(items)
    try:
        features.weights()
    except InputError as error:
        if settings.perceptual:
            raise
        notice = f"{error} Training goes on without it, and samples will be blurrier."
        return Photographs(replace(items, notices=(*items.notices, notice)))
    return Photographs(items, descriptions=features.descriptions(items, device, track))
