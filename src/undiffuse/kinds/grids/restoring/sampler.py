"""Drawing from the posterior of one batch, or of one block of a large frame."""

import math
from contextvars import copy_context
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from undiffuse.core import Condition, Denoiser, Draws, Level, Prediction
from undiffuse.core.condition import Conditioning
from undiffuse.kinds.grids.padding import Padded
from undiffuse.kinds.grids.reading import GridModel
from undiffuse.kinds.grids.restoring.problem import Problem, Size
from undiffuse.parts.batches import memory
from undiffuse.parts.generation.loop import require_finite
from undiffuse.sampling import Measurement, Steered, Tiled, grid
from undiffuse.sampling.linearising import is_affine
from undiffuse.sampling.posterior import posterior_solver
from undiffuse.settings import Restoring

# All are hand-set.
PARTICLES, FEW_VALUES = 32, 16  # With more values in an item, the weights soon collapse.
MOST_KEPT = 2**29  # Bytes of activations. Beyond them, each backward pass computes them again.
UNSEEN = 0.5  # How far what lies outside an item may differ from its edge, in standard deviations.


class _Recomputed(Denoiser):
    """A denoiser that keeps no activations for its backward pass (gradient checkpointing)."""

    def __init__(self, inner: Denoiser) -> None:
        super().__init__(inner.span, inner.prior)
        self.inner = inner

    def forward(self, x: Tensor, level: Level, condition: Conditioning = None) -> Prediction:
        run = copy_context().run
        return checkpoint(run, self.inner, x, level, condition, use_reentrant=False)


class _Steps(NamedTuple):
    """The `levels` and fresh noise `eta`, and each call's backward `passes` and `tolerance`."""

    levels: list[Level]
    eta: float
    passes: int
    tolerance: float = 0.0


def _steps_for(model: GridModel, steps: int | None) -> _Steps:
    """Choose the steps of a solve. All numbers are hand-set.

    A measurement of an image settles its coarse structure, so calls at the highest levels would be
    wasted. Much fresh noise then lets the prior mend what each approximate step gets wrong.
    """
    (low, high), layout = model.config.sampler.span, model.codec.layout
    if not layout.spatial:
        steps = steps or 100
        levels = grid("auto", steps, (low, high), model.schedule)
        return _Steps(levels, posterior_solver(steps).eta, min(8, layout.size))
    steps = steps or 16
    span = max(low, min(1, 4.5 / steps**1.8)), min(high, max(5, steps / 2, 2 * low))
    return _Steps(grid("karras", steps, span, model.schedule), max(3, steps / 16), 3, 0.05)


def _stride(side: int) -> int:
    """Return an odd distance between tiles, which then overlap by a sixth or so."""
    return max(0, side - side // 6 - 1) | 1


class PosteriorSampler:
    """A sampler of encoded items of one `size`, given their measurements in the data's units.

    Args:
        noise_std: The deviation of the measurements' Gaussian noise.
        closed: Whether the operator is local, and nothing outside the items is sampled for it.
    """

    def __init__(
        self,
        model: GridModel,
        problem: Problem,
        settings: Restoring,
        size: Size,
        noise_std: float,
        closed: bool,
    ) -> None:
        self.model, self._problem, self._settings = model, problem, settings
        self._like = torch.zeros(1, model.codec.layout.channels, *size, device=model.device)
        low, high = (end.to(model.device) for end in model.codec.bounds())
        self._within = low, high
        probe = torch.randn(self._like.shape, generator=torch.Generator().manual_seed(0))
        change = self._measure(probe.to(low).clamp(low, high)) - self._measure(self._like)
        sizes = change.abs().nan_to_num(0, 0).cpu().double()
        self.unit = float(sizes.square().mean().sqrt()) or 1.0
        self._std: Tensor | float = noise_std / self.unit
        if closed and problem.reach and any(problem.reach):
            unseen = UNSEEN * self._outside(problem.reach) / self.unit
            self._std = unseen.hypot(unseen.new_tensor(self._std))

    def _measure(self, x: Tensor) -> Tensor:
        operator, offset = self._problem.operator, self._settings.noise_offset
        return operator(self.model.codec.decode_tensor(x)) - offset

    def _outside(self, reach: Size) -> Tensor:
        """Return what a change of one deviation outside an item does to each measured value."""
        margins = [far for far in reach[::-1] for _ in range(2)]
        ring = pad(self._like, margins, value=1.0)
        change = self._measure(ring) - self._measure(0 * ring)
        return pad(change, [-far for far in margins]).abs()

    @cached_property
    def is_curved(self) -> bool:
        """Whether the codec is nonlinear, so that a small encoded error can be a vast one."""
        return not is_affine(self.model.codec.decode_tensor, self._like)

    @cached_property
    def particles(self) -> int:
        """The particles behind each draw. Unasked, only small nonlinear problems have several."""
        if self._settings.particles or self._like.numel() > FEW_VALUES:
            return self._settings.particles or 1
        return 1 if is_affine(self._measure, self._like) else PARTICLES

    @cached_property
    def _denoiser(self) -> Denoiser:
        model, size, sides = self.model, self._like.shape[2:], self.model.codec.layout.spatial
        if size == sides:
            return model.denoiser
        strides = [*map(_stride, sides)]
        tiles = math.prod(np.ceil(np.divide(size, strides)))
        each = memory.kept_for_backward(
            model.denoiser, self._like.new_zeros(1, *model.codec.layout.shape)
        )
        spare = model.device.type == "cpu" and tiles * each > MOST_KEPT
        inner = _Recomputed(model.denoiser) if spare else model.denoiser
        return Padded(Tiled(inner, sides, model.batch_size(backward=True), strides), sides)

    def misfit(self, x: Tensor, observed: Tensor) -> float:
        """Return how far draws x are from explaining their measurements, as a ratio to the noise.

        A tenth of what the operator makes of white noise counts as noise too.
        """
        expected = self._measure(x)
        photons = self._settings.noise_gain * expected.abs() / self.unit**2
        squares = (
            (observed.to(x.device) - self._settings.noise_offset - expected) / self.unit
        ).abs() ** 2
        return float((squares / (self._std**2 + photons + 0.01)).nanmean().sqrt())

    @torch.no_grad()
    def draw(self, observed: Tensor, condition: Condition, draws: Draws, clip: bool) -> Tensor:
        """Draw an encoded item for each measurement. With `clip`, it stays in the data's range."""
        model, settings, count = self.model, self._settings, len(observed)
        levels, eta, passes, tolerance = _steps_for(model, settings.steps)
        measurement = Measurement(
            lambda x: self._measure(x) / self.unit,
            (observed.to(model.device) - settings.noise_offset) / self.unit,
            self._std,
            gain=settings.noise_gain / self.unit,
            within=self._within,
            clip=clip or self.is_curved,
            iterations=passes,
            tolerance=tolerance,
        )
        batch = model.batch_size(backward=True) * model.codec.layout.size // self._like.numel()
        steered = Steered(self._denoiser, measurement, self.particles, eta=eta, batch=max(1, batch))
        like = self._like.expand(count, *self._like.shape[1:])
        x, condition = steered.start(like, levels[0], condition, draws)
        return require_finite(steered.solve(x, levels, condition, draws).samples)
