"""The user's items in pieces that fit in memory: batches of small ones, blocks of large ones."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from torch import Tensor

from undiffuse.core import Denoiser
from undiffuse.data.batches import Cutter, spans
from undiffuse.data.codec import Codec
from undiffuse.data.geometry import channels_back, channels_first
from undiffuse.data.items import Items
from undiffuse.errors import InputError
from undiffuse.sampling.tiling import Tiled, Window, blocks

if TYPE_CHECKING:
    from undiffuse.model.model import Model

T = TypeVar("T")
MOST_IN_A_FRAME = 2**28  # In one frame: 8,192 x 8,192 in four channels.


class Frames:
    """Items of the model's shape, or of any larger one if it was trained on crops."""

    def __init__(self, model: Model, items: Items, batch_size: int | None) -> None:
        self.model, self.items, self.axis = model, items, model.codec.channel_axis
        self.side = model.crop or 0
        self.batch_size = batch_size or model.batch_size(backward=True)
        for start, chunk in items.chunks():
            self._check(chunk, items.name(start))
        self.tiled = any(chunk.shape[1:] != model.codec.shape for _, chunk in items.chunks())

    @cached_property
    def denoiser(self) -> Denoiser:
        own = self.model.density("Denoising or filling")
        return Tiled(own, self.side, self.batch_size) if self.tiled else own

    def _check(self, chunk: np.ndarray, name: str) -> None:
        shape, own = chunk.shape[1:], self.model.codec.shape
        channels, *spatial = (
            channels_first(chunk, self.axis).shape[1:] if len(shape) == len(own) else (0,)
        )
        larger = (
            self.side and channels == self.model.codec.layout.channels and min(spatial) >= self.side
        )
        if shape != own and not larger:
            others = " or larger" if self.side else " only, as it was trained without --crop"
            raise InputError(
                f"The model takes items of shape {own}{others}, but {name} has shape {shape}."
            )
        if chunk[0].size > MOST_IN_A_FRAME:
            raise InputError(
                f"{name} has {chunk[0].size:,} values, and the limit is {MOST_IN_A_FRAME:,}."
            )

    def cutter(self) -> Cutter:
        """Gathers the items, or random crops of them, at the model's own shape."""
        for start, chunk in self.items.chunks():
            self.items.refuse_gaps(start, chunk)
        return Cutter(self.items, self.axis, self.side or None)

    def batches(self) -> Iterator[tuple[range, np.ndarray]]:
        """The items' numbers, and the items with their channels first."""
        for rows in spans(len(self.items), 1 if self.tiled else self.batch_size):
            yield rows, channels_first(self.items.take(rows), self.axis)

    def whole(self, batches: Iterable[T], notices: list[str]) -> list[T]:
        """All of a job's batches, for one array. Its notices become warnings."""
        if len({chunk.shape[1:] for _, chunk in self.items.chunks()}) > 1:
            raise InputError(
                "The items differ in size, so no array holds them: pass one at a time."
            )
        for notice in notices:
            warnings.warn(notice, stacklevel=3)
        return list(batches)

    def pieces(self, grids: np.ndarray, tiles: int) -> Iterator[tuple[Window, Window, Window]]:
        """As `blocks`. A batch of small items is one piece."""
        whole = (...,)
        yield from blocks(grids.shape[2:], self.side, tiles) if self.tiled else [(whole,) * 3]

    def encode(self, codec: Codec, grids: np.ndarray, noisy: bool) -> Tensor:
        return codec.encode(channels_back(grids, self.axis), noisy).to(self.model.device)

    def decode(self, codec: Codec, x: Tensor, dtype: Any) -> np.ndarray:
        return channels_first(replace(codec, dtype=np.dtype(dtype).name).decode(x), self.axis)
