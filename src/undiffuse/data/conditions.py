"""What items are conditioned on, besides labels: a vector for each, or an aligned grid.

A condition has a codec of its own. Encoded, a row of NaN stands for none.
"""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

from undiffuse.data.codec import Codec
from undiffuse.data.items import Items
from undiffuse.data.sources import read
from undiffuse.errors import InputError

SMOOTH = {1: "linear", 2: "bilinear", 3: "trilinear"}


def axis_of(shape: tuple[int, ...], data: Codec, whole: tuple[int, ...]) -> int | None:
    """The channels' axis of conditions of `shape`, for items of shape `whole` before cropping."""
    axes = len(data.layout.spatial)
    if len(shape) <= 1:
        return None if not shape or (axes == 1 and shape[0] in whole) else 1
    if len(shape) not in (axes, axes + 1) or not axes:
        raise InputError(
            f"--condition has items of shape {shape}: give a vector for each item, or a grid with "
            f"as many axes as the data's, {data.layout.spatial}."
        )
    if len(shape) == axes:
        return None

    def skew(axis: int) -> float:
        """How far the grid that is left is from the data's proportions."""
        return float(np.ptp(np.log(np.delete(shape, axis - 1) / np.array(whole))))

    shorter = 1 if shape[0] < shape[-1] else len(shape)
    return min([data.channel_axis or shorter, 1, len(shape)], key=lambda axis: round(skew(axis), 1))


def aligned(x: Tensor, data: Codec) -> Tensor:
    """An encoded grid, brought to the size of the data's."""
    spatial = data.layout.spatial
    return x if x.shape[2:] in ((), spatial) else interpolate(x, spatial, mode=SMOOTH[len(spatial)])


def read_conditions(source: Any, codec: Codec | None) -> np.ndarray:
    """Conditions for a model that has this codec for them. A single one needs no first axis."""
    if codec is None:
        raise InputError("This model was trained without --condition: leave it out.")
    items: Items = read(
        np.atleast_1d(source) if isinstance(source, int | float) else source, "none"
    )
    values = (
        np.asarray(items.arrays)
        if len({c.shape[1:] for _, c in items.chunks()}) == 1
        else np.empty(0)
    )
    values = values[None] if values.shape == codec.shape else values
    values = (
        values.reshape(-1, *codec.shape)
        if {values.shape[1:], codec.shape} == {(), (1,)}
        else values
    )
    if values.shape[1:] != codec.shape or not len(values) or not np.isfinite(values).all():
        raise InputError(
            f"--condition must hold finite items of shape {codec.shape}, and has shape "
            f"{values.shape}. For a model of crops, a grid has a crop's size."
        )
    return values
