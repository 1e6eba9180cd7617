"""Resizing items, and their metadata, to the side that the setting `size` gives."""

from functools import partial

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays.transparency import resample
from undiffuse.files.geometry import channel_axis, channels_first, resize
from undiffuse.files.metadata.record import Metadata


def resized_batch(batch: np.ndarray, size: int, axis: int | str, alpha: bool) -> np.ndarray:
    """Resample the central square of each item to `size`. `axis` is the setting `channel_axis`."""
    before = channel_axis(batch.shape[1:], axis)
    if set(channels_first(batch, before).shape[2:]) == {size}:
        return batch
    plain = partial(resize, axis=before, size=size)
    result = resample(batch, plain) if alpha else plain(batch)
    if channel_axis(result.shape[1:], axis) != before:
        raise InputError(f"`size={size}` leaves the channels ambiguous: give `channel_axis`.")
    return result


def resized_metadata(metadata: Metadata, size: int) -> Metadata:
    """Return the metadata of each item's central square, resampled to `size`."""
    lengths = [metadata.arrangement[name].size for name in metadata.arrangement.grid]
    centres = (np.arange(size) + 0.5) * min(lengths) / size - 0.5
    return metadata.resampled([centres + (length - min(lengths)) // 2 for length in lengths])
