"""Frames that are thinner than a denoiser's own items."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Condition, Conditioning

MOST_PADDED = 3  # Times a frame's own length: one mirror image on each side.


class Padded(Denoiser):
    """Denoise frames that are mirrored at their ends up to `sides`, and cut the estimate back."""

    def __init__(self, inner: Denoiser, sides: Sequence[int]) -> None:
        super().__init__(inner.span)
        self.inner, self.sides = inner, sides

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for frames x, `(B, C, *spatial)`. A condition's grids cover them."""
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
