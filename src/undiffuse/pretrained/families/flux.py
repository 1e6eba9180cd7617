"""FLUX.1, of Black Forest Labs 2024."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from undiffuse.core import Condition
from undiffuse.errors import InputError
from undiffuse.pretrained.families.base import Family, Size, embedded
from undiffuse.pretrained.families.shifting import shift

PATCH = 2
LATENTS, T5_TOKENS, GUIDANCE = 128, 512, 3.5  # The pipeline's defaults.


@dataclass(frozen=True)
class Flux(Family):
    """A flow-matching transformer over 2 x 2 latents.

    Attributes:
        weight: The guidance that the network is told, if it was distilled to take one, as dev was
            (Meng et al. 2023, arXiv:2210.03142). That needs no second prediction.
    """

    weight: float = GUIDANCE

    name, denoiser_part, flow, steps = "FluxPipeline", "transformer", True, 28
    encoders = "text_encoder", "text_encoder_2"

    @property
    def channels(self) -> int:
        return super().channels // PATCH**2

    @property
    def side_multiple(self) -> int:
        return PATCH * self.factor

    @property
    def size(self) -> Size:
        return (LATENTS * self.factor,) * 2

    @property
    def token_limit(self) -> tuple[str, int]:
        return "text_encoder_2", T5_TOKENS

    @property
    def distilled_guidance(self) -> dict[str, float]:
        return {"distilled": float(self.weight)} if self.settings()["guidance_embeds"] else {}

    @property
    def few_steps(self) -> int | None:
        """Four steps for schnell, which takes no guidance scale and does not shift its levels."""
        shifts = self.scheduler().config.use_dynamic_shifting
        return None if shifts or self.distilled_guidance else 4

    @property
    def guidance(self) -> float:
        return GUIDANCE if self.distilled_guidance else 1.0

    def guided(self, weight: float, negative: str | None) -> tuple[Self, float]:
        if self.distilled_guidance and negative is not None:
            raise InputError(
                "This model's guidance is distilled in, so it has no `negative_prompt`."
            )
        if not self.distilled_guidance and negative is None and weight > 1:
            warnings.warn("Without `negative_prompt`, this model has no `guidance`.", stacklevel=2)
        return replace(self, weight=weight), 1.0 if negative is None else max(weight, 1.0)

    def timestep_arguments(self, steps: int, latents: Size) -> dict[str, Any]:
        mu = shift(self.checkpoint, latents[0] * latents[1] // PATCH**2)
        return {"sigmas": np.linspace(1, 1 / steps, steps), "mu": mu}

    def text(self, prompt: str) -> Condition:
        tokens, pooled, _ = self.pipeline.encode_prompt(prompt, None, device=self.device)
        return embedded(tokens, pooled)

    def packed(self, latents: Tensor) -> Tensor:
        """Rearrange latents into a sequence of patches: (B, h w / 4, 4 C)."""
        return pixel_unshuffle(latents, PATCH).flatten(2).mT

    def unpacked(self, held: Tensor, size: Size) -> Tensor:
        return pixel_shuffle(held.mT.unflatten(2, [side // PATCH for side in size]), PATCH)

    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        tokens, (height, width) = condition.values("text"), x.shape[2:]
        axes = (torch.arange(n, device=x.device) for n in (1, height // PATCH, width // PATCH))
        output = self.network(
            hidden_states=self.packed(x),
            timestep=timestep / 1000,
            guidance=torch.full_like(timestep, self.weight) if self.distilled_guidance else None,
            encoder_hidden_states=tokens,
            pooled_projections=condition.values("vector"),
            txt_ids=timestep.new_zeros(tokens.shape[1], 3),
            img_ids=torch.cartesian_prod(*axes).float(),
        ).sample
        return self.unpacked(output, (height, width))


FAMILY = Flux
