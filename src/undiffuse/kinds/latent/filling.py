"""Inpainting images in an autoencoder's latents."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, avg_pool2d, interpolate

from undiffuse.core import Draws
from undiffuse.files.arrays.transparency import nearest_known
from undiffuse.files.geometry import channels_back, channels_first
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.posterior import backward_passes, solve_from_noise
from undiffuse.sampling import Posterior, masking


def extend_into_gaps(image: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Copy the nearest known pixel into each gap of an image, (C, H, W), to hide the gap's edge."""
    unknown = np.asarray(gaps.any(0))
    if unknown.all():
        return np.where(gaps, 128, image)
    rows, columns = nearest_known(unknown)
    return image[:, rows, columns]


def _spread(values: Tensor, weights: Tensor) -> Tensor:
    """Interpolate images, (B, C, H, W), smoothly to where their `weights` are 0.

    This is the pull-push method of Gortler et al. 1996, doi:10.1145/237170.237200.
    """
    if max(values.shape[2:]) == 1:
        return values
    sums, counts = (avg_pool2d(x, 2, ceil_mode=True) for x in (values * weights, weights))
    coarse = _spread(sums / counts.clamp(min=1e-6), (4 * counts).clamp(max=1))
    return torch.lerp(interpolate(coarse, values.shape[2:], mode="bilinear"), values, weights)


def blend(originals: np.ndarray, decoded: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Paste `decoded` into the `gaps` of `originals` without a seam. All are (B, C, H, W).

    An autoencoder does not give back the known pixels exactly. Its error around a gap is carried
    smoothly into the gap and taken away, as in Pérez, Gangnet and Blake 2003,
    doi:10.1145/882262.882269.
    """
    error = torch.from_numpy(np.where(gaps, 0, originals.astype(np.float32) - decoded))
    corrected = decoded + _spread(error.float(), torch.from_numpy(~gaps).float()).numpy()
    return np.where(gaps, corrected.round().clip(0, 255).astype(originals.dtype), originals)


class LatentFill(Fill):
    """Inpaints by sampling each latent that covers a missing pixel. Known pixels are unchanged."""

    def encode(self, images: np.ndarray) -> Tensor:
        """Return the latents of images without gaps, (B, 3, H, W), on the model's device."""
        return self._frames.encode(images)

    def sample_latents(self, rows: range, latents: Tensor, known: Tensor, draws: Draws) -> Tensor:
        """Sample the latents of the images numbered `rows`, given those that are `known`."""
        model, mask, condition = self.model, masking(known), self._conditions(rows)
        posterior = Posterior(model.denoiser, mask, mask(latents), 0.0, backward_passes(model))
        return solve_from_noise(model, posterior, latents, condition, self.settings.steps, draws)

    def decode(self, latents: Tensor) -> np.ndarray:
        """Return the images of latents, (B, H, W, 3), at the size of the user's."""
        return self.model.codec.decode(latents)

    def _draw(self, rows: range, grids: np.ndarray, draw: int) -> np.ndarray:
        gaps = self._gaps(rows, grids)
        latents = self.encode(np.stack([*map(extend_into_gaps, grids, gaps)]))
        missing = torch.from_numpy(gaps.any(1, keepdims=True)).float()
        known = adaptive_max_pool2d(missing, latents.shape[2:]).to(latents.device) == 0
        draws = Draws([self.settings.seed, 7, draw], rows, 1)
        images = self.decode(self.sample_latents(rows, latents, known.expand_as(latents), draws))
        return channels_back(blend(grids, channels_first(images, 3), gaps), 3)
