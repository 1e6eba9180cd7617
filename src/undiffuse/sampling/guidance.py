"""Guidance, which pushes a prediction away from a weaker one.

Both predictions mix to x, so the guided one does too.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from undiffuse.core import Condition, Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import is_texts
from undiffuse.core.denoiser import Span, require_denoiser
from undiffuse.core.level import per_item
from undiffuse.errors import InputError


def _for_batch(negative: Any, positive: Any, count: int) -> Any:
    """Return the negative condition of `count` items, in the form of their own one, `positive`."""
    if isinstance(negative, Mapping) and isinstance(positive, Mapping):
        given = {key: _for_batch(v, positive.get(key), count) for key, v in negative.items()}
        return {**positive, **given}
    if isinstance(negative, Condition):
        return Condition.read(positive) | negative.map(lambda t: t.expand(count, *t.shape[1:]))
    if is_texts(positive) and (isinstance(negative, str) or is_texts(negative)):
        texts = [negative] if isinstance(negative, str) else negative
        return texts * len(positive) if len(texts) == 1 else texts
    if isinstance(negative, list | tuple) and isinstance(positive, list | tuple):
        return [_for_batch(*pair, count) for pair in zip(negative, positive, strict=True)]
    if not isinstance(positive, Tensor) or not isinstance(negative, Tensor | int | float):
        return negative
    if not isinstance(negative, Tensor):
        return torch.full_like(positive, negative)
    negative = negative.to(positive.device)
    negative = negative[None] if negative.ndim < positive.ndim else negative
    if positive.shape[:1] != (count,):
        return negative
    if len(negative) not in (1, count):
        raise InputError(
            f"`negative` is for {len(negative)} items and the batch has {count}: give one for all "
            "items or one for each. Tiles have their own batch, so guide outside of Tiled."
        )
    return negative.expand(count, *negative.shape[1:])


class ClassifierFree(Denoiser):
    """Classifier-free guidance: away from the same denoiser's prediction without the condition.

        guided = unconditional + weight (conditional - unconditional)

    Ho and Salimans 2022, arXiv:2207.12598, eq. 6, whose w is `weight` - 1.

    Args:
        inner: A denoiser that was trained both with its condition and without.
        weight: 1 is no guidance. More trades variety for typicality.
        negative: What stood for no condition in training, or a negative prompt, in the form of the
            condition: for one item or for each. A number fills a tensor, and keys that a dict
            leaves out keep the condition's values. Without it, the network is called with no
            condition at all, or with a `Condition` whose parts are not given.
    """

    def __init__(self, inner: Denoiser, weight: float, negative: Any = None) -> None:
        super().__init__(require_denoiser(inner).span, inner.prior)
        self.inner, self.weight = inner, weight
        self._negative = [negative]  # In a list, so that a learned one is not registered again.
        self.tied_to_batch = negative is not None

    def _in_one_call(self, x: Tensor, level: Level, condition: Condition) -> Iterable[Any]:
        """Return the estimates without and with a `Condition`, from a batch of twice the size."""
        if level.sigma.ndim:
            level = Level(level.alpha.repeat(2), level.sigma.repeat(2))
        both = self.inner(torch.cat([x, x]), level, Condition.join([condition.absent(), condition]))
        return ((estimate[: len(x)], estimate[len(x) :]) for estimate in both)

    def _unconditional(self, x: Tensor, level: Level, condition: Conditioning) -> Prediction:
        (negative,) = self._negative
        if negative is not None:
            if isinstance(negative, Mapping) != isinstance(condition, Mapping):
                raise InputError("`negative` and the condition must both be dicts, or neither.")
            return self.inner(x, level, _for_batch(negative, condition, len(x)))
        try:
            return self.inner(x, level, None)
        except (TypeError, AttributeError) as error:  # The call with the condition has worked.
            raise InputError(
                "The network cannot be called without its condition: give ClassifierFree a "
                "`negative`, such as the empty prompt's tokens or the class that means none."
            ) from error

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        """Predict the guided pair for x (B, ...)."""
        if condition is None:
            raise InputError("Classifier-free guidance needs a condition, such as a label.")
        if isinstance(condition, Condition) and not self.tied_to_batch:
            pairs = self._in_one_call(x, level, condition)
        else:  # The two conditions need not have one shape, or be tensors at all.
            conditional = self.inner(x, level, condition)
            pairs = zip(self._unconditional(x, level, condition), conditional, strict=True)
        return Prediction(*(weak.lerp(strong, self.weight) for weak, strong in pairs))


class WithDefaultCondition(Denoiser):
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
