"""Guidance, which pushes a prediction away from a weaker one.

Both predictions mix to x, so the guided one does too.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning, doubled
from undiffuse.core.denoiser import Span
from undiffuse.core.level import per_item
from undiffuse.errors import InputError


class ClassifierFree(Denoiser):
    """Guide away from the same denoiser's prediction without the label.

        guided = unconditional + weight (conditional - unconditional)

    Ho and Salimans 2022, arXiv:2207.12598, eq. 6, whose w is `weight` - 1.

    Args:
        inner: A denoiser that was trained both with its condition and without.
        weight: 1 is no guidance. More trades variety for typicality.
    """

    def __init__(self, inner: Denoiser, weight: float) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.weight = inner, weight

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the guided pair for x (B, ...), by one call on a batch of twice the size."""
        if condition is None:
            raise InputError("Classifier-free guidance needs a label for each item.")
        if level.sigma.ndim:
            level = Level(level.alpha.repeat(2), level.sigma.repeat(2))
        both = self.inner(torch.cat([x, x]), level, doubled(condition))
        halves = ((estimate[: len(x)], estimate[len(x) :]) for estimate in both)
        return Prediction(*(weak.lerp(strong, self.weight) for weak, strong in halves))


class Otherwise(Denoiser):
    """A denoiser that is told a stand-in wherever its condition is absent.

    Under `ClassifierFree`, guidance then pushes away from that: a negative prompt, or a null class.

    Args:
        inner: A denoiser that needs its condition for every item.
        stand_in: Gives the condition of one item.
    """

    def __init__(self, inner: Denoiser, stand_in: Callable[[], Condition]) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.stand_in = inner, stand_in

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for x (B, ...)."""
        return self.inner(x, level, Condition.read(condition).otherwise(self.stand_in()))


class Autoguided(Denoiser):
    """Guide away from the prediction of a smaller or less trained model.

        guided = weak + weight (inner - weak)

    Karras et al. 2024, arXiv:2406.02507.

    Args:
        inner: The main denoiser.
        weak: A worse denoiser of the same data. It gets the same condition.
        weight: 1 is no guidance.
    """

    def __init__(self, inner: Denoiser, weak: Denoiser, weight: float) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner, self.weak, self.weight = inner, weak, weight

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the guided pair for x (B, ...), by one call of each denoiser."""
        pairs = zip(self.weak(x, level, condition), self.inner(x, level, condition), strict=True)
        return Prediction(*(weak.lerp(strong, self.weight) for weak, strong in pairs))


class Limited(Denoiser):
    """Apply guidance only in an interval of levels.

        prediction = guided if low <= sigma / alpha <= high, else plain

    Kynkäänniemi et al. 2024, arXiv:2404.07724.

    Args:
        guided: The denoiser within the interval.
        plain: The denoiser outside it.
        interval: The values low and high.
    """

    def __init__(self, guided: Denoiser, plain: Denoiser, interval: Span) -> None:
        super().__init__(plain.span, plain.prior)
        self.guided, self.plain, self.interval = guided, plain, interval

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the pair for x (B, ...). With a level for each item, it calls both."""
        inside = (self.interval[0] <= level.ratio) & (level.ratio <= self.interval[1])
        if inside.ndim == 0:
            return (self.guided if inside else self.plain)(x, level, condition)
        pairs = zip(self.plain(x, level, condition), self.guided(x, level, condition), strict=True)
        return Prediction(*(plain.lerp(guided, per_item(inside, x)) for plain, guided in pairs))
