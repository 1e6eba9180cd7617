"""The codec maps the user's items to tensors of about zero mean and unit variance, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from undiffuse.core.layout import Layout
from undiffuse.data.geometry import ChannelAxis, channels_back, channels_first
from undiffuse.data.items import Items
from undiffuse.data.noise import Noise
from undiffuse.errors import InputError

COMPARABLE = 4.0  # Channels whose deviations lie within this factor share one scale.
FAINTEST = 0.25  # The least deviation of a signal that is assumed, against its noise.


@dataclass(frozen=True)
class Codec:
    """encoded = (item - offset) / scale, with channels first. The lists run over channels.

    `low` and `high` are the training data's extremes. With `clip`, decoded values stay between
    them; a constant channel always does. With `noise`, items first go through its `stabilise`, and
    share one scale, so that a single level describes their noise.
    """

    shape: tuple[int, ...]
    dtype: str
    channel_axis: ChannelAxis
    offset: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    clip: bool
    noise: Noise | None = None

    @staticmethod
    def fit(items: Items, examples: np.ndarray, axis: ChannelAxis, clip: bool | None) -> Codec:
        """Take the extremes from all `items`, and the shape and moments from a batch of them."""
        low, high = _extremes(items, axis)
        values = channels_first(examples, axis).swapaxes(0, 1).reshape(len(low), -1)
        offset = np.where(low == high, low, values.mean(1, dtype=np.float64))
        scale = values.std(1, dtype=np.float64)
        scale = np.where(scale > 0, scale, high - low)
        varying = scale[low < high]
        if not varying.size:
            raise InputError(f"Every channel of {items.origin} is constant: nothing to learn.")
        typical = np.sqrt(np.mean(varying**2))
        shared = varying.max() < COMPARABLE * varying.min()
        scale = np.where((low == high) | shared, typical, scale)
        clip = examples.dtype.kind in "bu" if clip is None else clip
        lists = (array.tolist() for array in (offset, scale, low, high))
        return Codec(examples.shape[1:], examples.dtype.name, axis, *lists, clip=clip)  # type: ignore[misc]

    def takes(self, batch: np.ndarray) -> bool:
        """Whether the items have this shape and type. Any two widths of float are alike."""
        floats = batch.dtype.kind == np.dtype(self.dtype).kind == "f"
        return batch.shape[1:] == self.shape and (floats or batch.dtype.name == self.dtype)

    def widened(self, items: Items) -> Codec:
        """The same units, with the extremes of `items` too."""
        low, high = _extremes(items, self.channel_axis)
        ends = np.minimum(low, self.low).tolist(), np.maximum(high, self.high).tolist()
        return replace(self, low=ends[0], high=ends[1])

    def with_noise(self, noise: Noise, examples: np.ndarray) -> Codec:
        """Refit to noisy examples, (N, C, ...), so that the clean items have unit variance."""
        values = noise.stabilise(examples, noisy=True).swapaxes(0, 1).reshape(len(self.low), -1)
        scale = max(float(values.var(1).mean()) - 1, FAINTEST**2) ** 0.5
        return replace(
            self, offset=values.mean(1).tolist(), scale=[scale] * len(values), noise=noise
        )

    tabular: ClassVar[bool] = False

    @property
    def noise_level(self) -> float:
        """The deviation of the training items' own noise, once they are encoded."""
        return 1 / self.scale[0] if self.noise else 0.0

    @property
    def layout(self) -> Layout:
        shape = channels_first(np.empty((0, *self.shape)), self.channel_axis).shape
        return Layout(shape[1], shape[2:])

    def _column(self, values: list[float]) -> np.ndarray:
        return np.reshape(values, (-1, *[1] * len(self.layout.spatial)))

    def _normalise(self, grids: np.ndarray, noisy: bool) -> Tensor:
        grids = self.noise.stabilise(grids, noisy) if self.noise else grids
        centred = grids - self._column(self.offset)
        return torch.from_numpy((centred / self._column(self.scale)).astype(np.float32, order="C"))

    def encode(self, batch: np.ndarray, noisy: bool = False) -> Tensor:
        """(B, *shape) in the user's units, to float32 of shape (B, C, *spatial)."""
        return self._normalise(channels_first(batch, self.channel_axis), noisy)

    def values(self, x: Tensor) -> np.ndarray:
        """An encoded batch in the user's units, with its channels still first."""
        values = x.cpu().double().numpy() * self._column(self.scale) + self._column(self.offset)
        return self.noise.restore(values) if self.noise else values

    def decode(self, x: Tensor) -> np.ndarray:
        """The inverse of `encode`, rounded to the data's type."""
        values, low, high = self.values(x), self._column(self.low), self._column(self.high)
        values = values.clip(low, high) if self.clip else np.where(low == high, low, values)
        if np.dtype(self.dtype).kind != "f":
            values = values.round()
        if np.dtype(self.dtype).kind in "iu":
            limits = np.iinfo(self.dtype)
            values = values.clip(limits.min, np.nextafter(limits.max + 1.0, 0))
        return channels_back(values, self.channel_axis).astype(self.dtype, order="C")

    def bounds(self) -> tuple[Tensor, Tensor]:
        """`low` and `high`, encoded, to broadcast against a batch."""
        low, high = self._normalise(np.stack([*map(self._column, (self.low, self.high))]), False)
        return low, high

    def bins(self) -> tuple[Tensor, Tensor, Tensor] | None:
        """For integers, encoded: a bin's width, and the least and greatest value of their type."""
        if np.dtype(self.dtype).kind == "f" or self.noise:
            return None
        ends = (
            (0, 1) if self.dtype == "bool" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )
        offset, scale = self._column(self.offset), self._column(self.scale)
        first, last = (torch.from_numpy((float(end) - offset) / scale) for end in ends)
        return torch.from_numpy(1 / scale), first, last

    @property
    def log_jacobian(self) -> float:
        """log |det d encode|: what a density of encoded items gains in the user's units."""
        return -float(np.log(self.scale).mean()) * self.layout.size


def _extremes(items: Items, axis: ChannelAxis) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's least and greatest value. NaN and infinity are refused."""
    low, high = np.array(np.inf), np.array(-np.inf)
    for start, chunk in items.chunks():
        items.refuse_gaps(start, chunk)
        values = np.ascontiguousarray(channels_first(chunk, axis).swapaxes(0, 1))
        values = values.reshape(len(values), -1)
        low, high = np.minimum(low, values.min(1)), np.maximum(high, values.max(1))
    return low.astype(np.float64), high.astype(np.float64)
