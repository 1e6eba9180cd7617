"""What a family of checkpoints is, and the table of their names."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.errors import InputError, optional
from undiffuse.pretrained.families.checkpoint import Checkpoint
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
        denoising: The part that is the denoising network.
        autoencoding: The part that is the autoencoder.
        encoders: The parts that encode text. Each has a tokenizer of the like name.
        dispensable: Those of them that a checkpoint may lack.
        arguments: What else the pipeline's class is built with.
        repairs: What that class overrides in its scheduler's config.
        flow: Whether it predicts the velocity of alpha = 1 - t, sigma = t. Otherwise its schedule
            is DDPM's, with its scheduler's betas.
        steps: The pipeline's default count of steps.
        precision: Of the weights: a name for `pick_precision`, or None for what the device suits.
    """

    checkpoint: Checkpoint
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    precision: str | None = None

    name: ClassVar[str]
    denoising: ClassVar[str] = "unet"
    autoencoding: ClassVar[str] = "vae"
    encoders: ClassVar[tuple[str, ...]] = ()
    dispensable: ClassVar[tuple[str, ...]] = ()
    arguments: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    repairs: ClassVar[MappingProxyType[str, Any]] = MappingProxyType({})
    flow: ClassVar[bool] = False
    steps: ClassVar[int] = 50

    # What the configs say.

    def _kept(self, name: str, make: Any) -> Any:
        if name not in self.checkpoint.held:
            self.checkpoint.held[name] = make()
        return self.checkpoint.held[name]

    def settings(self, part: str | None = None) -> dict[str, Any]:
        """The config of a part, by default the denoising network."""
        part = part or self.denoising
        return self._kept(f"{part}/config", lambda: self.checkpoint.settings(part))

    @property
    def present(self) -> list[str]:
        """The text encoders that it has, or cannot do without."""
        return [e for e in self.encoders if self.checkpoint.has(e) or e not in self.dispensable]

    @property
    def networks(self) -> list[str]:
        """All parts that have weights."""
        return [self.denoising, self.autoencoding, *self.present]

    @property
    def digest(self) -> str:
        """Of the denoising network's weights."""
        return self.checkpoint.digest(self.denoising)

    def scheduler(self, **changes: Any) -> Any:
        """A new one, as the pipeline would have it."""
        return self.checkpoint.scheduler(**self.repairs | changes)

    def faults(self) -> Iterator[str]:
        """Why the checkpoint cannot be run, by its configs."""
        if (sort := self.checkpoint.class_name(self.autoencoding)) not in AUTOENCODERS:
            yield f"its autoencoder is a {sort}"
        if self.settings(self.autoencoding)["out_channels"] != 3:
            yield "its pictures do not have three colours"
        if self.channels != self.settings(self.autoencoding)["latent_channels"]:
            yield "its network takes more than the latents, as those for inpainting or control do"

    @property
    def channels(self) -> int:
        """Of the latents."""
        return int(self.settings()["in_channels"])

    @property
    def factor(self) -> int:
        """How many pixels a side one latent stands for."""
        return int(2 ** (len(self.settings(self.autoencoding)["block_out_channels"]) - 1))

    @property
    def multiple(self) -> int:
        """Of which each side of a picture must be one."""
        return self.factor

    @property
    def size(self) -> Size:
        """The default, in pixels."""
        side = self.settings()["sample_size"]
        height, width = side if isinstance(side, list | tuple) else (side, side)
        return height * self.factor, width * self.factor

    @property
    def longest(self) -> int | None:
        """The most pixels a side, if the network has a limit."""
        return None

    @property
    def resizable(self) -> bool:
        """Whether it takes other sizes than its default."""
        return True

    @property
    def guidance(self) -> float:
        """The pipeline's default weight."""
        return 1.0

    @property
    def classes(self) -> list[list[str]]:
        """The names of each class that it can be told."""
        return []

    def timing(self, steps: int, latents: Size) -> dict[str, Any]:
        """What the pipeline hands to its scheduler's `set_timesteps`."""
        return {"num_inference_steps": steps}

    # The networks.

    def on(self, device: torch.device) -> Self:
        return replace(self, device=device)

    @property
    def dtype(self) -> torch.dtype:
        """By default float32 on a CPU, and elsewhere bfloat16 if it is native, or else float16."""
        if self.precision not in (None, "auto") or self.device.type == "cpu":
            return pick_precision(self.precision or "float32", self.device)
        native = pick_precision("auto", self.device) == torch.bfloat16
        return torch.bfloat16 if native else torch.float16

    def tokenizer(self, encoder: str) -> Any:
        part = encoder.replace("text_encoder", "tokenizer")
        tokenizer = self._kept(part, lambda: self.checkpoint.tokenizer(part))
        if most := self.checkpoint.config(encoder).get("max_position_embeddings"):
            tokenizer.model_max_length = min(tokenizer.model_max_length, most)
        return tokenizer

    def _load(self) -> Any:
        parts: dict[str, Any] = {}
        for encoder in self.encoders:
            tokenizer = self.tokenizer(encoder) if encoder in self.present else None
            parts |= {encoder: None, encoder.replace("text_encoder", "tokenizer"): tokenizer}
        for part in self.networks:  # An autoencoder's activations can overflow float16.
            wide = part == self.autoencoding and self.dtype == torch.float16
            dtype = torch.float32 if wide else self.dtype
            parts[part] = self.checkpoint.network(part, self.device, dtype)
        if options := self.checkpoint.held.get("compiling"):
            parts[self.denoising].compile(**options)
        pipeline = getattr(optional("diffusers", "hub"), self.name)
        return pipeline(scheduler=self.scheduler(), **parts, **self.arguments)

    @property
    def pipeline(self) -> Any:
        """diffusers' own. Only the last device and precision that were asked for stay loaded."""
        held, place = self.checkpoint.held, (self.device, self.dtype)
        if held.get("place") != place:
            held["place"] = held["pipeline"] = None
            held["pipeline"], held["place"] = self._load(), place
        return held["pipeline"]

    def compile(self, **options: Any) -> None:
        """Have the denoising network compiled, when it is next loaded."""
        self.checkpoint.held |= {"compiling": options, "place": None}

    @property
    def network(self) -> Any:
        return getattr(self.pipeline, self.denoising)

    @abstractmethod
    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        """The network's output for latents x, (B, C, h, w), at its own `timestep`: (B,)."""

    def packed(self, latents: Tensor) -> Tensor:
        """Latents, (B, C, h, w), as the pipeline holds them."""
        return latents

    def unpacked(self, held: Tensor, size: Size) -> Tensor:
        """The inverse of `packed`, for latents of that size."""
        return held

    # Conditions.

    def guided(self, weight: float, negative: str | None) -> tuple[Self, float]:
        """What `guidance` comes to: the family to call, and the weight of `ClassifierFree`.

        As in diffusers, any weight up to 1 is no guidance.
        """
        return self, max(weight, 1.0)

    @property
    def distilled(self) -> dict[str, float]:
        """Any guidance that the network itself is told of."""
        return {}

    @property
    def tokens(self) -> tuple[str, int]:
        """The text encoder that reads the most tokens, and how many."""
        return self.present[-1], self.tokenizer(self.present[-1]).model_max_length

    def check_length(self, prompt: str, name: str) -> None:
        """Refuse a prompt whose end no encoder would read. `name` is what the message calls it."""
        encoder, most = self.tokens
        if (count := len(self.tokenizer(encoder)(prompt, verbose=False).input_ids)) > most:
            raise InputError(
                f"{name} is too long: {prompt[:40]!r}... has {count:,} tokens, and this model "
                f"reads {most}. Shorten it."
            )

    def text(self, prompt: str) -> Condition:
        """One item's condition, as the pipeline encodes it."""
        raise NotImplementedError

    def negative(self, prompt: str | None) -> Condition:
        """The condition that guidance pushes away from, for one item."""
        return self.text(prompt or "")

    # The codec.

    def _standard(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The autoencoder's latents are centre + spread x, where x is what the network sees."""
        config = self.settings(self.autoencoding)
        centre = like.new_tensor(config.get("latents_mean") or config.get("shift_factor") or 0.0)
        spread = like.new_tensor(config.get("latents_std") or 1.0) / config["scaling_factor"]
        return centre.reshape(-1, 1, 1), spread.reshape(-1, 1, 1)

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Tensor:
        """The latents' mean, in float32, of pictures from -1 to 1: (B, 3, H, W)."""
        autoencoder = getattr(self.pipeline, self.autoencoding)
        (found,) = autoencoder.encode(pixels.to(self.device, autoencoder.dtype), return_dict=False)
        latents = (found if isinstance(found, Tensor) else found.mode()).float()
        centre, spread = self._standard(latents)
        return (latents - centre) / spread

    @torch.no_grad()
    def decode(self, x: Tensor) -> Tensor:
        """The inverse of `encode`."""
        autoencoder, (centre, spread) = getattr(self.pipeline, self.autoencoding), self._standard(x)
        latents = (centre + spread * x).to(self.device, autoencoder.dtype)
        return autoencoder.decode(latents).sample.float().clamp(-1, 1)


def embedded(tokens: Tensor, pooled: Tensor | None = None) -> Condition:
    """A text's embeddings, (1, L, D), and any vector that sums it up, (1, C), as a condition."""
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
