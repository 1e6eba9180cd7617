"""Building the guided denoiser that a call's settings ask for."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor

from undiffuse.core import Condition, Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.parts.generation.mixture import MIXTURE, Mixture
from undiffuse.runtime.devices import pick_precision
from undiffuse.sampling import Autoguided, ClassifierFree, Limited
from undiffuse.sampling.guidance import WithDefaultCondition
from undiffuse.settings import Sampling
from undiffuse.settings.shared import UNGUIDED

GUIDE = "guide"  # The attachment that holds a model's early weights, if it is guided by them.


def _check_guide(model: ModelParts, guide: ModelParts) -> None:
    """Refuse a guide that does not encode data, labels and conditions exactly as the model does."""
    guide.require_score("Guiding")
    ours, theirs = ((m.codec, [*m.config.classes], m.config.condition) for m in (model, guide))
    if ours != theirs:
        raise InputError(
            "`guide` must be trained on the same data and labels, with the same `seed` and "
            "`holdout`."
        )


class _Unconditional(Denoiser):
    """A denoiser that ignores its condition."""

    def __init__(self, inner: Denoiser) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner = inner

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        return self.inner(x, level, Condition.read(condition).absent())


def _early(model: ModelParts, plain: Denoiser) -> Denoiser:
    """Return the unconditional model from early in the run, which serves both sorts of guidance."""
    early = copy.deepcopy(plain)
    try:
        early.load_state_dict(model.attachments[GUIDE])
    except RuntimeError as error:
        raise InputError(f"{GUIDE}.safetensors does not fit the model's network.") from error
    return _Unconditional(early)


def unguided(model: ModelParts, settings: Sampling) -> Denoiser:
    """Return the model's denoiser at the precision that was asked for, by default float32."""
    return model.denoiser.at_precision(
        pick_precision(settings.precision or "float32", model.device)
    )


def guided(
    model: ModelParts,
    plain: Denoiser,
    settings: Sampling,
    draws_own: bool = False,
    negative: Callable[[], Condition] | None = None,
) -> tuple[Denoiser, dict[str, Any]]:
    """Return `plain` with guidance, and a description that tells its ODE from any other.

    The settings' `guide` must have been loaded. Stated noise is by default unguided, so that it can
    come from `encode`.

    Args:
        draws_own: Whether every sample has a condition that the model draws for itself.
        negative: Gives the condition of one item to steer away from, such as a negative prompt.
    """
    usual = model.config.sampler.usual_guidance if settings.noise is None else 1.0
    weight = usual if settings.guidance is None else settings.guidance
    if weight == 1:
        settings.refuse(["guidance_interval"], UNGUIDED)
        return plain, {}
    description: dict[str, Any] = {"weight": float(weight)}
    if isinstance(guide := settings.guide, ModelParts):
        _check_guide(model, guide)
        denoiser: Denoiser = Autoguided(plain, guide.denoiser, weight)
        description["guide"] = guide.digest()
    elif negative:
        denoiser = ClassifierFree(WithDefaultCondition(plain, cache(negative)), weight)
    elif GUIDE in model.attachments:
        denoiser = Autoguided(plain, _early(model, plain), weight)
        description["guide"] = "early"
        if MIXTURE in model.attachments and not settings.guidance_interval:
            # The early weights have hardly learned the levels above, and would skew the samples.
            denoiser = Limited(denoiser, plain, (0.0, 1.001 * Mixture.of(model).ratio))
    elif model.config.classes or settings.condition is not None or draws_own:
        denoiser = ClassifierFree(plain, weight)
    else:
        raise InputError("`guidance` needs labels, a `condition`, or a weaker model as `guide`.")
    if settings.guidance_interval:
        denoiser = Limited(denoiser, plain, settings.guidance_interval)
        description["interval"] = [float(end) for end in settings.guidance_interval]
    return denoiser, description


class _UsersDenoiser(Denoiser):
    """A user's function or module as a denoiser, whose output is checked.

    Args:
        function: It takes x, a level and a condition, and returns a `Prediction`.
        like: The denoiser whose span and prior to use.
    """

    def __init__(self, function: Callable[..., Any], like: Denoiser) -> None:
        super().__init__(like.span, like.prior)
        self.function = function

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        prediction = self.function(x, level, condition)
        if not isinstance(prediction, Prediction):
            raise InputError(
                "The denoiser from `wrap` must return a Prediction, not a "
                f"{type(prediction).__name__}: use Prediction.from_clean(clean, x, level)."
            )
        return prediction


def wrapped(denoiser: Denoiser, wrap: Callable[[Denoiser], Any]) -> Denoiser:
    """Apply the user's `wrap`. If it returns a plain function, `denoiser` lends that its prior."""
    result = wrap(denoiser)
    if not callable(result):
        raise InputError(
            "`wrap` must return a Denoiser, or a function of x, a level and a condition, not a "
            f"{type(result).__name__}."
        )
    return _UsersDenoiser(result, result if isinstance(result, Denoiser) else denoiser)
