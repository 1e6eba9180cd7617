"""Filling gaps in pictures by way of their latents."""

import numpy as np
import torch
from torch.nn.functional import max_pool2d

from undiffuse.core import Draws
from undiffuse.files.arrays.transparency import nearest_known
from undiffuse.files.geometry import channels_back
from undiffuse.kinds.grids.filling import Fill
from undiffuse.kinds.grids.posterior import backward_passes, solve_from_noise
from undiffuse.sampling import Posterior, masking


def continued(picture: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """(C, H, W), with the nearest known pixel in each gap, so that the encoder sees no edge."""
    unknown = np.asarray(gaps.any(0))
    if unknown.all():
        return np.where(gaps, 128, picture)
    rows, columns = nearest_known(unknown)
    return picture[:, rows, columns]


class LatentFill(Fill):
    """A latent is sampled if any of its pixels is missing. Known pixels are kept as they were."""

    def _draw(self, rows: range, grids: np.ndarray, draw: int) -> np.ndarray:
        model, settings, gaps = self.model, self.settings, self._gaps(rows, grids)
        factor = grids.shape[-1] // model.codec.layout.spatial[-1]
        hidden = max_pool2d(torch.from_numpy(gaps.any(1, keepdims=True)).float(), factor) > 0
        latents = self._frames.encode(np.stack([*map(continued, grids, gaps)]))
        known = masking(~hidden.expand(latents.shape))
        posterior = Posterior(model.denoiser, known, known(latents), 0.0, backward_passes(model))
        draws = Draws([settings.seed, 7, draw], rows, 1)
        end = solve_from_noise(
            model, posterior, latents, self._conditions(rows), settings.steps, draws
        )
        sampled = model.codec.decode(end).astype(grids.dtype)
        return np.where(channels_back(gaps, 3), sampled, channels_back(grids, 3))
