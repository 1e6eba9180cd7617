"""Starting a diffusion model's samples from a mixture that was fitted to its data.

At high noise levels a sample's class and layout are decided. A small network gets their shares
wrong, while a mixture of Gaussians has them right from a few seconds of fitting. So sampling begins
with a draw of the noised mixture, at the lowest level at which that can stand in for the data.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.distillation.components import Components
from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.parts.samplers import Sampler, Solving
from undiffuse.settings import Sampling

MIXTURE = "mixture"  # The name of the attachment, and of this choice of `start`.
# Stated noise may come from `encode`, and the others need the levels above the mixture's.
FROM_THE_TOP = ("noise", "from_", "grid", "wrap", "reward", "guidance_interval")
STEPS, STEPS_FROM_THE_TOP = 12, 18  # From a mixture the way is shorter, and more gained nothing.


class _StartingFrom(Denoiser):
    """A denoiser with another prior."""

    def __init__(self, inner: Denoiser, prior: Components) -> None:
        super().__init__(inner.span, prior)
        self.inner = inner

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        return self.inner(x, level, condition)


class Mixture(NamedTuple):
    """The mixture `prior` that sampling starts from, at the sigma / alpha `ratio`."""

    prior: Components
    ratio: float

    def tensors(self) -> dict[str, Tensor]:
        """Return the named tensors that a model folder stores."""
        return self.prior.state_dict() | {"ratio": torch.tensor(self.ratio, dtype=torch.float64)}

    @classmethod
    def of(cls, model: ModelParts) -> Self:
        """Rebuild a model's mixture on its device."""
        tensors = dict(model.attachments[MIXTURE])
        try:
            ratio, (count, rank) = float(tensors.pop("ratio")), tensors["variances"].shape
            with torch.device("meta"):
                prior = Components(model.codec.layout.shape, count, rank, len(model.config.classes))
            prior.load_state_dict(tensors, assign=True)
        except (LookupError, ValueError, RuntimeError) as error:
            raise InputError(f"{MIXTURE}.safetensors does not fit the model.") from error
        return cls(prior.to(model.device), ratio)

    def starting(self, denoiser: Denoiser) -> Denoiser:
        """Return `denoiser`, with this mixture as its prior."""
        return _StartingFrom(denoiser, self.prior)


def find_mixture(model: ModelParts, settings: Sampling) -> Mixture | None:
    """Return the mixture that a call's samples start from, or None for the model's Gaussian."""
    has_one = MIXTURE in model.attachments
    if settings.start == MIXTURE:
        if not has_one:
            raise InputError("This model has no mixture to start from: leave `start` out.")
        settings.refuse(["from_", "grid"], "decides where sampling starts: leave `start` out")
        return Mixture.of(model)
    return Mixture.of(model) if has_one and not settings.stated("start", *FROM_THE_TOP) else None


def sampler_for(model: ModelParts, mixture: Mixture | None) -> Sampler:
    """Return a model's sampler for a call that starts from `mixture`, or else from the top."""
    sampler = model.config.sampler
    if MIXTURE not in model.attachments or not isinstance(sampler, Solving):
        return sampler
    if mixture:
        return replace(sampler, span=(sampler.span[0], mixture.ratio), grid="short")
    return replace(sampler, steps=STEPS_FROM_THE_TOP)
