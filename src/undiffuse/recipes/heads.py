"""The heads by name, each with the function that wraps a network into a denoiser."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from undiffuse.core import Preconditioned, Predicting, Prior, Schedule, Spectrum
from undiffuse.core.heads import TARGETS, Head
from undiffuse.heads.bounded import OUTPUTS, Bounded
from undiffuse.heads.direct import Direct
from undiffuse.heads.wiener import Wiener
from undiffuse.parts import Config, build_schedule

Adapt = Callable[[nn.Module, str, Schedule], nn.Module]  # A backbone's `predicting`.


@dataclass(frozen=True)
class HeadBuilder:
    """A head builder wraps a network in one sort of head, and says what that head needs.

    Attributes:
        build: The function from a config, a network, a prior and an adapter to the head.
        copies: The multiple of the data's channels that the network takes and gives.
        carries_noise: Whether the noise must pass through its network, to be taken away.
    """

    build: Callable[[Config, nn.Module, Prior, Adapt], Head]
    copies: int = 1
    carries_noise: bool = True


def _edm(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> Head:
    return Preconditioned(network, config.span, prior)


def _bounded(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> Head:
    return Bounded(network, config.span, prior, *config.codec.bounds())


def _wiener(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> Head:
    return Wiener(network, config.span, prior, Spectrum(config.codec.layout.shape))


def _direct(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> Head:
    return Direct(network, config.span, prior)


def _predicting(config: Config, network: nn.Module, prior: Prior, adapt: Adapt) -> Head:
    schedule = build_schedule(config.schedule)
    adapted = adapt(network, config.head, schedule)
    return Predicting(adapted, config.head, schedule, config.span, prior)


HEADS = {
    "edm": HeadBuilder(_edm),
    "bounded": HeadBuilder(_bounded, OUTPUTS),
    "wiener": HeadBuilder(_wiener, carries_noise=False),
    "direct": HeadBuilder(_direct, carries_noise=False),
    **dict.fromkeys(TARGETS, HeadBuilder(_predicting)),
}
