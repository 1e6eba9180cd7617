"""Inpainting with a published checkpoint."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.files.arrays.images import read_image
from undiffuse.files.geometry import channels_back
from undiffuse.files.photographs.full_size import is_picture_source, read_whole
from undiffuse.kinds.latent.autoencoder import to_images, to_pixels
from undiffuse.kinds.latent.filling import LatentFill
from undiffuse.parts import ModelParts
from undiffuse.parts.generation.loop import require_finite
from undiffuse.pretrained.pipelines.generation import Model, PipelineGeneration
from undiffuse.pretrained.pipelines.sizes import working_size
from undiffuse.sampling import solve
from undiffuse.sampling.posterior import ReplacementInpainting
from undiffuse.settings import Filling, Sampling


def _resized(pixels: Tensor, size: tuple[int, ...]) -> Tensor:
    if pixels.shape[2:] == size:
        return pixels
    return interpolate(pixels, size, mode="bicubic", antialias=True).clamp(-1, 1)


def _read_mask(mask: Any, height: int, width: int) -> Any:
    """Read an image file as a mask, true where it is over half bright, at the given size."""
    if not is_picture_source(mask) or os.path.isdir(mask):
        return mask
    values = np.atleast_3d(read_image(Path(mask)).values)
    if values.shape[2] in (2, 4):
        if values[..., -1].min() < values[..., -1].max():
            raise InputError(
                f"{mask} is partly transparent, and either part may be the hole: save a `mask` "
                "that is white where to paint, on black."
            )
        values = values[..., :-1]
    marked = values.max(2) > values.max() / 2
    if abs(marked.shape[0] * width - marked.shape[1] * height) > max(*marked.shape, height, width):
        raise InputError(f"{mask} has shape {marked.shape}, and the picture {height, width}.")
    return np.asarray(Image.fromarray(marked).resize((width, height)))


class PipelineFill(LatentFill):
    """Inpaints with a published pipeline, at a size near the one that it was trained at.

    The known latents are replaced at each step. `Posterior` would cost these large networks several
    backward passes a step.
    """

    def __init__(self, model: Model, data: Any, settings: Filling) -> None:
        items, family = read_whole(data, False, "The data"), model.codec.family
        if not items.alike:
            raise InputError("The pictures differ in size, so no `mask` fits: fill one at a time.")
        height, width = items.arrays[0].shape[:2]
        shared: dict[str, Any] = settings.among(Sampling) | {"draws": None}
        sampling = Sampling(**shared, size=working_size(family, height, width))
        if family.encoders and sampling.prompt is None:  # Nothing is there to guide towards.
            plain = None if family.distilled_guidance or settings.negative_prompt else 1.0
            sampling = replace(sampling, prompt="", guidance=settings.guidance or plain)
        self._generation = PipelineGeneration(model, replace(sampling, grid="checkpoint"))
        config = replace(model.config, codec=model.codec.at(family, (height, width)))
        plainly = replace(settings, label=None, batch_size=self._generation.batch_size)
        plainly = replace(plainly, mask=_read_mask(settings.mask, height, width))
        super().__init__(ModelParts(config, model.denoiser), items, plainly)

    def encode(self, images: np.ndarray) -> Tensor:
        pixels, codec = to_pixels(channels_back(images, 3)), self._generation.model.codec
        return self._generation.family.encode(_resized(pixels, codec.shape[:2]))

    @torch.no_grad()
    def sample_latents(self, rows: range, latents: Tensor, known: Tensor, draws: Draws) -> Tensor:
        denoiser, levels, solvers = self._generation.plan
        noise, condition = draws.normal(latents), self._generation.condition(rows, draws)
        x = levels[0].mix(latents, noise).where(known, denoiser.start(noise, levels[0]))
        end = solve(
            ReplacementInpainting(denoiser, latents, known), x, levels, solvers, condition, draws
        )
        return require_finite(latents.where(known, end))

    def decode(self, latents: Tensor) -> np.ndarray:
        pixels = self._generation.family.decode(latents).cpu()
        return to_images(_resized(pixels, self.model.codec.shape[:2]))
