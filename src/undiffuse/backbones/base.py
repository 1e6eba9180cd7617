"""What a backbone is, and the table of their names."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from undiffuse.backbones.sizing import Demand
from undiffuse.core import Schedule
from undiffuse.core.heads import Standardised
from undiffuse.errors import InputError
from undiffuse.parts.layout import Layout
from undiffuse.registry import Registry

Arguments = dict[str, Any]  # Plain values, which the model's folder keeps.


@dataclass(frozen=True)
class Inputs:
    """What a network must take besides x and the time.

    Attributes:
        classes: How many there are, if items have labels.
        condition: The layout of each item's vector or grid, if it has one.
        unordered: Whether the places of that grid are trials, whose order means nothing.
    """

    classes: int = 0
    condition: Layout | None = None
    unordered: bool = False


class Backbone(ABC):
    """One sort of network. A subclass needs only `name`, `design` and `build`.

    Attributes:
        name: Its name in `BACKBONES`, by which a model's folder finds its builder.
        widens: Whether `widened` does its job, so that the bounded head can be a default.
        rate_factor: How many times the usual learning rate of VSD it bears.
    """

    name: ClassVar[str]
    widens: ClassVar[bool] = False
    rate_factor: ClassVar[float] = 1.0

    @abstractmethod
    def design(self, demand: Demand) -> Arguments:
        """The arguments of the network that suits the data and the budget."""

    @abstractmethod
    def build(self, arguments: Arguments) -> nn.Module:
        """A new network, to be called as `core.heads` describes."""

    def narrow(self, layout: Layout) -> bool:
        """Whether such items are too wide for their noise to pass through an affordable network."""
        return False

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        """The arguments of a network that also takes `inputs`."""
        if inputs.classes:
            raise InputError(f'A {self.name} model takes no labels: add `labels="none"`.')
        if inputs.condition:
            raise InputError(f"A {self.name} model takes no `condition`.")
        return arguments

    def augmented(self, arguments: Arguments, size: int) -> Arguments | None:
        """The arguments of a network that also takes `transform`, (B, size), if it can."""
        return None

    def periodic(self, arguments: Arguments) -> Arguments:
        """The arguments of a network whose grid wraps around."""
        raise InputError("`periodic` needs a grid, and a built-in U-Net.")

    def aimed(self, arguments: Arguments) -> Arguments:
        """The arguments of a network that also takes `gap`, as that of an aimed `FlowMap` does."""
        raise InputError(
            f"A {self.name} network cannot be told a target, as ctm and meanflow need: use "
            "consistency."
        )

    def widened(self, arguments: Arguments, copies: int) -> Arguments:
        """The arguments of a network that maps `copies` times the data's channels to as many."""
        return arguments

    def predicting(self, network: nn.Module, target: str, schedule: Schedule) -> nn.Module:
        """The network as `core.Predicting` calls it: on the scales and the time of `schedule`."""
        return Standardised(network, target, schedule)


BACKBONES: Registry[Backbone] = Registry(
    "network",
    "undiffuse.backbones",
    {
        "unet": "undiffuse.backbones.unet:PLAIN",
        "mlp": "undiffuse.backbones.mlp:BACKBONE",
        "transformer": "undiffuse.backbones.transformer:SMALL",
        "unet-patches": "undiffuse.backbones.unet:PATCHES",
        "unet-fine": "undiffuse.backbones.unet:FINE",
        "unet-large": "undiffuse.backbones.unet:LARGE",
        "transformer-large": "undiffuse.backbones.transformer:LARGE",
        "unet-frames": "undiffuse.backbones.unet:FRAMES",
        "forecaster": "undiffuse.kinds.series.backbone:BACKBONE",
        "inference": "undiffuse.kinds.posterior.backbone:BACKBONE",
        "diffusers": "undiffuse.pretrained.unet_backbone:BACKBONE",
        "pipeline": "undiffuse.pretrained.pipelines.backbone:BACKBONE",
    },
)
"""The backbones by name. The setting `network` picks one."""
