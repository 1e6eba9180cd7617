"""The codec of a published checkpoint: its own autoencoder."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.kinds.latent.autoencoder import to_float_images, to_images, to_pixels
from undiffuse.parts import ChannelCodec
from undiffuse.parts.layout import Layout
from undiffuse.pretrained.families.base import FAMILIES, Family, Size
from undiffuse.pretrained.families.single_file import open_checkpoint


@dataclass(frozen=True)
class PipelineCodec(ChannelCodec):
    """Encodes 8-bit images as the network's latents. The inherited fields describe the pixels.

    It is all that a model's folder keeps of the checkpoint, whose weights stay where they are.

    Attributes:
        source: The checkpoint's Hub id, or the absolute path of its folder or its file.
        digest: The hash of the denoising network's weights, once the model has been saved.
        latents: The shape of an image's latents: (C, h, w).
        variant: The variant of the checkpoint's files that `digest` is of, such as ".fp16".
    """

    source: str
    digest: str | None
    latents: tuple[int, int, int]
    variant: str = ""

    @classmethod
    def of(cls, family: Family) -> Self:
        """Return the codec for the checkpoint's default image size."""
        middle, low, high = ([value] * 3 for value in (127.5, 0.0, 255.0))
        named = family.checkpoint.source, None
        variant = family.checkpoint.locate(family.denoiser_part)[0]
        unsized = cls((), "uint8", 3, middle, middle, low, high, True, *named, (0, 0, 0), variant)
        return unsized.at(family, family.size)

    def at(self, family: Family, size: Size) -> Self:
        """Return the codec for images of `size`, which runs the autoencoder of `family`."""
        latents = family.channels, size[0] // family.factor, size[1] // family.factor
        codec = replace(self, shape=(*size, 3), latents=latents)
        vars(codec)["family"] = family
        return codec

    @cached_property
    def family(self) -> Family:
        checkpoint = open_checkpoint(self.source)
        checkpoint.variant, checkpoint.expected = self.variant, self.digest
        return FAMILIES.find(str(checkpoint.index.get("_class_name")))(checkpoint)

    @property
    def layout(self) -> Layout:
        return Layout(self.latents[0], self.latents[1:])

    def encode(self, batch: np.ndarray) -> Tensor:
        return self.family.encode(to_pixels(batch)).cpu()

    def decode(self, x: Tensor) -> np.ndarray:
        return to_images(self.family.on(x.device).decode(x))

    def decode_differentiably(self, x: Tensor) -> Tensor:
        return to_float_images(self.family.on(x.device).decode(x))

    def bounds(self) -> tuple[Tensor, Tensor]:
        raise InputError("Latents have no range, which `clip` needs.")

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"digest": self.digest or self.family.digest}

    def describe(self) -> dict[str, Any]:
        named = {"family": self.family.name, "checkpoint": self.source}
        return super().describe() | named | {"latents": [*self.latents]}

    def __str__(self) -> str:
        return f"{super().__str__()}, by a {self.family.name}"
