"""Padding frames that are smaller than a denoiser's own items along some axis."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Condition, Conditioning

MOST_PADDED = 3  # A frame grows to at most this many times its length: a mirror image on each side.


class Padded(Denoiser):
    """A denoiser that pads frames to `sides` by reflection, and crops the estimate back."""

    def __init__(self, inner: Denoiser, sides: Sequence[int]) -> None:
        super().__init__(inner.span)
        self.inner, self.sides = inner, sides

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Denoise frames x, `(B, C, *spatial)`. A condition's grids are padded with them."""
        lengths = x.shape[2:]
        lacking = np.subtract(self.sides, lengths).clip(0).tolist()

        def padded(part: Tensor) -> Tensor:
            for axis, extra in enumerate(lacking, 2) if part.shape[2:] == lengths else ():
                margins = extra // 2, extra - extra // 2
                cells = np.pad(np.arange(x.shape[axis]), margins, "reflect")
                part = part.index_select(axis, torch.from_numpy(cells).to(part.device))
            return part

        clean = self.inner(padded(x), level, Condition.read(condition).map(padded)).clean
        own = (slice(n // 2, n // 2 + length) for n, length in zip(lacking, lengths, strict=True))
        return Prediction.from_clean(clean[:, :, *own], x, level)
