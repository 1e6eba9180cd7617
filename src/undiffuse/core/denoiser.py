"""The one interface that networks, oracles, checkpoints and guidance all share."""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.level import Level, Prediction
from undiffuse.core.spectrum import Spectrum

Span = tuple[float, float]
EVERYWHERE: Span = (0.0, math.inf)


class Denoiser(nn.Module, ABC):
    """A module that maps a noisy batch and its level to a `Prediction`.

        denoiser(x, level, c) = (E[clean | x, c], E[noise | x, c])

    At alpha = 1 the first is the D(x; sigma) of Karras, Aittala, Aila and Laine 2022,
    arXiv:2206.00364, section 2. A subclass implements `forward`.

    Args:
        span: The lowest and the highest sigma / alpha that it knows.
        prior: A Gaussian that stands in for the data at the top of `span`. By default, N(0, I).
    """

    def __init__(self, span: Span = EVERYWHERE, prior: Spectrum | None = None) -> None:
        super().__init__()
        self.span = span
        self.prior = Spectrum() if prior is None else prior

    @abstractmethod
    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Estimate the clean items and the noise in x.

        Args:
            x: The noisy batch: (B, ...).
            level: Its level: one for all items, or one for each.
            condition: A `Condition`, a tensor that is short for one, or None.

        Returns:
            The pair of estimates, each (B, ...).
        """

    if TYPE_CHECKING:
        __call__ = forward

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Where sampling starts: standard normal `noise`, (B, ...), as the prior at `level`."""
        return self.prior.start(noise, level, condition)


class Clipped(Denoiser):
    """A denoiser whose clean estimate is kept within the data's range.

        clean = clamp(inner's clean, low, high),    noise = (x - alpha clean) / sigma

    Saharia et al. 2022, arXiv:2205.11487, call this static thresholding.

    Args:
        inner: The denoiser to wrap.
        low: The lowest value. It broadcasts against an item.
        high: The highest value, likewise.
    """

    def __init__(self, inner: Denoiser, low: Tensor, high: Tensor) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.low, self.high = inner, low, high

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """The clipped pair for x: (B, ...). It needs sigma > 0."""
        clean = self.inner(x, level, condition).clean
        return Prediction.from_clean(clean.clamp(self.low.to(x), self.high.to(x)), x, level)
