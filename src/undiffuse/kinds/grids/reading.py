"""Reading items for a model that exists."""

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
    """Whether the model was trained with `alpha`."""
    return model.config.origin.get("alpha", False)


def learned_metadata(config: Config) -> Metadata | None:
    """What the model's training file said of its axes and units, if anything."""
    stored = config.origin.get("metadata")
    return Metadata.from_stored(stored) if stored else None


def lacks_channel(shape: tuple[int, ...], codec: ChannelCodec) -> bool:
    """Whether items of `shape` are grey, and lack the axis of the codec's one channel."""
    channels, *spatial = codec.layout.shape
    return channels == 1 and 2 <= len(shape) == len(spatial) < len(codec.shape)


def with_channel(items: Items, codec: ChannelCodec) -> Items:
    """The items, with that axis if they lack it."""
    arrays, axis = items.arrays, codec.channel_axis
    if axis is None or not all(lacks_channel(shape, codec) for _, shape in items.shapes()):
        return items
    if isinstance(arrays, list):
        return replace(items, arrays=[np.expand_dims(item, axis - 1) for item in arrays])
    return replace(items, arrays=np.expand_dims(items.take(range(len(items))), axis))


def reading_keywords(config: Config[ChannelCodec]) -> dict[str, Any]:
    """The keywords by which `read` takes a source's axes and variables as a model's were."""
    channels, *spatial = config.codec.layout.shape
    return {"rank": len(spatial), "channels": channels, "learned": learned_metadata(config)}


def require_own_variable(config: Config, data: Any, items: Items, key: str | None) -> None:
    """Refuse another variable than the model's, unless `key` names it or it came as a DataArray."""
    chosen = key or isinstance(data, Items) or (is_xarray(data) and hasattr(data, "variable"))
    if not chosen and items.metadata and (learned := learned_metadata(config)):
        require_same_variable(items.metadata, learned, items.origin, "the training data")


def _how(model: GridModel, reading: Reading) -> dict[str, Any]:
    stated = {"axes": reading.axes, "missing": reading.missing, "alpha": has_alpha(model)}
    return reading_keywords(model.config) | stated


def mark_or_refuse_gaps(model: GridModel, items: Items) -> Items:
    """A model that was trained on gaps gets them as NaN, and for any other they are refused."""
    if not model.codec.incomplete:
        items.refuse_gaps()
        return items
    items = items.blanked()
    for start, chunk in items.chunks():
        items.refuse(np.isinf(chunk), start, "infinity")
    return items


def read_frames(model: GridModel, data: Any, reading: Reading, labels: Any = "none") -> Items:
    """Items at their own size, with any gaps."""
    items = read(data, labels, reading.key, **_how(model, reading))
    require_own_variable(model.config, data, items, reading.key)
    return items


def warn_of_notices(items: Items) -> Items:
    """The items, once their notices are raised as warnings: for a job that has no notices."""
    for notice in items.notices:
        warnings.warn(notice, stacklevel=2)
    return items


def read_exactly(model: GridModel, data: Any, reading: Reading, labels: Any = "none") -> Items:
    """Items of the model's shape. One trained with `size` resizes them as it did its own."""
    size, axis = model.config.origin.get("size"), model.config.origin.get("channel_axis", "auto")
    items = read(data, labels, reading.key, size, axis, **_how(model, reading))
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
    """`values` as one array that is laid out as the model's items: finite, but for any `gaps`."""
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
