"""Widening posteriors that held-out simulations show to be too narrow."""

from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning


class Widened(Denoiser):
    """A denoiser whose every mode is `factor` times as wide as that of `inner`.

        clean = inner's clean at (alpha, sigma / factor)

    A Gaussian's estimate depends only on its standard deviation over sigma, so this is exact for
    separate Gaussian modes. Scaling samples around their mean would move the modes instead.
    """

    def __init__(self, inner: Denoiser, factor: float) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.factor = inner, factor

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        inner = self.inner(x, Level(level.alpha, level.sigma / self.factor), condition)
        return Prediction(inner.clean, inner.noise / self.factor)
