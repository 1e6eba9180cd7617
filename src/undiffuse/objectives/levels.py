"""Distributions of training levels, as quantile functions: from `[0, 1]` to sigma / alpha."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist

import torch
from torch import Tensor

from undiffuse.core import Discrete, Linear, Schedule
from undiffuse.core.denoiser import USUAL_SPAN, Span
from undiffuse.errors import InputError

Levels = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _Within:
    span: Span = USUAL_SPAN

    def __post_init__(self) -> None:
        if not 0 < self.span[0] < self.span[1] < math.inf:
            raise InputError(f"Training levels need 0 < lowest < highest < inf, not {self.span}.")


@dataclass(frozen=True)
class LogUniform(_Within):
    """Levels whose log(sigma / alpha) is uniform over the span.

        sigma / alpha = low (high / low)^quantile

    This is how the VE model of Song et al. 2021, arXiv:2011.13456, draws its levels.

    Attributes:
        span: The lowest and the highest sigma / alpha, both positive and finite.
    """

    def __call__(self, quantile: Tensor) -> Tensor:
        """Return the sigma / alpha at each quantile, in the same shape."""
        low, high = self.span
        return low * (high / low) ** quantile


@dataclass(frozen=True)
class LogNormal(_Within):
    """Levels whose log(sigma / alpha) is normal, cut to the span.

        log(sigma / alpha) ~ N(mean, std^2)

    Karras, Aittala, Aila and Laine 2022, arXiv:2206.00364, section 5. On the linear schedule it is
    the logit-normal time of Esser et al. 2024, arXiv:2403.03206.

    The defaults are hand-set, for data of unit variance. In those units EDM's are a mean of
    -1.2 - log(0.5) = -0.51 and a deviation of 1.2, so these are a little higher and wider.

    Attributes:
        span: The lowest and the highest sigma / alpha, both positive and finite.
        mean: The mean of the logarithm. A higher one favours coarse structure over detail.
        std: Its standard deviation. A larger one trains the ends of the span more.
    """

    mean: float = -0.4
    std: float = 1.4

    def __call__(self, quantile: Tensor) -> Tensor:
        """Return the sigma / alpha at each quantile, in the same shape."""
        low, high = (NormalDist(self.mean, self.std).cdf(math.log(end)) for end in self.span)
        normal = math.sqrt(2) * torch.erfinv(2 * (low + (high - low) * quantile) - 1)
        return torch.exp(self.mean + self.std * normal).clamp(*self.span)


@dataclass(frozen=True)
class UniformTime(_Within):
    """Levels whose time on a schedule is uniform over the span.

        t = start + (stop - start) quantile,    sigma / alpha = sigma_t / alpha_t

    On a `Discrete` schedule it is uniform over the whole steps, as in Ho, Jain and Abbeel 2020,
    arXiv:2006.11239, algorithm 1.

    Attributes:
        span: The sigma / alpha at the times start and stop, both positive and finite.
        schedule: The schedule whose time is drawn.
    """

    schedule: Schedule = field(default_factory=Linear)
    _times: tuple[float, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        times = tuple(float(self.schedule.time(end)) for end in self.span)
        object.__setattr__(self, "_times", times)

    def __call__(self, quantile: Tensor) -> Tensor:
        """Return the sigma / alpha at each quantile, in the same shape."""
        start, stop = self._times
        if not isinstance(self.schedule, Discrete):
            return self.schedule.level(start + (stop - start) * quantile).ratio
        steps = self.schedule.steps
        # The margin keeps a step at an end of the span from being lost to rounding.
        first, last = math.ceil(start * steps - 1e-6), math.floor(stop * steps + 1e-6)
        step = (first + (last + 1 - first) * quantile).floor().clamp(max=last)
        return self.schedule.level(step / steps).ratio
