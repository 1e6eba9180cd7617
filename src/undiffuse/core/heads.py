"""Heads turn a network into a denoiser.

A network is any module called as `network(x, time)`, with x: (B, ...) and time: (B,). It returns a
tensor of the shape of x. A condition follows untouched: a dict as keywords, and a tensor as the
third argument. The network of an aimed `FlowMap` also takes the keyword `gap`: (B,).
"""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import network_arguments
from undiffuse.core.denoiser import USUAL_SPAN, Denoiser, Span
from undiffuse.core.level import Level, Prediction, per_item, require
from undiffuse.core.precision import HALF_TYPES
from undiffuse.core.prior import Prior
from undiffuse.core.schedules import VP, Cosine, Discrete, Linear, Schedule
from undiffuse.core.spectrum import Spectrum
from undiffuse.errors import InputError, choose
from undiffuse.runtime.devices import send

# Whatever a network predicts is some mixture p clean + q noise. These give (p, q), from the level
# and the schedule's derivatives there.
TARGETS: dict[str, Callable[[Level, Level], Level]] = {
    "clean": lambda level, rate: Level(torch.ones_like(level.alpha), torch.zeros_like(level.alpha)),
    "noise": lambda level, rate: Level(torch.zeros_like(level.alpha), torch.ones_like(level.alpha)),
    "score": lambda level, rate: Level(torch.zeros_like(level.alpha), -1 / level.sigma),
    "velocity": lambda level, rate: rate,
    "v": lambda level, rate: Level(-level.sigma / level.norm, level.alpha / level.norm),
}

# The schedule on which each target is usually trained.
USUAL_SCHEDULES: dict[str, Callable[[], Schedule]] = {
    "clean": Cosine,
    "noise": Discrete.linear,
    "score": VP,
    "velocity": Linear,
    "v": Cosine,
}


def clock(level: Level) -> Tensor:
    """Return a network's time input: log(sigma / alpha) / 4, levelled off at both ends.

        clock = log((sigma + 0.001 alpha) / (alpha + 0.01 sigma)) / 4

    The logarithm and the 4 are the c_noise of Karras, Aittala, Aila and Laine 2022,
    arXiv:2206.00364, table 1. The two small terms are hand-set: the clock levels off below
    sigma / alpha = 0.001 and above 100, just outside that paper's range of 0.002 to 80.

    Returns:
        A value from -1.73 to 1.15, in the level's shape: () or (B,).
    """
    return torch.log((level.sigma + 1e-3 * level.alpha) / (level.alpha + 1e-2 * level.sigma)) / 4


def _for_each_item(value: Tensor, x: Tensor) -> Tensor:
    """Return one value, or one for each item, as (B,) on the device of x, in at least float32."""
    return send(value.to(torch.promote_types(x.dtype, torch.float32)), x.device).expand(x.shape[0])


def _in_shape_of(x: Tensor, output: Tensor) -> Tensor:
    """Return a network's output, and refuse any other shape than x's, which might broadcast."""
    if output.shape != x.shape:
        raise InputError(
            f"The network must return the shape of x, {tuple(x.shape)}, and returned "
            f"{tuple(output.shape)}."
        )
    return output


class Head(Denoiser):
    """A denoiser around a network.

    Args:
        network: A module called as `network(x, time)`, with x: (B, ...) and time: (B,).
        span: The range of sigma / alpha that it knows.
        prior: The stand-in for the data at the top of `span`.

    Attributes:
        precision: A half type makes the network compute in that type. With float32, it follows the
            caller's `torch.autocast`. The head's own arithmetic is never lowered.
    """

    def __init__(
        self, network: nn.Module, span: Span = USUAL_SPAN, prior: Prior | None = None
    ) -> None:
        super().__init__(span, prior)
        self.network = network
        self.precision = torch.float32

    @property
    def bare(self) -> nn.Module:
        """The network, without a `Standardised` wrapper."""
        return self.network.inner if isinstance(self.network, Standardised) else self.network

    def learned(self) -> dict[str, Tensor]:
        """Return the state dict without the prior: all that a head needs to predict the same."""
        return {name: v for name, v in self.state_dict().items() if not name.startswith("prior.")}

    def count(self) -> int:
        """Return the number of parameters."""
        return sum(weight.numel() for weight in self.parameters())

    def digest(self) -> str:
        """Return a hash that tells these weights from any others."""
        weights = torch.cat([weight.flatten().cpu() for weight in self.parameters()])
        return hashlib.sha256(weights.numpy().data).hexdigest()[:16]

    def at_precision(self, precision: torch.dtype) -> Self:
        """Return a view of this head at another precision, which shares its weights."""
        view = copy.copy(self)
        view.precision = precision
        return view

    def _autocast(self, device: str, weights: torch.dtype) -> AbstractContextManager[object]:
        """Return the network's context: at this head's precision, the caller's or the weights'."""
        if self.precision != torch.float32:
            precision = self.precision
        elif torch.is_autocast_enabled(device):
            precision = torch.get_autocast_dtype(device)
        elif weights in HALF_TYPES:
            precision = weights
        else:
            return nullcontext()
        # A weight that autocast cached without gradients would get none from a later call either.
        return torch.autocast(device, precision, cache_enabled=torch.is_grad_enabled())

    def run(self, x: Tensor, time: Tensor, condition: Conditioning, **aim: Tensor) -> Tensor:
        """Call the network at this head's precision.

        Args:
            x: The network's input: (B, ...).
            time: Its time input: () or (B,).
            condition: What is given.
            **aim: A flow map's `gap`: () or (B,).

        Returns:
            The network's output, in the type of x.
        """
        time = _for_each_item(time, x)
        aim = {name: _for_each_item(value, x) for name, value in aim.items()}
        third, keywords = network_arguments(condition, x.dtype)
        for name in aim:
            if name in keywords:
                raise InputError(
                    f"An aimed FlowMap passes its own keyword {name!r} to the network: give the "
                    "condition's another name."
                )
        weights = next(self.parameters(), x).dtype
        with self._autocast(x.device.type, weights):
            inputs = x.to(weights) if weights in HALF_TYPES else x
            output = self.network(inputs, time, *third, **keywords, **aim)
        if not isinstance(output, Tensor):
            raise InputError(
                f"The network must return a tensor, and returned {type(output).__name__}. For a "
                "model of diffusers, use undiffuse.nets.from_diffusers."
            )
        return output.to(x.dtype)


@contextmanager
def full_precision(module: nn.Module) -> Iterator[None]:
    """Set the precision of every head in `module` to float32, within a context."""
    before = {head: head.precision for head in module.modules() if isinstance(head, Head)}
    for head in before:
        head.precision = torch.float32
    try:
        yield
    finally:
        for head, precision in before.items():
            head.precision = precision


class Preconditioned(Head):
    """EDM's preconditioning, at any level, for centred data of standard deviation sd.

        R     = alpha^2 sd^2 + sigma^2,    F = network(x / sqrt(R), clock(level))
        clean = (alpha sd^2 / R) x + (sigma sd / sqrt(R)) F
        noise = (sigma / R) x      - (alpha sd / sqrt(R)) F

    The network's input and its target have unit variance, and both ends are finite. At alpha = 1,
    1 / sqrt(R) and the two factors of `clean` are the c_in, c_skip and c_out of Karras, Aittala,
    Aila and Laine 2022, arXiv:2206.00364, eq. 7 and table 1.

    Args:
        network: A module called as `network(x, time)`, from (B, ...) and (B,) to (B, ...).
        span: The range of sigma / alpha that it knows.
        prior: The stand-in for the data at the top of `span`. By default, N(0, sd^2 I).
        sd: The data's standard deviation, the paper's sigma_data.
    """

    def __init__(
        self,
        network: nn.Module,
        span: Span = USUAL_SPAN,
        prior: Prior | None = None,
        sd: float = 1.0,
    ) -> None:
        super().__init__(network, span, Spectrum(std=sd) if prior is None else prior)
        self.sd = sd

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Predict the pair for x: (B, ...). `aim` holds a flow map's `gap`, for the network."""
        alpha, sigma = level.like(x)
        root = torch.sqrt((alpha * self.sd) ** 2 + sigma**2)
        unit = x / root
        output = _in_shape_of(x, self.run(unit, clock(level), condition, **aim))
        cos, sin = alpha * self.sd / root, sigma / root  # The pair is a rotation of (unit, F).
        clean = self.sd * (cos * unit + sin * output)
        noise = sin * unit - cos * output
        return Prediction(clean, noise)


class Predicting(Head):
    """A head for a network that predicts the noise, or another target, on its own schedule.

    x is rescaled to that schedule's level of the same sigma / alpha. The pair then solves

        alpha clean + sigma noise = x,    p clean + q noise = network(x, t),

    where the target sets p and q:

        clean       (1, 0)
        noise       (0, 1)                    Ho, Jain and Abbeel 2020, arXiv:2006.11239
        score       (0, -1 / sigma)           Song et al. 2021, arXiv:2011.13456
        velocity    (alpha', sigma')          Lipman et al. 2022, arXiv:2210.02747
        v           (-sigma, alpha) / norm    Salimans and Ho 2022, arXiv:2202.00512, section 4

    Args:
        network: A module called as `network(x, t)`, from (B, ...) and (B,) to (B, ...).
        target: What it predicts: one of the names above.
        schedule: The schedule whose time t, from 0 to 1, it takes. By default DDPM's 1,000 steps
            for the noise, `Linear` for the velocity, `VP` for the score, and otherwise `Cosine`.
        span: The range of sigma / alpha that it knows. By default all steps of a `Discrete`
            schedule, and of another the part from 0.002 to 80.
        prior: The stand-in for the data at the top of `span`.
    """

    def __init__(
        self,
        network: nn.Module,
        target: str,
        schedule: Schedule | None = None,
        span: Span | None = None,
        prior: Prior | None = None,
    ) -> None:
        schedule = schedule or choose(USUAL_SCHEDULES, target, "head")()
        if span is None:
            usual = USUAL_SPAN[0], min(USUAL_SPAN[1], float(schedule.level(1.0).ratio))
            span = schedule.span if isinstance(schedule, Discrete) else usual
        super().__init__(network, span, prior)
        choose(TARGETS, target, "head")  # Only the name is kept, as a lambda cannot be pickled.
        self.target, self.schedule = target, schedule

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """Predict the pair for x: (B, ...). It fails where the two equations leave it open."""
        t = self.schedule.time(level.ratio)
        require(t.isfinite(), "This network's schedule never reaches alpha = 0.")
        native = self.schedule.level(t)
        mixture = TARGETS[self.target](native, self.schedule.rate(t))
        p, q = mixture.alpha, mixture.sigma
        determinant = native.alpha * q - native.sigma * p
        require(
            determinant.isfinite() & (determinant != 0),
            f"A {self.target} head does not determine both the clean data and the noise at this "
            "end point: stay inside the denoiser's span, or use a preconditioned head.",
        )
        x = x * per_item(native.norm / level.norm, x)
        output = _in_shape_of(x, self.run(x, t, condition, **aim))
        clean = Level(q / determinant, -native.sigma / determinant).mix(x, output)
        noise = Level(-p / determinant, native.alpha / determinant).mix(x, output)
        return Prediction(clean, noise)


class Standardised(nn.Module):
    """A wrapper by which a network of unit-scale inputs and outputs serves `Predicting`.

        output = sqrt(p^2 + q^2) inner(x / sqrt(alpha^2 + sigma^2), clock(level))

    The target is p clean + q noise. For the score, this is the division by sigma of Song and Ermon
    2020, arXiv:2006.09011.

    Args:
        inner: The network.
        target: What it predicts, as in `Predicting`.
        schedule: The schedule that turns t into a level.
    """

    def __init__(self, inner: nn.Module, target: str, schedule: Schedule) -> None:
        super().__init__()
        choose(TARGETS, target, "head")
        self.inner, self.target, self.schedule = inner, target, schedule

    def forward(self, x: Tensor, t: Tensor, /, *condition: Any, **named: Any) -> Tensor:
        """Estimate the target, (B, ...), from x, (B, ...), and the schedule's time t, (B,)."""
        level = self.schedule.level(t)
        output = self.inner(x / per_item(level.norm, x), clock(level), *condition, **named)
        return output * per_item(TARGETS[self.target](level, self.schedule.rate(t)).norm, x)
