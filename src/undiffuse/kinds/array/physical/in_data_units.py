"""Denoising in the data's own units, by a model that was trained on a transform of them."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core.condition import Conditioning
from undiffuse.core.heads import Head
from undiffuse.core.level import Level, Prediction, per_item

Map = Callable[[Tensor], Tensor]
RUNGS, NODES = 6, 16  # Calls of the inner denoiser, and quadrature points. Both hand-set.
FAR = 4.0  # The quadrature ignores a Gaussian beyond this many standard deviations.


class InDataUnits(Head):
    """An approximate denoiser of y, built from a denoiser of t = transform(y).

    Noise of one strength on y has a varying strength on t. For each value alone, under a standard
    normal t, the posterior has a mean m and a variance v. They match a Gaussian measurement of t,

        measured = m / (1 - v),    with standard deviation s = sqrt(v / (1 - v)),

    as in a step of expectation propagation (Minka 2001, arXiv:1301.2294). The inner denoiser goes
    down a ladder of levels, from an item's greatest s to its least. Each value takes its estimate
    from the rung nearest to its own s, and from there on is given with only as much of its noise as
    the rung has, as in Kawar et al. 2022, arXiv:2201.11793.

    Args:
        inner: The denoiser of t, which has about zero mean and unit variance.
        transform: The increasing map from y to t, value by value.
        inverse: The inverse of `transform`.
    """

    def __init__(self, inner: Head, transform: Map, inverse: Map) -> None:
        super().__init__(inner, (inner.span[0] / 10, inner.span[1]))
        self.transform, self.inverse, self._inner_span = transform, inverse, inner.span

    def _measurement(self, y: Tensor, ratio: Tensor) -> tuple[Tensor, Tensor]:
        """Return the Gaussian measurement of t that matches y, and its standard deviation."""
        low, high = self.transform(y - FAR * ratio), self.transform(y + FAR * ratio)
        low, high = low.maximum(high.clamp(max=0) - FAR), high.minimum(low.clamp(min=0) + FAR)
        nodes = torch.stack([low.lerp(high, (node + 0.5) / NODES) for node in range(NODES)])
        misfit = torch.stack([(self.inverse(node) - y) / ratio for node in nodes])
        weights = (-(nodes**2 + misfit**2) / 2).softmax(0)
        mean = (weights * nodes).sum(0)
        variance = (weights * (nodes - mean) ** 2).sum(0).clamp(1e-12, 0.99)
        return mean / (1 - variance), (variance / (1 - variance)).sqrt().detach()

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the clean items and the noise for x, (B, ...). Alpha and sigma must be > 0."""
        alpha, sigma = level.like(x)
        measured, deviation = self._measurement(x / alpha, sigma / alpha)
        deviation = deviation.clamp(*self._inner_span)
        top, bottom = deviation.flatten(1).amax(1), deviation.flatten(1).amin(1)
        estimate, settled = measured, torch.zeros_like(x, dtype=torch.bool)
        for rung in range(RUNGS):
            here, half_down = (
                top * (bottom / top) ** (step / (RUNGS - 1)) for step in (rung, rung + 0.5)
            )
            damped = estimate.lerp(measured, (per_item(here, x) / deviation).clamp(max=1))
            fresh = self.network(damped.where(settled, measured), Level.of(1.0, here), condition)
            estimate = estimate.where(settled, fresh.clean)
            settled = settled | (deviation > per_item(half_down, x))
        return Prediction.from_clean(self.inverse(estimate), x, level)
