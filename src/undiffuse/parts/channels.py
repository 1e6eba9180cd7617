"""The codec that standardises each channel, which arrays and conditions share."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.arrays.base import Contents
from undiffuse.files.geometry import ChannelAxis, channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.parts.codec import Codec
from undiffuse.parts.layout import Layout

COMPARABLE = 4.0  # Channels whose deviations lie within this factor share one scale.


def _extremes(
    items: Items, axis: ChannelAxis, held_out: Collection[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's extremes outside `held_out`. Missing values anywhere are refused."""
    trained = np.ones(len(items), bool)
    trained[list(held_out)] = False
    low, high = np.array(np.inf), np.array(-np.inf)
    for start, chunk in items.chunks():
        items.refuse_gaps_in(start, chunk)
        kept = chunk[trained[start : start + len(chunk)]]
        if not len(kept):
            continue
        values = np.ascontiguousarray(channels_first(kept, axis).swapaxes(0, 1))
        values = values.reshape(len(values), -1)
        low, high = np.minimum(low, values.min(1)), np.maximum(high, values.max(1))
    return low.astype(np.float64), high.astype(np.float64)


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert floats to `dtype`. For integers, they are rounded and kept in the type's range."""
    if dtype.kind != "f":
        values = values.round()
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = values.clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return values.astype(dtype, order="C")


def rounded(values: Tensor) -> Tensor:
    """Round to whole numbers, and pass gradients through as if nothing were changed."""
    return values.detach().round() + (values - values.detach())


@dataclass(frozen=True)
class ChannelCodec(Codec):
    """Standardises each channel, and puts the channels first.

        encoded = (item - offset) / scale

    Each list has an entry for each channel. `low` and `high` are the training data's extremes.
    With `clip`, decoded values stay between them, as those of a constant channel always do.
    """

    shape: tuple[int, ...]
    dtype: str
    channel_axis: ChannelAxis
    offset: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    clip: bool

    @classmethod
    def fit(
        cls,
        items: Items,
        examples: np.ndarray,
        axis: ChannelAxis,
        clip: bool | None,
        held_out: Collection[int] = (),
    ) -> Self:
        """Fit a codec: its extremes to the `items` not held out, and its moments to `examples`."""
        return cls.between(*_extremes(items, axis, held_out), examples, axis, clip, items.origin)

    @staticmethod
    def moments(grids: np.ndarray, low: np.ndarray, high: np.ndarray) -> dict[str, Any]:
        """Return the offsets and the scales for examples, (N, C, ...), ignoring any NaN."""
        values = grids.swapaxes(0, 1).reshape(len(low), -1)
        values = np.ma.masked_invalid(values) if np.isnan(values).any() else values
        mean = np.ma.filled(values.mean(1, dtype=np.float64), (low + high) / 2)
        scale = np.ma.filled(values.std(1, dtype=np.float64), 0)
        scale = np.where(scale > 0, scale, high - low)
        varying = scale[low < high]
        typical = np.sqrt(np.mean(varying**2))
        shared = varying.max() < COMPARABLE * varying.min()
        return {
            "offset": np.where(low == high, low, mean).tolist(),
            "scale": np.where((low == high) | shared, typical, scale).tolist(),
        }

    @classmethod
    def between(
        cls,
        low: np.ndarray,
        high: np.ndarray,
        examples: np.ndarray,
        axis: ChannelAxis,
        clip: bool | None,
        origin: str,
    ) -> Self:
        """Fit a codec, given each channel's extremes. Errors call the items `origin`."""
        if not (low < high).any():
            raise InputError(f"Every channel of {origin} is constant: nothing to learn.")
        return cls(
            shape=examples.shape[1:],
            dtype=examples.dtype.name,
            channel_axis=axis,
            **cls.moments(channels_first(examples, axis), low, high),
            low=low.tolist(),
            high=high.tolist(),
            clip=examples.dtype.kind in "bu" if clip is None else clip,
        )

    def takes(self, batch: np.ndarray) -> bool:
        """Return whether the items have this shape and type. All float types count as one."""
        floats = batch.dtype.kind == np.dtype(self.dtype).kind == "f"
        return batch.shape[1:] == self.shape and (floats or batch.dtype.name == self.dtype)

    def widened(self, items: Items, held_out: Collection[int]) -> Self:
        """Return a codec with the same units, whose extremes also cover `items`."""
        low, high = _extremes(items, self.channel_axis, held_out)
        low, high = np.minimum(low, self.low), np.maximum(high, self.high)
        return replace(self, low=low.tolist(), high=high.tolist())

    @property
    def layout(self) -> Layout:
        shape = channels_first(np.empty((0, *self.shape)), self.channel_axis).shape
        return Layout(shape[1], shape[2:])

    @property
    def noise_level(self) -> float:
        """The standard deviation of the noise in the training items, in encoded units."""
        return 0.0

    @property
    def incomplete(self) -> bool:
        """Whether the training items had missing values."""
        return False

    def void_in(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return the mask of places where no item has a value, if it is known for that shape."""
        return None

    def per_channel(self, values: float | list[float]) -> np.ndarray:
        """Reshape one number a channel, to broadcast against items with their channels first."""
        return np.reshape(values, (-1, *[1] * len(self.layout.spatial)))

    def standardise(self, grids: np.ndarray) -> Tensor:
        """Return (grids - offset) / scale, for items that have their channels first."""
        standard = (grids - self.per_channel(self.offset)) / self.per_channel(self.scale)
        return torch.from_numpy(standard.astype(np.float32, order="C"))

    def encode(self, batch: np.ndarray) -> Tensor:
        return self.standardise(channels_first(batch, self.channel_axis))

    def encode_traced(self, batch: Tensor) -> Tensor:
        """Standardise by operations on tensors alone, which an exported graph can hold."""
        x = batch[:, None] if self.channel_axis is None else batch.movedim(self.channel_axis, 1)
        offset, scale = (x.new_tensor(self.per_channel(each)) for each in (self.offset, self.scale))
        return (x - offset) / scale

    def encode_measured(self, batch: np.ndarray) -> Tensor:
        """Encode items as they were measured, with the noise or the gaps of the training data."""
        return self.encode(batch)

    def column(self, values: list[float], like: Tensor) -> Tensor:
        """Return one value per channel as a tensor that broadcasts against `like`."""
        return like.new_tensor(self.per_channel(values))

    def decode_tensor(self, x: Tensor) -> Tensor:
        """Map an encoded batch to the data's units, differentiably, without limits or rounding."""
        return x * self.column(self.scale, x) + self.column(self.offset, x)

    def apply_limits(self, y: Tensor) -> Tensor:
        """Bring values in the data's units, (B, C, ...), within any floors and ceilings."""
        return y

    def values(self, x: Tensor) -> np.ndarray:
        """Convert an encoded batch to the user's units, and keep its channels first."""
        return self.apply_limits(self.decode_tensor(x.cpu().double())).numpy()

    def decode_differentiably(self, x: Tensor) -> Tensor:
        y = self.apply_limits(self.decode_tensor(x))
        y = y.clamp(self.column(self.low, y), self.column(self.high, y)) if self.clip else y
        y = y if np.dtype(self.dtype).kind == "f" else rounded(y)
        return y[:, 0] if self.channel_axis is None else y.movedim(1, self.channel_axis)

    def decode(self, x: Tensor) -> np.ndarray:
        """Return the items that x encodes, rounded to the data's type."""
        values, low, high = self.values(x), self.per_channel(self.low), self.per_channel(self.high)
        values = values.clip(low, high) if self.clip else np.where(low == high, low, values)
        return as_type(channels_back(values, self.channel_axis), np.dtype(self.dtype))

    def bounds(self) -> tuple[Tensor, Tensor]:
        ends = np.stack([self.per_channel(self.low), self.per_channel(self.high)])
        low, high = self.encode(channels_back(ends, self.channel_axis))
        return low, high

    def contents(self, batches: Iterable[np.ndarray], count: int) -> Contents:
        """Prepare decoded items for a file. Channels that share a scale share one in images too."""
        shared = len(set(self.scale)) == 1
        black, white = ([min(self.low)], [max(self.high)]) if shared else (self.low, self.high)
        return Contents(batches, count, self.shape, self.dtype, self.channel_axis, black, white)

    def describe(self) -> dict[str, Any]:
        extremes = [min(self.low), max(self.high)]
        return {"shape": list(self.shape), "dtype": self.dtype, "range": extremes}

    def __str__(self) -> str:
        return f"{self.dtype} items of shape {self.shape}"
