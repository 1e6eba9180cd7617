"""Cutting a large frame into overlapping blocks, which share their noise and so leave no seam."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.kinds.grids.restoring.problem import Size
from undiffuse.sampling.tiling import Window

BLOCK = 2**17  # The pixels that are restored at once, besides a margin.
CELL = 2**14  # The pixels whose noise comes from one generator.


class Block(NamedTuple):
    """A part of a frame, as ranges of pixels along each axis.

    Attributes:
        outer: What is sampled. It may reach beyond the frame, to where blur came from.
        core: What is kept.
    """

    outer: tuple[range, ...]
    core: tuple[range, ...]

    @property
    def size(self) -> Size:
        return tuple(map(len, self.outer))


def within(ranges: Sequence[range], outer: Sequence[range] | None = None) -> Window:
    """Return the index of `ranges` in a frame, or in the array that holds its ranges `outer`."""
    starts = [each.start for each in outer] if outer else [0] * len(ranges)
    return (..., *(slice(r.start - s, r.stop - s) for r, s in zip(ranges, starts, strict=True)))


def _overlap(first: Sequence[range], second: Sequence[range]) -> list[range]:
    pairs = zip(first, second, strict=True)
    return [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs]


def whole(size: Size) -> Block:
    """Return the block that is the whole frame."""
    return Block(*[tuple(map(range, size))] * 2)


def cut(size: Size, sides: Size, reach: Size, factor: int, beyond: bool) -> Iterator[Block]:
    """Cut a frame into blocks, whose edges are multiples of `factor`.

    Args:
        sides: The size of the model's crops. Half of it is the context that a block is given.
        reach: How far the operator reaches along each axis.
        beyond: Whether blocks reach that far beyond the frame.
    """

    def along(length: int, side: int, far: int) -> Iterator[tuple[range, range]]:
        margin = factor * math.ceil((far + side / 2) / factor)
        count = math.ceil(length / max(BLOCK ** (1 / len(size)), 2 * side, 2 * margin))
        edges = [factor * (length // factor * i // count) for i in range(count)]
        for start, stop in itertools.pairwise([*edges, length]):
            low, high = (
                max(start - margin, -far * beyond),
                min(stop + margin, length + far * beyond),
            )
            yield range(low, high), range(start, stop)

    for parts in itertools.product(*map(along, size, sides, reach)):
        yield Block(*zip(*parts, strict=True))


def measured_in(block: Block, observed: np.ndarray, reach: Size, factor: int) -> np.ndarray:
    """Return a block's measurements, with NaN for any that also depends on pixels outside it.

    Where the block ends with the frame, the measurements at its edge are kept.
    """
    outer = [range(each.start // factor, each.stop // factor) for each in block.outer]
    inner = [
        range(own.start + far * (own.start != 0), own.stop - far * (own.stop != side))
        for own, far, side in zip(outer, reach, observed.shape[2:], strict=True)
    ]
    kept = _overlap(inner, [*map(range, observed.shape[2:])])
    result = np.full((*observed.shape[:2], *map(len, outer)), np.nan, observed.dtype)
    result[within(kept, outer)] = observed[within(kept)]
    return result


class FieldNoise(Draws):
    """Noise for a block of some frames, which depends on the place and not on the block.

    Args:
        sign: 1, or -1 for the mirror image of the same noise.
        outer: The block's ranges, or None if the frames are not cut.
    """

    def __init__(
        self, key: Sequence[int], rows: range, block: int, sign: int, outer: Sequence[range] | None
    ) -> None:
        super().__init__(key, rows, block)
        self._sign, self._outer, self._calls = sign, outer, 0

    def normal(self, like: Tensor) -> Tensor:
        if not (outer := self._outer):
            return self._sign * super().normal(like)
        side, noise = round(CELL ** (1 / len(outer))), torch.empty(like.shape)
        template = torch.empty(*like.shape[: -len(outer)], *[side] * len(outer))
        self._calls += 1
        for cell in itertools.product(*(range(r.start // side, -(-r.stop // side)) for r in outer)):
            key = [*self.key, self._calls, *(index % 2**31 for index in cell)]
            own = [range(side * index, side * (index + 1)) for index in cell]
            shared = _overlap(own, outer)
            drawn = Draws(key, self.items, 1).normal(template)
            noise[within(shared, outer)] = drawn[within(shared, own)]
        return self._sign * noise.to(like)

    def step_noise(self, like: Tensor) -> Tensor:
        return self.normal(like)
