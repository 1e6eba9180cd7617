"""Frames larger than a denoiser's own items."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from types import EllipsisType

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import map_items

Window = tuple[EllipsisType | slice, ...]
# About how many tiles hold each value. More average more errors away, and cost as many more calls.
# In trials on photographs, this with an odd stride gained 0.15 dB over tiles half a side apart.
OVERLAP = 8


def _each(sizes: int | Sequence[int], axes: int) -> Sequence[int]:
    """Return a size for each axis, from one for all or one for each."""
    return [sizes] * axes if isinstance(sizes, int) else sizes


def _stride(side: int, axes: int) -> int:
    """Return the distance between tiles.

    It is odd, so that overlapping tiles meet a network's patches and poolings out of step with each
    other, and the errors that follow that grid cancel.
    """
    return max(0, round(side / OVERLAP ** (1 / axes)) - 1) | 1


class Tiled(Denoiser):
    """Denoise a large frame by blending the estimates of overlapping tiles.

        clean = sum over tiles of w clean_tile / sum over tiles of w,
        w = product over axes of sin(pi (i + 1/2) / side),    at position i in the tile.

    The weights fade towards a tile's edges, so there is no seam. This is the weighted mean of
    Bar-Tal et al. 2023, arXiv:2302.08113, eq. 5, taken of the clean estimates, with a sine window.

    Args:
        inner: The denoiser of one tile.
        side: A tile's length along all spatial axes, or along each.
        batch: How many tiles go into one call of `inner`.
        stride: The distance between tiles, likewise. By default each value lies in about eight.
    """

    def __init__(
        self,
        inner: Denoiser,
        side: int | Sequence[int],
        batch: int,
        stride: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(inner.span)
        self.inner, self.side, self.batch, self.stride = inner, side, batch, stride

    def _index(self, spatial: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return each tile's places in the flattened frame, (T, V), and their weights, (V,)."""
        index, weight, axes = torch.zeros(1, 1).long(), torch.ones(1), len(spatial)
        sides = _each(self.side, axes)
        strides = _each(self.stride or [_stride(side, axes) for side in sides], axes)
        for length, side, stride in zip(spatial, sides, strides, strict=True):
            starts, steps = [*range(0, length - side, stride), length - side], torch.arange(side)
            along = torch.tensor(starts)[:, None] + steps
            index = (length * index[:, None, :, None] + along[:, None]).flatten(0, 1).flatten(1)
            weight = weight.outer(torch.sin(math.pi * (steps + 0.5) / side)).flatten()
        return index, weight

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for frames x, `(B, C, *spatial)`, at one level for the whole batch.

        A tensor of the condition that has the frames' spatial shape is cut into the same tiles.
        """
        index, weight = (table.to(x.device) for table in self._index(x.shape[2:]))

        def cut(frames: Tensor) -> Tensor:
            tiles = frames.flatten(2)[:, :, index].transpose(1, 2).flatten(0, 1)
            return tiles.unflatten(2, _each(self.side, x.ndim - 2))

        @cache
        def share(part: Tensor) -> Tensor:
            covers = part.shape[2:] == x.shape[2:]
            return cut(part) if covers else part.repeat_interleave(len(index), 0)

        def denoise(rows: slice) -> Tensor:
            given = map_items(condition, lambda part: share(part)[rows], len(x))
            return self.inner(tiles[rows], level, given).clean

        tiles = cut(x)
        batches = (slice(start, start + self.batch) for start in range(0, len(tiles), self.batch))
        parts = [denoise(rows) for rows in batches]
        cleans = (torch.cat(parts).flatten(2) * weight).unflatten(0, (len(x), -1)).transpose(1, 2)
        total = torch.zeros_like(x.flatten(2)).index_add(2, index.flatten(), cleans.flatten(2))
        all_weights = weight.to(x).repeat(len(index))
        coverage = x.new_zeros(total.shape[2]).index_add(0, index.flatten(), all_weights)
        return Prediction.from_clean((total / coverage).reshape(x.shape), x, level)


def blocks(
    spatial: Sequence[int], side: int | Sequence[int], tiles: int
) -> Iterator[tuple[Window, Window, Window]]:
    """Cut a frame into blocks, to bound the memory of `Tiled`.

    A block's margin holds every tile that touches it, so the result is that of the whole frame.

    Args:
        spatial: The frame's length along each spatial axis.
        side: A tile's length along all, or along each.
        tiles: About how many tiles a block should hold.

    Yields:
        The index, in the frame, of a block with its margin.
        The index of the block within that.
        The index of the block within the frame.
    """

    def cuts(length: int, side: int) -> Iterator[tuple[slice, slice, slice]]:
        """Cut an axis into blocks. The last takes the rest, with the one tile out of step."""
        stride = _stride(side, len(spatial))
        margin = stride * (math.ceil(side / stride) - 1)
        core = stride * round(tiles ** (1 / len(spatial)))
        edges = [*range(0, max(1, length - side - margin), core), length]
        for start, stop in itertools.pairwise(edges):
            low = max(0, start - margin)
            high = min(length, stop - stride + side)
            yield (
                slice(low, length if stop == length else high),
                slice(start - low, stop - low),
                slice(start, stop),
            )

    for parts in itertools.product(*map(cuts, spatial, _each(side, len(spatial)))):
        outer, inner, place = zip(*parts, strict=True)
        yield (..., *outer), (..., *inner), (..., *place)
