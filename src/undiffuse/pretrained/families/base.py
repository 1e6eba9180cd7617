"""`Family`, the adapter for one class of diffusers pipeline, and the registry of families."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from types import MappingProxyType
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.errors import InputError
from undiffuse.kinds.latent.autoencoder import Autoencoder, FromDiffusers, downsampling_factor
from undiffuse.pretrained.families.checkpoint import Checkpoint
from undiffuse.pretrained.families.loading import load_pipeline
from undiffuse.pretrained.lora.loading import LoRA
from undiffuse.registry import Registry
from undiffuse.runtime.devices import pick_precision

Size = tuple[int, int]  # A height and a width.
AUTOENCODERS = ("AutoencoderKL", "VQModel")


@dataclass(frozen=True)
class Family(ABC):
    """A checkpoint of one class of diffusers pipeline: a network on a schedule, behind a codec.

    A subclass states that class's defaults, and how its network is called. Whatever else a pipeline
    does is left to this library's own solvers and guidance. No weight is read before it is used.

    Attributes:
        name: The pipeline's class, which is its name in `FAMILIES`.
        denoiser_part: The name of the part that is the denoising network.
        autoencoder_part: The name of the part that is the autoencoder.
        encoders: The names of the text encoders. Each has a tokenizer of the like name.
        optional_encoders: The text encoders that a checkpoint may lack.
        arguments: Further arguments of the pipeline's constructor.
        scheduler_overrides: The entries that the pipeline overrides in its scheduler's config.
        flow: Whether it predicts the velocity of alpha = 1 - t, sigma = t. Otherwise its schedule
            is DDPM's, with its scheduler's betas.
        steps: The pipeline's default count of steps.
        precision: The weights' precision, as a name for `pick_precision`. None suits the device.
        loras: The LoRAs that are loaded into the pipeline.
        left_out: The networks whose weights are not loaded, as a stage of training needs none.
        encoded: The conditions of some prompts, for use while the text encoders are left out.
    """

    checkpoint: Checkpoint
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    precision: str | None = None
    loras: tuple[LoRA, ...] = ()
    left_out: tuple[str, ...] = ()
    encoded: Mapping[str, Condition] = field(default_factory=dict)

    name: ClassVar[str]
    denoiser_part: ClassVar[str] = "unet"
    autoencoder_part: ClassVar[str] = "vae"
    encoders: ClassVar[tuple[str, ...]] = ()
    optional_encoders: ClassVar[tuple[str, ...]] = ()
    arguments: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    scheduler_overrides: ClassVar[MappingProxyType[str, Any]] = MappingProxyType({})
    flow: ClassVar[bool] = False
    steps: ClassVar[int] = 50

    # What the configs say.

    def _cached(self, name: str, make: Any) -> Any:
        if name not in self.checkpoint.cache:
            self.checkpoint.cache[name] = make()
        return self.checkpoint.cache[name]

    def settings(self, part: str | None = None) -> dict[str, Any]:
        """Return the config of a part, by default that of the denoising network."""
        part = part or self.denoiser_part
        return self._cached(f"{part}/config", lambda: self.checkpoint.settings(part))

    @property
    def present_encoders(self) -> list[str]:
        """The text encoders that the checkpoint has, or that its pipeline cannot do without."""
        return [
            e for e in self.encoders if self.checkpoint.has(e) or e not in self.optional_encoders
        ]

    @property
    def networks(self) -> list[str]:
        """The names of all parts that have weights."""
        return [self.denoiser_part, self.autoencoder_part, *self.present_encoders]

    @property
    def digest(self) -> str:
        """The hash of the denoising network's weights."""
        return self.checkpoint.digest(self.denoiser_part)

    def scheduler(self, **changes: Any) -> Any:
        """Build the checkpoint's scheduler as its pipeline would, with any `changes`."""
        return self.checkpoint.scheduler(**self.scheduler_overrides | changes)

    def faults(self) -> Iterator[str]:
        """Yield each reason in the configs why the checkpoint cannot be run."""
        if (sort := self.checkpoint.class_name(self.autoencoder_part)) not in AUTOENCODERS:
            yield f"its autoencoder is a {sort}"
        if self.settings(self.autoencoder_part)["out_channels"] != 3:
            yield "its pictures do not have three colours"
        if self.channels != self.settings(self.autoencoder_part)["latent_channels"]:
            yield "its network takes more than the latents, as those for inpainting or control do"

    @property
    def channels(self) -> int:
        """The number of latent channels."""
        return int(self.settings()["in_channels"])

    @property
    def factor(self) -> int:
        """The number of pixels along each side that one latent covers."""
        return downsampling_factor(self.settings(self.autoencoder_part))

    @property
    def side_multiple(self) -> int:
        """Image sides must be divisible by this number."""
        return self.factor

    @property
    def size(self) -> Size:
        """The default height and width of an image, in pixels."""
        side = self.settings()["sample_size"]
        height, width = side if isinstance(side, list | tuple) else (side, side)
        return height * self.factor, width * self.factor

    @property
    def max_side(self) -> int | None:
        """The longest side of an image in pixels, if the network has a limit."""
        return None

    @property
    def resizable(self) -> bool:
        """Whether the network takes other image sizes than its default."""
        return True

    @property
    def is_named_turbo(self) -> bool:
        """Whether the checkpoint's name says Turbo, which no config of such a model does."""
        names = self.checkpoint.source, str(self.checkpoint.index.get("_name_or_path"))
        return any("turbo" in PurePath(name).name.lower() for name in names)

    @property
    def few_steps(self) -> int | None:
        """The steps that the checkpoint was distilled for, if it was. It then takes no guidance."""
        return None

    @property
    def guidance(self) -> float:
        """The pipeline's default guidance scale."""
        return 1.0

    @property
    def classes(self) -> list[list[str]]:
        """The names of each class, for a class-conditional network."""
        return []

    def timestep_arguments(self, steps: int, latents: Size) -> dict[str, Any]:
        """Return the arguments that the pipeline gives its scheduler's `set_timesteps`."""
        return {"num_inference_steps": steps}

    # The networks.

    def whole(self) -> Self:
        """Return the family with all of its networks, at its usual precision."""
        return replace(self, precision=None, left_out=(), encoded={})

    def on(self, device: torch.device) -> Self:
        return replace(self, device=device)

    @property
    def dtype(self) -> torch.dtype:
        """The weights' type: by default float32 on a CPU, else native bfloat16, else float16."""
        if self.checkpoint.dtype:
            return self.checkpoint.dtype
        if self.precision not in (None, "auto") or self.device.type == "cpu":
            return pick_precision(self.precision or "float32", self.device)
        native = pick_precision("auto", self.device) == torch.bfloat16
        return torch.bfloat16 if native else torch.float16

    def tokenizer(self, encoder: str) -> Any:
        part = encoder.replace("text_encoder", "tokenizer")
        tokenizer = self._cached(part, lambda: self.checkpoint.tokenizer(part))
        if most := self.checkpoint.config(encoder).get("max_position_embeddings"):
            tokenizer.model_max_length = min(tokenizer.model_max_length, most)
        return tokenizer

    @property
    def pipeline(self) -> Any:
        """The diffusers pipeline. Only the latest device, precision and LoRAs stay loaded."""
        state = self.device, self.dtype, self.loras, self.left_out
        return self.checkpoint.pipeline(state, lambda: load_pipeline(self))

    def compile(self, **options: Any) -> None:
        """Have the denoising network compiled, when it is next loaded."""
        self.checkpoint.refuse_change("compile")
        self.checkpoint.cache |= {"compiling": options, "state": None}

    def _make_room(self) -> None:
        """Send the networks of an offloaded pipeline back from the card, before another comes."""
        if getattr(self.pipeline, "_all_hooks", None):
            self.pipeline.maybe_free_model_hooks()

    @property
    def network(self) -> Any:
        return getattr(self.pipeline, self.denoiser_part)

    @abstractmethod
    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        """Return the network's output for latents x, (B, C, h, w), at its `timestep`, (B,)."""

    def packed(self, latents: Tensor) -> Tensor:
        """Rearrange latents, (B, C, h, w), into the layout in which the pipeline holds them."""
        return latents

    def unpacked(self, held: Tensor, size: Size) -> Tensor:
        """Undo `packed`, for latents of that height and width."""
        return held

    # Conditions.

    def guided(self, weight: float, negative: str | None) -> tuple[Self, float]:
        """Return the family to call for a guidance scale, and the weight of `ClassifierFree`.

        As in diffusers, any weight up to 1 is no guidance.
        """
        return self, max(weight, 1.0)

    @property
    def distilled_guidance(self) -> dict[str, float]:
        """The guidance scale that the network takes as an input, if it was distilled to."""
        return {}

    @property
    def token_limit(self) -> tuple[str, int]:
        """The name of the text encoder that reads the most tokens, and their number."""
        return self.present_encoders[-1], self.tokenizer(self.present_encoders[-1]).model_max_length

    def check_length(self, prompt: str, name: str) -> None:
        """Refuse a prompt whose end no encoder would read. `name` is what the message calls it."""
        encoder, most = self.token_limit
        if (count := len(self.tokenizer(encoder)(prompt, verbose=False).input_ids)) > most:
            raise InputError(
                f"{name} is too long: {prompt[:40]!r}... has {count:,} tokens, and this model "
                f"reads {most}. Shorten it."
            )

    def text(self, prompt: str) -> Condition:
        """Encode a prompt as the pipeline does, into the condition of one item."""
        raise NotImplementedError

    @torch.no_grad()
    def embedding(self, prompt: str) -> Condition:
        """Return a prompt's condition: from `encoded`, or else by the text encoders."""
        if prompt in self.encoded:
            return self.encoded[prompt]
        self._make_room()
        return self.text(prompt)

    def negative(self, prompt: str | None) -> Condition:
        """Return the condition that guidance steers away from, for one item."""
        return self.embedding(prompt or "")

    # The codec.

    @property
    def scaling_factor(self) -> float:
        """The factor by which the autoencoder's latents are multiplied for the network."""
        return float(self.settings(self.autoencoder_part)["scaling_factor"])

    def _latent_moments(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return centre and spread. The network sees (autoencoder's latents - centre) / spread."""
        config = self.settings(self.autoencoder_part)
        centre = like.new_tensor(config.get("latents_mean") or config.get("shift_factor") or 0.0)
        spread = like.new_tensor(config.get("latents_std") or 1.0) / self.scaling_factor
        return centre.reshape(-1, 1, 1), spread.reshape(-1, 1, 1)

    @property
    def autoencoder(self) -> Autoencoder:
        """The pipeline's autoencoder."""
        self._make_room()
        network = FromDiffusers(getattr(self.pipeline, self.autoencoder_part))
        return Autoencoder(network, placed=True)

    def scaled(self, latents: Tensor) -> Tensor:
        """Return the autoencoder's own latents, (B, C, h, w), as the network sees them."""
        centre, spread = self._latent_moments(latents)
        return (latents - centre) / spread

    def encode(self, pixels: Tensor) -> Tensor:
        """Return the latents that the network sees, for pixels from -1 to 1, (B, 3, H, W)."""
        return self.scaled(self.autoencoder.encode(pixels.to(self.device)))

    def decode(self, x: Tensor) -> Tensor:
        """Return the pixels from -1 to 1 for the latents x that the network sees."""
        centre, spread = self._latent_moments(x)
        return self.autoencoder.decode((centre + spread * x).to(self.device))


def embedded(tokens: Tensor, pooled: Tensor | None = None) -> Condition:
    """Make a condition of a text's embeddings, (1, L, D), and any pooled vector, (1, C)."""
    return Condition.of(text=tokens, **({} if pooled is None else {"vector": pooled}))


_MODULES = {
    "StableDiffusionPipeline": "stable_diffusion",
    "StableDiffusionXLPipeline": "stable_diffusion_xl",
    "StableDiffusion3Pipeline": "stable_diffusion_3",
    "FluxPipeline": "flux",
    "DiTPipeline": "dit",
    "LDMPipeline": "latent_diffusion",
}
FAMILIES: Registry[type[Family]] = Registry(
    "family of checkpoints",
    "undiffuse.families",
    {name: f"undiffuse.pretrained.families.{module}:FAMILY" for name, module in _MODULES.items()},
)
"""The families, by the class that a checkpoint's `model_index.json` names."""
