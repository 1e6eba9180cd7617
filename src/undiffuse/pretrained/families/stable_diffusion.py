"""Stable Diffusion 1 and 2: Rombach et al. 2022, arXiv:2112.10752."""

import re
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any, ClassVar

from torch import Tensor

from undiffuse.core import Condition
from undiffuse.pretrained.families.base import Family, Size, embedded


class StableDiffusion(Family):
    """A U-Net that attends to CLIP's embeddings. The pipeline's safety checker is not loaded."""

    name = "StableDiffusionPipeline"
    encoders: ClassVar[tuple[str, ...]] = ("text_encoder",)
    arguments = MappingProxyType(
        {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    )

    scheduler_overrides = MappingProxyType({"steps_offset": 1, "clip_sample": False})

    @property
    def size(self) -> Size:
        """The default image size. Configs from before diffusers 0.9 may understate 64 latents."""
        old = re.match(r"0\.[0-8]\.", str(self.settings().get("_diffusers_version")))
        height, width = (max(side, 64 * self.factor if old else 0) for side in super().size)
        return height, width

    @property
    def few_steps(self) -> int | None:
        """One step for Turbo (Sauer et al. 2023, arXiv:2311.17042), as its scheduler shows.

        That starts at the last timestep, and is ancestral unless the model's name says Turbo.
        """
        scheduler = self.scheduler()
        trailing = scheduler.config.get("timestep_spacing") == "trailing"
        plain = scheduler.config.get("prediction_type") == "epsilon"
        ancestral = type(scheduler).__name__ == "EulerAncestralDiscreteScheduler"
        return 1 if trailing and plain and (ancestral or self.is_named_turbo) else None

    @property
    def guidance(self) -> float:
        return 7.5

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.settings().get("time_cond_proj_dim"):
            yield "it is a latent consistency model"

    def text(self, prompt: str) -> Condition:
        return embedded(self.pipeline.encode_prompt(prompt, self.device, 1, False)[0])

    def _added(self, x: Tensor, condition: Condition) -> dict[str, Any] | None:
        """Return the further conditions that the U-Net adds to its time embedding."""
        return None

    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        added = self._added(x, condition)
        return self.network(x, timestep, condition.values("text"), added_cond_kwargs=added).sample


FAMILY = StableDiffusion
