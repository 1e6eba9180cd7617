"""Denoising by a model that was trained on noisy items."""

from collections.abc import Iterator

import numpy as np

from undiffuse.core import Denoiser
from undiffuse.kinds.grids.denoising import Denoise
from undiffuse.kinds.noisy.codec import NoisyCodec, fingerprints
from undiffuse.kinds.noisy.recipe import THINNING
from undiffuse.sampling.tiling import Window, blocks
from undiffuse.sampling.views import View, Viewed, views

BLOCK = 2**19  # Values of a frame that go through a network at once, besides a margin.


class NoisyDenoise(Denoise):
    """A denoising job that allows for how the model was trained, and on which items."""

    def inflation(self) -> float:
        codec = self.model.codec
        assert isinstance(codec, NoisyCodec)
        return 1 + THINNING**2 if codec.pedestal else 1.0

    def optimism(self) -> float:
        """Return P / N if the model was trained on these items, and otherwise 0.

        A least-squares fit of P parameters to N values absorbs that fraction of their noise.
        """
        codec = self.model.codec
        assert isinstance(codec, NoisyCodec)
        items = self._frames.items
        if not set(codec.seen) & set(fingerprints(items, range(len(items)))):
            return 0.0
        return self.model.parameters / codec.values_seen


class FrameDenoise(NoisyDenoise):
    """A denoising job for a network without attention, which needs no tiling.

    It takes large blocks of a frame, and averages over mirrored and shifted views of each.
    """

    def _views(self) -> list[View]:
        axes = len(self.model.codec.layout.spatial)
        return views(axes, self.model.config.network.get("transform", 0))

    def denoiser(self) -> Denoiser:
        return Viewed(self.model.denoiser, self._views())

    def quick_denoisers(self) -> list[Denoiser]:
        unshifted = [View(view.transform, (0,) * len(view.shift)) for view in self._views()[::5]]
        return [Viewed(self.model.denoiser, [view]) for view in unshifted]

    def pieces(self, grids: np.ndarray, drawing: bool) -> Iterator[tuple[Window, Window, Window]]:
        if drawing or not self._frames.tiled:
            return super().pieces(grids, drawing)
        return blocks(
            grids.shape[2:], self._frames.sides, 8 * BLOCK // self.model.codec.layout.size
        )
