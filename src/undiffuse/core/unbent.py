"""Denoising in the data's own units, by a model that was trained on a transform of them."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core.condition import Conditioning
from undiffuse.core.heads import Head
from undiffuse.core.level import Level, Prediction, per_item

Map = Callable[[Tensor], Tensor]
RUNGS = 6  # Levels, and so calls of the inner denoiser. Hand-set.


class Unbent(Head):
    """An approximate denoiser of y, from one of t = bend(y), which rises in each value.

    Near an estimate m of y, even noise of deviation r on y is uneven noise on t:

        measured = bend(m) + slope(m) (x / alpha - m),    with deviation s = slope(m) r.

    The inner denoiser goes down a ladder of levels, from an item's greatest s to its least. Each
    value takes its estimate from the rung nearest to its own s, and from there on is given with
    only as much of its noise as the rung has, as in Kawar et al. 2022, arXiv:2201.11793. For a
    linear bend it is the inner denoiser.

    Args:
        inner: The denoiser of t.
        bend: From y to t.
        unbend: Its inverse.
        slope: dt / dy, at y.
    """

    def __init__(self, inner: Head, bend: Map, unbend: Map, slope: Map) -> None:
        super().__init__(inner, (inner.span[0] / 10, inner.span[1]))
        self._known = inner.span
        self.bend, self.unbend, self.slope = bend, unbend, slope

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """The pair for x: (B, ...). It needs alpha > 0 and sigma > 0."""
        alpha, sigma = level.like(x)
        y, ratio, (lowest, highest) = x / alpha, sigma / alpha, self._known
        around = y + ratio  # The slope is taken on the bright side of the noise, where it is safe.
        deviation = (self.slope(around) * ratio).clamp(lowest, highest).detach()
        top, bottom = deviation.flatten(1).amax(1), deviation.flatten(1).amin(1)
        estimate, settled = self.bend(y), torch.zeros_like(x, dtype=torch.bool)
        for rung in range(RUNGS):
            here, half_down = (
                top * (bottom / top) ** (step / (RUNGS - 1)) for step in (rung, rung + 0.5)
            )
            slope = self.slope(around)
            measured, deviation = self.bend(around) + slope * (y - around), slope * ratio
            given = estimate.lerp(measured, (per_item(here, x) / deviation).clamp(max=1))
            given = given.where(settled, measured)
            fresh = self.network(given, Level.of(1.0, here), condition).clean
            estimate = estimate.where(settled, fresh)
            settled = settled | (deviation > per_item(half_down, x))
        return Prediction.from_clean(self.unbend(estimate), x, level)
