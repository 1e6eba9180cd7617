"""Locating a model's permanent gaps, such as land in ocean data, in the data it is given."""

from dataclasses import replace

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.statistics import ItemStatistics
from undiffuse.kinds.grids.reading import learned_metadata
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.cropper import Cropper


def _matching_cells(own: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """Return the index in `own` of each coordinate `given`, or None if one has no match."""
    order = np.argsort(own)
    cells = order[np.interp(given, own[order], np.arange(len(own))).round().astype(int)]
    near = np.abs(own[cells] - given.astype(float)) <= np.ptp(own) / len(own) / 4
    return cells if near.all() else None


def _training_cells(model: ModelParts[ArrayCodec], cropper: Cropper) -> list[np.ndarray] | None:
    """Return each axis's cell indices in the training grid, or None for another grid.

    Without coordinates, an axis of the same length is taken to be the same.
    """
    assert model.codec.void
    sizes, given = model.codec.void.shape[1:], cropper.items.metadata
    learned, unknown = learned_metadata(model.config), [None] * len(sizes)
    places = (each.coordinates() if each and sizes else unknown for each in (learned, given))
    found = []
    for size, length, own, new in zip(sizes, cropper.spatial(0), *places, strict=True):
        plain = np.arange(size) if size == length else None
        if (cells := plain if own is None or new is None else _matching_cells(own, new)) is None:
            return None
        found.append(cells)
    return found


def require_own_grid(model: ModelParts[ArrayCodec], items: Items) -> None:
    """Raise an InputError if the items' coordinates differ from those of the training data.

    This concerns only a model of whole fields with permanent gaps, which has learned each place.
    """
    if model.crop or not model.codec.void or items.shape_of(0) != model.codec.shape:
        return
    cells = _training_cells(model, Cropper(items, model.codec.channel_axis))
    if cells is None or any((each != np.arange(len(each))).any() for each in cells):
        raise InputError(
            f"{items.origin} has other coordinates than the model's data, or has them in another "
            "order. The model knows its own places only: sort the data, or train with `crop`."
        )


def without_permanent_gaps(model: ModelParts[ArrayCodec]) -> ModelParts[ArrayCodec]:
    """Return the model with a codec that sets no value to NaN when it decodes.

    Filling and denoising use this, as they keep the gaps of their own input.
    """
    config = replace(model.config, codec=replace(model.codec, void=None))
    return ModelParts(config, model.denoiser, model.attachments)


def find_permanent_gaps(model: ModelParts[ArrayCodec], cropper: Cropper) -> np.ndarray | None:
    """Return the mask of the items' permanent gaps, (C, *spatial), or None if they have none.

    On any part of the training grid these are the model's. On another grid they are the places
    that all of the items lack.
    """
    if not (model.codec.void and cropper.items.alike):
        return None
    if (cells := _training_cells(model, cropper)) is not None:
        return model.codec.void.mask[np.ix_(np.arange(model.codec.layout.channels), *cells)]
    found = ItemStatistics(Cropper(cropper.items.blanked(), cropper.axis, cropper.crop), ()).void
    return found.mask if found else None
