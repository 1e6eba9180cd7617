"""Stable Diffusion 3 and 3.5: Esser et al. 2024, arXiv:2403.03206."""

from typing import Any

from torch import Tensor

from undiffuse.core import Condition
from undiffuse.pretrained.families.base import Family, Size, embedded
from undiffuse.pretrained.families.shifting import shift

T5_TOKENS = 256  # The pipeline's default.


class StableDiffusion3(Family):
    """A transformer over patches and text, trained by flow matching. It can do without its T5."""

    name, denoiser_part, flow, steps = "StableDiffusion3Pipeline", "transformer", True, 28
    encoders = "text_encoder", "text_encoder_2", "text_encoder_3"
    optional_encoders = ("text_encoder_3",)

    @property
    def few_steps(self) -> int | None:
        return 4 if self.is_named_turbo else None

    @property
    def guidance(self) -> float:
        return 7.0

    @property
    def side_multiple(self) -> int:
        return int(self.factor * self.settings()["patch_size"])

    @property
    def max_side(self) -> int | None:
        places = self.settings()["pos_embed_max_size"]
        return places and places * self.side_multiple

    @property
    def token_limit(self) -> tuple[str, int]:
        encoder, most = super().token_limit
        return encoder, T5_TOKENS if encoder == "text_encoder_3" else most

    def timestep_arguments(self, steps: int, latents: Size) -> dict[str, Any]:
        patches = latents[0] * latents[1] // self.settings()["patch_size"] ** 2
        return super().timestep_arguments(steps, latents) | {"mu": shift(self.checkpoint, patches)}

    def text(self, prompt: str) -> Condition:
        options = {"device": self.device, "do_classifier_free_guidance": False}
        tokens, _, pooled, _ = self.pipeline.encode_prompt(prompt, None, None, **options)
        return embedded(tokens, pooled)

    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        return self.network(
            hidden_states=x,
            timestep=timestep,
            encoder_hidden_states=condition.values("text"),
            pooled_projections=condition.values("vector"),
        ).sample


FAMILY = StableDiffusion3
