"""Reading the user's items for a trained model, and checking that they suit it."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays.agreement import require_same_variable
from undiffuse.files.arrays.xarrays import is_xarray
from undiffuse.files.items import Items
from undiffuse.files.metadata.record import Metadata
from undiffuse.files.sources import as_array, read
from undiffuse.parts import ChannelCodec, Config, ModelParts
from undiffuse.settings import Reading

GridModel = ModelParts[ChannelCodec]


def has_alpha(model: GridModel) -> bool:
    """Return whether the model was trained with an alpha channel."""
    return model.config.origin.get("alpha", False)


def learned_metadata(config: Config) -> Metadata | None:
    """Return the axes and units that the model's training file declared, or None."""
    stored = config.origin.get("metadata")
    return Metadata.from_stored(stored) if stored else None


def lacks_channel(shape: tuple[int, ...], codec: ChannelCodec) -> bool:
    """Return whether items of `shape` are grey, and lack the codec's channel axis of size 1."""
    channels, *spatial = codec.layout.shape
    return channels == 1 and 2 <= len(shape) == len(spatial) < len(codec.shape)


def with_channel(items: Items, codec: ChannelCodec) -> Items:
    """Return the items with the codec's channel axis of size 1 added, if they all lack it."""
    arrays, axis = items.arrays, codec.channel_axis
    if axis is None or not all(lacks_channel(shape, codec) for _, shape in items.shapes()):
        return items
    if isinstance(arrays, list):
        return replace(items, arrays=[np.expand_dims(item, axis - 1) for item in arrays])
    return replace(items, arrays=np.expand_dims(items.take(range(len(items))), axis))


def reading_keywords(config: Config[ChannelCodec]) -> dict[str, Any]:
    """Return the keywords that make `read` take axes and variables as the model's training did."""
    channels, *spatial = config.codec.layout.shape
    return {"rank": len(spatial), "channels": channels, "learned": learned_metadata(config)}


def require_own_variable(config: Config, data: Any, items: Items, key: str | None) -> None:
    """Raise an InputError if the items are another variable than the model was trained on.

    A variable that the user chose, by `key` or as a DataArray, is accepted.
    """
    chosen = key or isinstance(data, Items) or (is_xarray(data) and hasattr(data, "variable"))
    if not chosen and items.metadata and (learned := learned_metadata(config)):
        require_same_variable(items.metadata, learned, items.origin, "the training data")


def _read_options(model: GridModel, reading: Reading) -> dict[str, Any]:
    """Return the keywords of `read` for this model and the user's settings."""
    stated = {"axes": reading.axes, "missing": reading.missing, "alpha": has_alpha(model)}
    return reading_keywords(model.config) | stated


def mark_or_refuse_gaps(model: GridModel, items: Items) -> Items:
    """Mark missing values as NaN if the model was trained on gaps, and refuse them otherwise."""
    if not model.codec.incomplete:
        items.refuse_gaps()
        return items
    items = items.blanked()
    for start, chunk in items.chunks():
        items.refuse(np.isinf(chunk), start, "infinity")
    return items


def read_frames(model: GridModel, data: Any, reading: Reading, labels: Any = "none") -> Items:
    """Read items at their own size, and leave any missing values in them."""
    items = read(data, labels, reading.key, **_read_options(model, reading))
    require_own_variable(model.config, data, items, reading.key)
    return items


def notices_about_units(codec: ChannelCodec, low: float, high: float, items: Items) -> list[str]:
    """Return a notice if the range of the items' known values is far from the training data's."""
    least, most = min(codec.low), max(codec.high)
    if math.prod(items.shape_of(0)) <= 16 or 0.02 < (high - low) / (most - least) < 20:
        return []
    return [
        f"The known values span {low:g} to {high:g}, but the model's data {least:g} to {most:g}: "
        "are they in the same units?"
    ]


def warn_of_notices(items: Items) -> Items:
    """Raise the items' notices as warnings, and return the items."""
    for notice in items.notices:
        warnings.warn(notice, stacklevel=2)
    return items


def read_exactly(model: GridModel, data: Any, reading: Reading, labels: Any = "none") -> Items:
    """Read items that must have the model's shape. A model trained with `size` resizes them."""
    size, axis = model.config.origin.get("size"), model.config.origin.get("channel_axis", "auto")
    items = read(data, labels, reading.key, size, axis, **_read_options(model, reading))
    require_own_variable(model.config, data, items, reading.key)
    items = with_channel(items, model.codec)
    for row, shape in items.shapes():
        if shape != model.codec.shape:
            raise InputError(
                f"The model takes items of shape {model.codec.shape}, but {items.name(row)} "
                f"has shape {shape}. The first axis must count items."
            )
    return warn_of_notices(mark_or_refuse_gaps(model, items))


def array_like_items(codec: ChannelCodec, values: Any, what: str, gaps: bool = False) -> np.ndarray:
    """Return `values` as an array of the model's items, or raise an InputError about `what`.

    All values must be finite, except that NaN is allowed with `gaps`.
    """
    array = as_array(values, what.replace("The", "the"))
    if codec.channel_axis and lacks_channel(array.shape[1:], codec):
        array = np.expand_dims(array, codec.channel_axis)
    if not array.ndim or not len(array) or array.shape[1:] != codec.shape:
        raise InputError(
            f"{what} has shape {array.shape}, but must be items of shape {codec.shape}."
        )
    if array.dtype.kind not in "buif" or not (np.isfinite(array) | gaps & np.isnan(array)).all():
        raise InputError(f"{what} must hold only finite numbers.")
    return array
