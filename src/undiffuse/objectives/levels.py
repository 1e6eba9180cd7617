"""Distributions of training levels, as quantile functions: from [0, 1] to sigma / alpha."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from undiffuse.core import Discrete, Schedule
from undiffuse.core.denoiser import Span
from undiffuse.errors import InputError

Levels = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Within:
    span: Span

    def __post_init__(self) -> None:
        if not 0 < self.span[0] < self.span[1] < math.inf:
            raise InputError(f"Training levels need 0 < lowest < highest < inf, not {self.span}.")


@dataclass(frozen=True)
class LogUniform(_Within):
    """log(sigma / alpha) is uniform over the span."""

    def __call__(self, quantile: Tensor) -> Tensor:
        low, high = self.span
        return low * (high / low) ** quantile


@dataclass(frozen=True)
class LogNormal(_Within):
    """log(sigma / alpha) is N(mean, std^2), cut to the span. For flows, logit-normal time."""

    mean: float = -0.4
    std: float = 1.4

    def __call__(self, quantile: Tensor) -> Tensor:
        low, high = (NormalDist(self.mean, self.std).cdf(math.log(end)) for end in self.span)
        normal = math.sqrt(2) * torch.erfinv(2 * (low + (high - low) * quantile) - 1)
        return torch.exp(self.mean + self.std * normal).clamp(*self.span)


@dataclass(frozen=True)
class UniformTime(_Within):
    """The schedule's time is uniform over the span; on a `Discrete` one, over its whole steps."""

    schedule: Schedule

    def __call__(self, quantile: Tensor) -> Tensor:
        start, stop = (float(self.schedule.time(end)) for end in self.span)
        if not isinstance(self.schedule, Discrete):
            return self.schedule.level(start + (stop - start) * quantile).ratio
        steps = self.schedule.steps
        first, last = math.ceil(start * steps - 1e-6), math.floor(stop * steps + 1e-6)
        step = (first + (last + 1 - first) * quantile).floor().clamp(max=last)
        return self.schedule.level(step / steps).ratio
