"""Cutting the user's items to fit in memory: batches of small items, blocks of large ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from undiffuse.core import Denoiser
from undiffuse.errors import InputError
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.files.items import Items
from undiffuse.kinds.grids.padding import MOST_PADDED, Padded
from undiffuse.kinds.grids.reading import GridModel, lacks_channel
from undiffuse.parts import ChannelCodec
from undiffuse.parts.batches import memory
from undiffuse.parts.batches.cropper import Cropper, channels_and_size, format_crop
from undiffuse.parts.batches.rows import spans
from undiffuse.sampling.tiling import Tiled, Window, blocks

MOST_IN_A_FRAME = 2**28  # 8,192 x 8,192 in four channels.


class Frames:
    """Items that a model can process: of its own shape, or of other sizes if it learned crops.

    Attributes:
        axis: The items' channel axis. Grey items may have none, though the model's items have one.
        sides: The size of the model's crops, or () if it was trained on whole items.
        tiled: Whether any item differs in size from the model's, and so is processed in tiles.
        cropper: A cropper of the items, at the model's own shape or less.
    """

    def __init__(self, model: GridModel, items: Items, batch_size: int | None = None) -> None:
        self.model, self.items = model, items
        grey = lacks_channel(items.shape_of(0), model.codec)
        self.axis = None if grey else model.codec.channel_axis
        self._shape = model.codec.layout.spatial if grey else model.codec.shape
        self.sides = model.codec.layout.spatial if model.crop else ()
        self.batch_size = batch_size or model.batch_size(backward=True)
        for row, shape in items.shapes():
            self._check_shape(shape, items.name(row))
        self.tiled = any(shape != self._shape for _, shape in items.shapes())
        sizes = [channels_and_size(shape, self.axis)[1] for _, shape in items.shapes()]
        fitting = tuple(np.min([self.sides, *sizes], 0).tolist()) if self.sides else ()
        self._needs_padding = fitting != self.sides
        self.cropper = Cropper(items, self.axis, fitting if self._needs_padding else model.crop)

    def require_memory(self, draws: int | None, backward: bool, whole: bool = False) -> None:
        """Raise an InputError if a batch or the `draws` would not fit in memory.

        Args:
            whole: Whether the draws for all items are held at once, rather than those of a batch.
        """
        items = self.items
        batch = 1 if self.tiled else min(len(items), self.batch_size)
        largest = max(math.prod(shape) for _, shape in items.shapes()) * items.dtype.itemsize
        memory.require_for_draws(draws, (len(items) if whole else batch) * largest)
        self.model.require_memory(batch, backward)

    def _check_shape(self, shape: tuple[int, ...], name: str) -> None:
        """Raise an InputError if the model cannot take an item of this shape."""
        codec, size = self.model.codec, math.prod(shape)
        fits, least = shape == self._shape, [math.ceil(side / MOST_PADDED) for side in self.sides]
        if self.sides and len(shape) == len(self._shape):
            channels, spatial = channels_and_size(shape, self.axis)
            fits = channels == codec.layout.channels and not np.less(spatial, least).any()
        if not fits:
            others = f" or larger, or down to {format_crop(tuple(least))}"
            others = others if self.sides else " only, as it was trained without `crop`"
            raise InputError(
                f"The model takes items of shape {codec.shape}{others}, but {name} has shape "
                f"{shape}."
            )
        if size > MOST_IN_A_FRAME:
            raise InputError(f"{name} has {size:,} values, and the limit is {MOST_IN_A_FRAME:,}.")

    @property
    def denoiser(self) -> Denoiser:
        """The denoiser of whole frames, which is tiled if their size is not the model's."""
        return self.in_tiles() if self.tiled else self.model.denoiser

    def in_tiles(self, stride: list[int] | None = None) -> Denoiser:
        """Return a denoiser of whole frames that calls the model on tiles of its own size."""
        tiled = Tiled(self.model.denoiser, self.sides, self.batch_size, stride)
        return Padded(tiled, self.sides) if self._needs_padding else tiled

    def batches(self) -> Iterator[tuple[range, np.ndarray]]:
        """Yield each batch's item numbers, and its items with their channels first."""
        for rows in spans(len(self.items), 1 if self.tiled else self.batch_size):
            yield rows, channels_first(self.items.take(rows), self.axis)

    def require_one_shape(self) -> None:
        """Raise an InputError if the items differ in size, and so fit in no single array."""
        if not self.items.alike:
            raise InputError(
                "The items differ in size, so no array holds them: pass one at a time."
            )

    def pieces(self, grids: np.ndarray, tiles: int) -> Iterator[tuple[Window, Window, Window]]:
        """Cut a large frame into blocks of about `tiles` tiles. Small items stay in one piece.

        Yields:
            The index, in the frame, of a block with its margin.
            The index of the block within that.
            The index of the block within the frame.
        """
        whole = (...,)
        yield from blocks(grids.shape[2:], self.sides, tiles) if self.tiled else [(whole,) * 3]

    def encode(self, grids: np.ndarray) -> Tensor:
        """Encode measured items, (B, C, ...), and move them to the model's device."""
        codec = self.model.codec
        return codec.encode_measured(channels_back(grids, codec.channel_axis)).to(self.model.device)

    def decode(self, codec: ChannelCodec, x: Tensor, dtype: Any) -> np.ndarray:
        """Decode x by `codec` to an array of type `dtype`, (B, C, ...)."""
        items = replace(codec, dtype=np.dtype(dtype).name).decode(x)
        return channels_first(items, codec.channel_axis)
