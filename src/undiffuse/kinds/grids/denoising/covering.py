"""Two ways to cover a large frame with a network: blended tiles, or views of whole blocks."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from undiffuse.core import Denoiser
from undiffuse.kinds.grids.frames import Frames
from undiffuse.sampling.tiling import Window
from undiffuse.sampling.views import SelfEnsemble, View, views

Blocks = Iterator[tuple[Window, Window, Window]]  # The indices that `Frames.pieces` yields.
BLOCK = 2**19  # The values of a frame that go through a network at once, besides a margin.


class Covering(Protocol):
    """A way to denoise frames of any size, one block at a time."""

    def blocks(self, grids: np.ndarray) -> Blocks:
        """Cut a batch, (B, C, ...), into blocks that fit in memory."""

    def denoiser(self) -> Denoiser:
        """Return the denoiser of such blocks."""

    def quick_denoisers(self) -> list[Denoiser]:
        """Return cheap approximations of `denoiser`, for probing its Jacobian many times."""


class InTiles(NamedTuple):
    """A covering by overlapping tiles of the model's own size, which suits any network."""

    frames: Frames

    def blocks(self, grids: np.ndarray) -> Blocks:
        return self.frames.pieces(grids, 32 * self.frames.batch_size)

    def denoiser(self) -> Denoiser:
        return self.frames.denoiser

    def quick_denoisers(self) -> list[Denoiser]:
        return [self.frames.in_tiles([side - side // 8 for side in self.frames.sides])]


class InViews(NamedTuple):
    """A covering by large blocks, each averaged over mirrored and shifted views of it.

    The network must be convolutional and have no attention, so that it takes any size.
    """

    frames: Frames

    def _views(self) -> list[View]:
        model = self.frames.model
        return views(len(model.codec.layout.spatial), model.config.network.get("transform", 0))

    def blocks(self, grids: np.ndarray) -> Blocks:
        frames = self.frames
        return frames.pieces(grids, 8 * BLOCK // frames.model.codec.layout.size)

    def denoiser(self) -> Denoiser:
        return SelfEnsemble(self.frames.model.denoiser, self._views())

    def quick_denoisers(self) -> list[Denoiser]:
        unshifted = [View(view.transform, (0,) * len(view.shift)) for view in self._views()[::5]]
        return [SelfEnsemble(self.frames.model.denoiser, [view]) for view in unshifted]
