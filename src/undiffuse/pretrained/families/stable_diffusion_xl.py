"""Stable Diffusion XL: Podell et al. 2023, arXiv:2307.01952."""

from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.pretrained.families.base import embedded
from undiffuse.pretrained.families.stable_diffusion import StableDiffusion


class StableDiffusionXL(StableDiffusion):
    """A U-Net with two text encoders, which is also given the image's size and crop."""

    name = "StableDiffusionXLPipeline"
    encoders, optional_encoders = ("text_encoder", "text_encoder_2"), ("text_encoder",)
    arguments = MappingProxyType({"add_watermarker": False})
    scheduler_overrides = MappingProxyType({})

    @property
    def guidance(self) -> float:
        return 5.0

    def text(self, prompt: str) -> Condition:
        options = {"device": self.device, "do_classifier_free_guidance": False}
        tokens, _, pooled, _ = self.pipeline.encode_prompt(prompt, **options)
        return embedded(tokens, pooled)

    def negative(self, prompt: str | None) -> Condition:
        condition = super().negative(prompt)
        if prompt is None and self.checkpoint.index.get("force_zeros_for_empty_prompt", True):
            return embedded(*(torch.zeros_like(condition.values(k)) for k in ("text", "vector")))
        return condition

    def _added(self, x: Tensor, condition: Condition) -> dict[str, Any]:
        size = [side * self.factor for side in x.shape[2:]]
        framing = x.new_tensor([*size, 0, 0, *size])  # The original, the crop's corner, the target.
        return {"text_embeds": condition.values("vector"), "time_ids": framing.expand(len(x), -1)}


FAMILY = StableDiffusionXL
