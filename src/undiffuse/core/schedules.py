"""Schedules map time, 0 for data and 1 for noise, to a level."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from undiffuse.core.level import Level, exact, require
from undiffuse.errors import InputError
from undiffuse.runtime.devices import Placed


class Schedule(ABC):
    """A map from time t, 0 for data and 1 for noise, to a level.

    The marginals x_t = alpha_t clean + sigma_t noise are those of the SDE

        dx = f x dt + g dw,    f = alpha' / alpha,    g^2 = 2 sigma sigma' - 2 f sigma^2.

    Song et al. 2021, arXiv:2011.13456, eq. 5, with a linear drift. A subclass implements `level`,
    `rate` and `time`. Results take the shape, type and device of their argument, usually () or
    (B,). Python numbers count as float64.
    """

    @abstractmethod
    def level(self, t: Tensor | float) -> Level:
        """Return the level (alpha, sigma) at time t."""

    @abstractmethod
    def rate(self, t: Tensor | float) -> Level:
        """Return the derivatives (alpha', sigma') at time t."""

    @abstractmethod
    def time(self, ratio: Tensor | float) -> Tensor:
        """Return the time at which sigma / alpha equals `ratio`."""

    def at(self, ratio: Tensor | float) -> Level:
        """Return this schedule's level with the given sigma / alpha."""
        return self.level(self.time(ratio))

    def f(self, t: Tensor | float) -> Tensor:
        """Return the drift's coefficient at time t: f = alpha' / alpha."""
        alpha = self.level(t).alpha
        require(alpha > 0, "The SDE's drift is infinite at alpha = 0.")
        return self.rate(t).alpha / alpha

    def g2(self, t: Tensor | float) -> Tensor:
        """Return the squared diffusion coefficient at t: g^2 = 2 sigma sigma' - 2 f sigma^2."""
        sigma = self.level(t).sigma
        return 2 * sigma * self.rate(t).sigma - 2 * self.f(t) * sigma**2


@dataclass(frozen=True)
class VE(Schedule):
    """The variance-exploding schedule of EDM.

        alpha = 1,    sigma = sigma_max t

    Karras, Aittala, Aila and Laine 2022, arXiv:2206.00364, table 1, with time divided by sigma_max.

    Attributes:
        sigma_max: The noise at time 1. The default is the paper's.
    """

    sigma_max: float = 80.0

    def level(self, t: Tensor | float) -> Level:
        """Return (alpha, sigma) = (1, sigma_max t)."""
        return Level(torch.ones_like(exact(t)), self.sigma_max * exact(t))

    def rate(self, t: Tensor | float) -> Level:
        """Return (alpha', sigma') = (0, sigma_max)."""
        return Level(torch.zeros_like(exact(t)), torch.full_like(exact(t), self.sigma_max))

    def time(self, ratio: Tensor | float) -> Tensor:
        """Return t = ratio / sigma_max."""
        return exact(ratio) / self.sigma_max


@dataclass(frozen=True)
class Cosine(Schedule):
    """The cosine schedule, on which (alpha, sigma) follows a quarter circle at constant speed.

        alpha = cos(pi t / 2),    sigma = sin(pi t / 2)

    Salimans and Ho 2022, arXiv:2202.00512. It is `Discrete.cosine` in continuous time, without the
    offset.
    """

    def level(self, t: Tensor | float) -> Level:
        """Return (alpha, sigma) = (cos(pi t / 2), sin(pi t / 2))."""
        t = exact(t)  # Two sines, so that both end points are exact.
        return Level(torch.sin((1 - t) * math.pi / 2), torch.sin(t * math.pi / 2))

    def rate(self, t: Tensor | float) -> Level:
        """Return (alpha', sigma') = (-sigma, alpha) pi / 2."""
        level = self.level(t)
        return Level(-math.pi / 2 * level.sigma, math.pi / 2 * level.alpha)

    def time(self, ratio: Tensor | float) -> Tensor:
        """Return t = 2 atan(ratio) / pi."""
        return exact(ratio).atan() / (math.pi / 2)


@dataclass(frozen=True)
class Linear(Schedule):
    """The straight line of flow matching and rectified flow.

        alpha = 1 - t,    sigma = t

    Lipman et al. 2022, arXiv:2210.02747, section 4.1, and Liu, Gong and Liu 2022, arXiv:2209.03003.
    Their time runs the other way, from noise to data.
    """

    def level(self, t: Tensor | float) -> Level:
        """Return (alpha, sigma) = (1 - t, t)."""
        return Level(1 - exact(t), exact(t))

    def rate(self, t: Tensor | float) -> Level:
        """Return (alpha', sigma') = (-1, 1)."""
        return Level(-torch.ones_like(exact(t)), torch.ones_like(exact(t)))

    def time(self, ratio: Tensor | float) -> Tensor:
        """Return t = ratio / (1 + ratio)."""
        return 1 / (1 + 1 / exact(ratio))


class _Preserving(Schedule):
    """A schedule with alpha^2 = exp(-B(t)) = 1 - sigma^2. B integrates beta(t) = g^2 = -2 f."""

    @abstractmethod
    def _integral(self, t: Tensor) -> Tensor:
        """Return B(t), the integral of beta from 0 to t."""

    @abstractmethod
    def g2(self, t: Tensor | float) -> Tensor:
        """Return the squared diffusion coefficient g^2 = beta(t)."""

    def level(self, t: Tensor | float) -> Level:
        """Return (alpha, sigma) = (exp(-B / 2), sqrt(1 - exp(-B))). B is the integral of beta."""
        integral = self._integral(exact(t))
        return Level(torch.exp(-integral / 2), torch.sqrt(-torch.expm1(-integral)))

    def rate(self, t: Tensor | float) -> Level:
        """Return (alpha', sigma') = (-alpha, alpha^2 / sigma) beta / 2, infinite at time 0."""
        level, beta = self.level(t), self.g2(t)
        return Level(-beta * level.alpha / 2, beta * level.alpha**2 / (2 * level.sigma))


@dataclass(frozen=True)
class VP(_Preserving):
    """The variance-preserving schedule, with beta linear in time.

        beta(t) = beta_min + (beta_max - beta_min) t
        alpha^2 = exp(-B(t)) = 1 - sigma^2,    B(t) = the integral of beta from 0 to t

    Song et al. 2021, arXiv:2011.13456, eq. 11. The defaults are the paper's, and are DDPM's first
    and last betas times its 1,000 steps.

    Attributes:
        beta_min: The value of beta at time 0.
        beta_max: The value of beta at time 1.
    """

    beta_min: float = 0.1
    beta_max: float = 20.0

    def _integral(self, t: Tensor) -> Tensor:
        return self.beta_min * t + (self.beta_max - self.beta_min) * t**2 / 2

    def g2(self, t: Tensor | float) -> Tensor:
        """Return g^2 = beta(t)."""
        return self.beta_min + (self.beta_max - self.beta_min) * exact(t)

    def time(self, ratio: Tensor | float) -> Tensor:
        """Return the root of the quadratic B(t) = log(1 + ratio^2)."""
        integral = exact(ratio).square().log1p()
        beta = torch.sqrt(self.beta_min**2 + 2 * (self.beta_max - self.beta_min) * integral)
        return 2 * integral / (self.beta_min + beta)


class Discrete(_Preserving):
    """DDPM's chain of T steps, as a schedule.

        alpha^2 = (1 - beta_1) ... (1 - beta_i) = 1 - sigma^2    at time i / T

    Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 4, whose alpha_bar is our alpha^2. Between those
    times log alpha is linear, so that every solver can use the schedule.

    Args:
        betas: The variance that each step adds, between 0 and 1: (T,).

    Attributes:
        steps: The number of steps, T.
    """

    def __init__(self, betas: Sequence[float] | Tensor) -> None:
        self.betas = torch.as_tensor(betas, dtype=torch.float64)
        valid = (self.betas > 0) & (self.betas < 1)
        if self.betas.ndim != 1 or len(self.betas) < 2 or not valid.all():
            raise InputError("The betas must be two or more numbers, each between 0 and 1.")
        self.steps = len(self.betas)
        self._slopes = -torch.log1p(-self.betas)
        self._ends = self._slopes.cumsum(0)
        self._tables = Placed(self._slopes, self._ends - self._slopes, self._ends)

    @staticmethod
    def linear(steps: int = 1000, first: float = 1e-4, last: float = 0.02) -> Discrete:
        """Make DDPM's schedule, whose betas are evenly spaced.

        The defaults are those of Ho, Jain and Abbeel 2020, arXiv:2006.11239, section 4.

        Args:
            steps: The number of steps, T.
            first: The first beta.
            last: The last beta.
        """
        return Discrete(torch.linspace(first, last, steps, dtype=torch.float64))

    @staticmethod
    def cosine(steps: int = 1000) -> Discrete:
        """Make the schedule of the cosine's betas, each at most 0.999.

            alpha is proportional to cos(pi/2 (t + s) / (1 + s)),    s = 0.008

        The formula and both constants are from Nichol and Dhariwal 2021, arXiv:2102.09672,
        section 3.2.

        Args:
            steps: The number of steps, T.
        """
        t = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
        alpha = torch.cos(math.pi / 2 * (t + 0.008) / 1.008)
        return Discrete((1 - (alpha[1:] / alpha[:-1]) ** 2).clamp(max=0.999))

    @property
    def span(self) -> tuple[float, float]:
        """The values of sigma / alpha at the first step and at the last."""
        return float(self.level(1 / self.steps).ratio), float(self.level(1.0).ratio)

    def _segment(self, t: Tensor) -> Tensor:
        return ((t * self.steps).ceil().long() - 1).clamp(0, self.steps - 1)

    def _integral(self, t: Tensor) -> Tensor:
        i = self._segment(t)
        slopes, starts, _ = self._tables(t)
        return starts[i] + slopes[i] * (t * self.steps - i)

    def g2(self, t: Tensor | float) -> Tensor:
        """Return g^2 = -T log(1 - beta_i), for the step i that holds time t."""
        t = exact(t)
        slopes, _, _ = self._tables(t)
        return self.steps * slopes[self._segment(t)]

    def time(self, ratio: Tensor | float) -> Tensor:
        """Return the time at which -log alpha^2 = log(1 + ratio^2), by linear interpolation."""
        integral = exact(ratio).square().log1p()
        slopes, starts, ends = self._tables(integral)
        if torch.compiler.is_compiling():  # ONNX has no binary search.
            i = (ends[:-1] < integral[..., None]).sum(-1)
        else:
            i = torch.searchsorted(ends, integral.detach()).clamp(max=self.steps - 1)
        return (i + (integral - starts[i]) / slopes[i]) / self.steps


SCHEDULES: dict[str, Callable[[], Schedule]] = {
    "ve": VE,
    "vp": VP,
    "cosine": Cosine,
    "linear": Linear,
    "ddpm": Discrete.linear,
    "ddpm-cosine": Discrete.cosine,
}
