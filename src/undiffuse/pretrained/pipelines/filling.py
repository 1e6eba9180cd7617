"""Inpainting with a published checkpoint."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.files.arrays.images import read_image
from undiffuse.files.geometry import channels_back
from undiffuse.files.photographs.full_size import is_picture_source, read_whole
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.latent.filling import continued
from undiffuse.parts import ModelParts
from undiffuse.parts.generation.loop import require_finite
from undiffuse.pretrained.pipelines.generation import Model, PipelineGeneration
from undiffuse.pretrained.pipelines.sizes import working_size
from undiffuse.sampling import solve
from undiffuse.sampling.posterior import Replaced
from undiffuse.settings import Filling, Sampling


def _resized(pixels: Tensor, size: tuple[int, ...]) -> Tensor:
    if pixels.shape[2:] == size:
        return pixels
    return interpolate(pixels, size, mode="bicubic", antialias=True).clamp(-1, 1)


def _painted(mask: Any, height: int, width: int) -> Any:
    """A picture's file marks where it is more than half bright, and may be at another scale."""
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


class PipelineFill(Fill):
    """A latent is sampled if any of its pixels is missing. Known pixels are kept as they were.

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
            plain = None if family.distilled or settings.negative_prompt else 1.0
            sampling = replace(sampling, prompt="", guidance=settings.guidance or plain)
        self._generation = PipelineGeneration(model, replace(sampling, grid="checkpoint"))
        config = replace(model.config, codec=model.codec.at(family, (height, width)))
        plainly = replace(settings, label=None, batch_size=self._generation.batch_size)
        plainly = replace(plainly, mask=_painted(settings.mask, height, width))
        super().__init__(ModelParts(config, model.denoiser), items, plainly)

    @torch.no_grad()
    def _draw(self, rows: range, grids: np.ndarray, draw: int) -> np.ndarray:
        generation, gaps = self._generation, self._gaps(rows, grids)
        codec, (denoiser, levels, solvers) = generation.model.codec, generation.plan
        pixels = codec.standardise(np.stack([*map(continued, grids, gaps)]))
        latents = generation.family.encode(_resized(pixels, codec.shape[:2]))
        missing = torch.from_numpy(gaps.any(1, keepdims=True)).float()
        known = (adaptive_max_pool2d(missing, codec.latents[1:]) == 0).to(latents.device)
        draws = Draws([self.settings.seed, 7, draw], rows, 1)
        noise, condition = draws.normal(latents), generation.condition(rows, draws)
        x = levels[0].mix(latents, noise).where(known, denoiser.start(noise, levels[0]))
        end = solve(Replaced(denoiser, latents, known), x, levels, solvers, condition, draws)
        decoded = generation.family.decode(require_finite(latents.where(known, end))).cpu()
        sampled = codec.values(_resized(decoded, grids.shape[2:])).round().astype(grids.dtype)
        return channels_back(np.where(gaps, sampled, grids), 3)
