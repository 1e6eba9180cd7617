"""Schedules map time, 0 for data and 1 for noise, to a level.

The marginals x_t = alpha_t clean + sigma_t noise are those of the SDE dx = f x dt + g dw, with

    f = alpha' / alpha,    g^2 = 2 sigma sigma' - 2 f sigma^2.

Results take the shape, type and device of their argument; Python numbers count as float64.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from undiffuse.core.devices import Placed
from undiffuse.core.level import Level, exact, require
from undiffuse.errors import InputError


class Schedule(ABC):
    @abstractmethod
    def level(self, t: Tensor | float) -> Level:
        """(alpha, sigma) at time t."""

    @abstractmethod
    def rate(self, t: Tensor | float) -> Level:
        """The derivatives (alpha', sigma') at time t."""

    @abstractmethod
    def time(self, ratio: Tensor | float) -> Tensor:
        """The inverse: the time at which sigma / alpha equals `ratio`."""

    def at(self, ratio: Tensor | float) -> Level:
        """This schedule's level with the given sigma / alpha."""
        return self.level(self.time(ratio))

    def f(self, t: Tensor | float) -> Tensor:
        """The drift's coefficient."""
        alpha = self.level(t).alpha
        require(alpha > 0, "The SDE's drift is infinite at alpha = 0.")
        return self.rate(t).alpha / alpha

    def g2(self, t: Tensor | float) -> Tensor:
        """The squared diffusion coefficient."""
        sigma = self.level(t).sigma
        return 2 * sigma * self.rate(t).sigma - 2 * self.f(t) * sigma**2


@dataclass(frozen=True)
class VE(Schedule):
    """Variance exploding, as in EDM (Karras et al., 2022): alpha = 1, sigma = sigma_max t."""

    sigma_max: float = 80.0

    def level(self, t: Tensor | float) -> Level:
        return Level(torch.ones_like(exact(t)), self.sigma_max * exact(t))

    def rate(self, t: Tensor | float) -> Level:
        return Level(torch.zeros_like(exact(t)), torch.full_like(exact(t), self.sigma_max))

    def time(self, ratio: Tensor | float) -> Tensor:
        return exact(ratio) / self.sigma_max


@dataclass(frozen=True)
class Cosine(Schedule):
    """A quarter circle: alpha = cos(pi t / 2), sigma = sin(pi t / 2)."""

    def level(self, t: Tensor | float) -> Level:
        t = exact(t)  # Two sines, so that both end points are exact.
        return Level(torch.sin((1 - t) * math.pi / 2), torch.sin(t * math.pi / 2))

    def rate(self, t: Tensor | float) -> Level:
        level = self.level(t)
        return Level(-math.pi / 2 * level.sigma, math.pi / 2 * level.alpha)

    def time(self, ratio: Tensor | float) -> Tensor:
        return exact(ratio).atan() / (math.pi / 2)


@dataclass(frozen=True)
class Linear(Schedule):
    """Flow matching's straight line: alpha = 1 - t, sigma = t."""

    def level(self, t: Tensor | float) -> Level:
        return Level(1 - exact(t), exact(t))

    def rate(self, t: Tensor | float) -> Level:
        return Level(-torch.ones_like(exact(t)), torch.ones_like(exact(t)))

    def time(self, ratio: Tensor | float) -> Tensor:
        return 1 / (1 + 1 / exact(ratio))


class _Preserving(Schedule):
    """alpha^2 = exp(-B(t)) = 1 - sigma^2, where B is the integral of beta(t) = g^2 = -2 f."""

    @abstractmethod
    def _integral(self, t: Tensor) -> Tensor:
        """B(t)."""

    @abstractmethod
    def g2(self, t: Tensor | float) -> Tensor:
        """beta(t)."""

    def level(self, t: Tensor | float) -> Level:
        integral = self._integral(exact(t))
        return Level(torch.exp(-integral / 2), torch.sqrt(-torch.expm1(-integral)))

    def rate(self, t: Tensor | float) -> Level:
        level, beta = self.level(t), self.g2(t)
        return Level(-beta * level.alpha / 2, beta * level.alpha**2 / (2 * level.sigma))


@dataclass(frozen=True)
class VP(_Preserving):
    """Variance preserving (Song et al., 2021), with beta(t) linear in t."""

    beta_min: float = 0.1
    beta_max: float = 20.0

    def _integral(self, t: Tensor) -> Tensor:
        return self.beta_min * t + (self.beta_max - self.beta_min) * t**2 / 2

    def g2(self, t: Tensor | float) -> Tensor:
        return self.beta_min + (self.beta_max - self.beta_min) * exact(t)

    def time(self, ratio: Tensor | float) -> Tensor:
        integral = exact(ratio).square().log1p()
        beta = torch.sqrt(self.beta_min**2 + 2 * (self.beta_max - self.beta_min) * integral)
        return 2 * integral / (self.beta_min + beta)


class Discrete(_Preserving):
    """DDPM's T betas (Ho et al., 2020): at time i / T, alpha^2 = (1 - beta_1) ... (1 - beta_i).

    Between those times log alpha is linear, so that every solver can use the schedule.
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
        """Evenly spaced betas."""
        return Discrete(torch.linspace(first, last, steps, dtype=torch.float64))

    @staticmethod
    def cosine(steps: int = 1000) -> Discrete:
        """alpha = cos(pi/2 (t + s) / (1 + s)), s = 0.008 (Nichol and Dhariwal, 2021)."""
        t = torch.linspace(0, 1, steps + 1, dtype=torch.float64)
        alpha = torch.cos(math.pi / 2 * (t + 0.008) / 1.008)
        return Discrete((1 - (alpha[1:] / alpha[:-1]) ** 2).clamp(max=0.999))

    @property
    def span(self) -> tuple[float, float]:
        """sigma / alpha at the first step and at the last."""
        return float(self.level(1 / self.steps).ratio), float(self.level(1.0).ratio)

    def _segment(self, t: Tensor) -> Tensor:
        return ((t * self.steps).ceil().long() - 1).clamp(0, self.steps - 1)

    def _integral(self, t: Tensor) -> Tensor:
        i = self._segment(t)
        slopes, starts, _ = self._tables(t)
        return starts[i] + slopes[i] * (t * self.steps - i)

    def g2(self, t: Tensor | float) -> Tensor:
        t = exact(t)
        return self.steps * self._tables(t)[0][self._segment(t)]

    def time(self, ratio: Tensor | float) -> Tensor:
        integral = exact(ratio).square().log1p()
        slopes, starts, ends = self._tables(integral)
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
