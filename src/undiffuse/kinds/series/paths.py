"""Sampling paths from the diffusion model, for forecasts and imputation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.ensembles import inflated
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.framing import Frame, ScaledWindows
from undiffuse.kinds.series.linear import LinearModel
from undiffuse.kinds.series.panel import Panel, Windows
from undiffuse.parts import ModelParts
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Generation
from undiffuse.parts.generation.loop import require_finite
from undiffuse.sampling import solve
from undiffuse.settings import Sampling

SeriesModel = ModelParts[SeriesCodec]


def batch_size(model: SeriesModel) -> int:
    """Return a quarter of the usual batch size, as the network has many features per value."""
    return max(1, model.batch_size() // 4)


class SampledErrors(NamedTuple):
    """Sampled errors of the linear forecast, in units of its spread.

    Attributes:
        members: The errors of each path: (count, B, C, horizon).
        centre: The errors of the path from zero noise, around which the others are inflated.
    """

    members: Tensor
    centre: Tensor

    def widened(self, factor: float) -> Tensor:
        """Return the members, with their spread multiplied by `factor`."""
        return inflated(self.members, self.centre, factor)


class PathSampler:
    """A sampler of paths, each of which depends only on the seed, its key and its index."""

    def __init__(
        self, model: SeriesModel, seed: int, steps: int | None = None, size: int | None = None
    ) -> None:
        self._model, self._seed, self.batch_size = model, seed, size or batch_size(model)
        self.codec = model.codec
        self._plan = Generation(model, Sampling(steps=steps)).plan
        self.linear = LinearModel(model.codec)
        self.linear.load_state_dict(model.denoiser.get_submodule("gaussian").state_dict())

    def frame(self, windows: Windows, later: bool = False) -> Frame:
        """Scale windows and add the linear forecast. `later` shows the steps after a block."""
        return Frame(ScaledWindows(self._model.codec, windows, later), self.linear)

    def _noise(self, key: int, count: int, paired: bool) -> Tensor:
        drawn = (count + 1) // 2 if paired else count
        like = torch.empty(drawn, *self._model.codec.layout.shape)
        noise = Draws([self._seed, 11, key], range(drawn), 16).normal(like)
        return torch.stack([noise, -noise], 1).flatten(0, 1)[:count] if paired else noise

    @torch.no_grad()
    def sample(self, frame: Frame, keys: np.ndarray, count: int, paired: bool) -> SampledErrors:
        """Draw `count` paths for each window, with the noise that its key selects.

        Paths that are `paired` come from antithetic noises, which steadies a mean or a quantile.
        """
        (denoiser, levels, solvers), device = self._plan, self._model.device
        noise = torch.stack([self._noise(int(key), count, paired) for key in keys], 1)
        noise, ends = torch.cat([noise, 0 * noise[:1]]), []
        for rows in spans(len(noise) * len(keys), self.batch_size):
            condition = frame.condition[torch.tensor(rows) % len(keys)].to(device)
            x = denoiser.start(noise.flatten(0, 1)[rows.start : rows.stop].to(device), levels[0])
            ends.append(solve(denoiser, x, levels, solvers, condition).cpu())
        x = require_finite(torch.cat(ends))
        if not self.linear.components.any():  # Release 0.2.0 inflated around the linear guess.
            return SampledErrors(Frame.errors(x).view(noise.shape)[:-1], torch.zeros(()))
        x = self.linear.recoloured(x, frame.scaled.mode.repeat(len(noise), 1), inverse=True)
        leads = torch.arange(1, noise.shape[-1] + 1)
        walks = noise.cumsum(-1) / leads.sqrt()
        errors = walks.where(frame.unlearned, Frame.errors(x).view(noise.shape))
        return SampledErrors(errors[:-1], errors[-1])

    def groups(self, windows: int, count: int) -> Iterator[range]:
        """Split the windows into groups whose paths fill a few batches."""
        return spans(windows, max(1, 4 * self.batch_size // count))

    def forecasts(
        self, panel: Panel, origins: np.ndarray, keys: np.ndarray, count: int, paired: bool = True
    ) -> Iterator[np.ndarray]:
        """Yield paths in the user's units, some origins at a time: (B, count, C, horizon)."""
        codec = self._model.codec
        for rows in self.groups(len(origins), count):
            frame = self.frame(panel.windows(origins[rows], codec.steps))
            drawn = self.sample(frame, keys[rows], count, paired)
            yield frame.to_values(drawn.widened(codec.inflation)).swapaxes(0, 1)
