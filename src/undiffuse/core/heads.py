"""Heads turn a network into a denoiser.

A network is any module called as `network(x, time)`, with x: (B, ...) and time: (B,). It returns a
tensor of the shape of x. A condition of one part is its third argument, and one of several arrives
by keyword: `label`, `vector` and `grid`, as `Condition.network_inputs` gives them. The network of
an aimed `FlowMap` also takes `gap`: (B,). One that is trained on augmented items takes
`transform`, (B, T), in training.
"""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Condition, Conditioning
from undiffuse.core.denoiser import EVERYWHERE, Denoiser, Span
from undiffuse.core.level import Level, Prediction, per_item, require
from undiffuse.core.schedules import Schedule
from undiffuse.core.spectrum import Spectrum
from undiffuse.errors import choose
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


def clock(level: Level) -> Tensor:
    """A network's time input: log(sigma / alpha) / 4, levelled off to stay finite at both ends.

        clock = log((sigma + 0.001 alpha) / (alpha + 0.01 sigma)) / 4

    The logarithm and the 4 are the c_noise of Karras, Aittala, Aila and Laine 2022,
    arXiv:2206.00364, table 1. The two small terms are hand-set: the clock levels off below
    sigma / alpha = 0.001 and above 100, just outside that paper's range of 0.002 to 80.

    Returns:
        A value from -1.73 to 1.15, in the level's shape: () or (B,).
    """
    return torch.log((level.sigma + 1e-3 * level.alpha) / (level.alpha + 1e-2 * level.sigma)) / 4


def _for_each_item(value: Tensor, x: Tensor) -> Tensor:
    """One value, or one for each item, as (B,) on the device of x, in at least float32."""
    return send(value.to(torch.promote_types(x.dtype, torch.float32)), x.device).expand(x.shape[0])


class Head(Denoiser):
    """A denoiser around a network.

    Args:
        network: A module called as `network(x, time)`, with x: (B, ...) and time: (B,).
        span: The range of sigma / alpha that it knows.
        prior: The Gaussian that stands in for the data at the top of `span`.

    Attributes:
        precision: The type that the network computes in. The head's arithmetic is not lowered.
    """

    def __init__(
        self, network: nn.Module, span: Span = EVERYWHERE, prior: Spectrum | None = None
    ) -> None:
        super().__init__(span, prior)
        self.network = network
        self.precision = torch.float32

    @property
    def bare(self) -> nn.Module:
        """The network, without a `Standardised` wrapper."""
        return self.network.inner if isinstance(self.network, Standardised) else self.network

    def learned(self) -> dict[str, Tensor]:
        """The state dict without the prior: all that another head needs to predict the same."""
        return {name: v for name, v in self.state_dict().items() if not name.startswith("prior.")}

    def count(self) -> int:
        """How many weights it has."""
        return sum(weight.numel() for weight in self.parameters())

    def digest(self) -> str:
        """A hash that tells its weights from any others."""
        weights = torch.cat([weight.flatten().cpu() for weight in self.parameters()])
        return hashlib.sha256(weights.numpy().data).hexdigest()[:16]

    def at_precision(self, precision: torch.dtype) -> Self:
        """This head at another precision. They share their weights, and this one is unchanged."""
        view = copy.copy(self)
        view.precision = precision
        return view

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
        inputs = Condition.read(condition).network_inputs(x.dtype)
        if "transform" in inputs:
            aim["transform"] = inputs.pop("transform")
        positional, named = ((), inputs) if len(inputs) > 1 else (inputs.values(), {})
        lowered = self.precision != torch.float32
        with torch.autocast(x.device.type, self.precision if lowered else None, lowered):
            return self.network(x, time, *positional, **named, **aim).to(x.dtype)


@contextmanager
def full_precision(module: nn.Module) -> Iterator[None]:
    """A context in which every head in `module` runs its network in float32."""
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
        prior: The Gaussian that stands in for the data at the top of `span`. By default, N(0, sd^2
            I).
        sd: The data's standard deviation, the paper's sigma_data.
    """

    def __init__(
        self,
        network: nn.Module,
        span: Span = EVERYWHERE,
        prior: Spectrum | None = None,
        sd: float = 1.0,
    ) -> None:
        super().__init__(network, span, Spectrum(std=sd) if prior is None else prior)
        self.sd = sd

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """The pair for x: (B, ...). `aim` holds a flow map's `gap`, for the network."""
        alpha, sigma = level.like(x)
        root = torch.sqrt((alpha * self.sd) ** 2 + sigma**2)
        unit = x / root
        output = self.run(unit, clock(level), condition, **aim)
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
        schedule: The schedule whose time t it takes.
        span: The range of sigma / alpha that it knows.
        prior: The Gaussian that stands in for the data at the top of `span`.
    """

    def __init__(
        self,
        network: nn.Module,
        target: str,
        schedule: Schedule,
        span: Span = EVERYWHERE,
        prior: Spectrum | None = None,
    ) -> None:
        super().__init__(network, span, prior)
        self.target, self.schedule = target, schedule
        self._mixture = choose(TARGETS, target, "head")

    def forward(
        self, x: Tensor, level: Level, condition: Conditioning = None, **aim: Tensor
    ) -> Prediction:
        """The pair for x: (B, ...). It is an error where the two equations do not determine it."""
        t = self.schedule.time(level.ratio)
        require(t.isfinite(), "This network's schedule never reaches alpha = 0.")
        native = self.schedule.level(t)
        mixture = self._mixture(native, self.schedule.rate(t))
        p, q = mixture.alpha, mixture.sigma
        determinant = native.alpha * q - native.sigma * p
        require(
            determinant.isfinite() & (determinant != 0),
            f"A {self.target} head does not determine both the clean data and the noise at this "
            "end point: stay inside the denoiser's span, or use a preconditioned head.",
        )
        x = x * per_item(native.norm / level.norm, x)
        output = self.run(x, t, condition, **aim)
        clean = Level(q / determinant, -native.sigma / determinant).mix(x, output)
        noise = Level(-p / determinant, native.alpha / determinant).mix(x, output)
        return Prediction(clean, noise)


class Standardised(nn.Module):
    """Lets a network of unit-scale inputs and outputs serve `Predicting`, on any schedule.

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
        self.inner, self.schedule = inner, schedule
        self._mixture = choose(TARGETS, target, "head")

    def forward(self, x: Tensor, t: Tensor, *condition: Tensor, **named: Tensor) -> Tensor:
        """The target's estimate, (B, ...), from x, (B, ...), and the schedule's time t, (B,)."""
        level = self.schedule.level(t)
        output = self.inner(x / per_item(level.norm, x), clock(level), *condition, **named)
        return output * per_item(self._mixture(level, self.schedule.rate(t)).norm, x)
