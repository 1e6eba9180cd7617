"""The interface of a backbone, and the registry of backbones."""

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
    """These are the inputs that a network must take besides x and the time.

    Attributes:
        classes: The number of classes, if items have labels.
        condition: The layout of each item's vector or grid, if it has one.
        unordered: Whether the places of that grid are trials, whose order means nothing.
        text: The size of a caption's embedding, if items have captions.
    """

    classes: int = 0
    condition: Layout | None = None
    unordered: bool = False
    text: int = 0


class Backbone(ABC):
    """A backbone sizes and builds one sort of network.

    A subclass needs only `name`, `design` and `build`.

    Attributes:
        name: The backbone's name in `BACKBONES`, which a model folder stores.
        widens: Whether `widened` does its job, so that the bounded head can be a default.
        rate_factor: The multiple of VSD's usual learning rate that the network tolerates.
    """

    name: ClassVar[str]
    widens: ClassVar[bool] = False
    rate_factor: ClassVar[float] = 1.0

    @abstractmethod
    def design(self, demand: Demand) -> Arguments:
        """Return the arguments of the network that suits the data and the budget."""

    @abstractmethod
    def build(self, arguments: Arguments) -> nn.Module:
        """Build a new network, which is called as `network(x, time, ...)`."""

    def narrow(self, layout: Layout) -> bool:
        """Return whether an affordable network is too narrow to pass such items' noise."""
        return False

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        """Return the arguments of a network that also takes labels or a condition."""
        if inputs.classes:
            raise InputError(f'A {self.name} model takes no labels: add `labels="none"`.')
        if inputs.condition:
            raise InputError(f"A {self.name} model takes no `condition`.")
        return arguments

    def captioned(self, arguments: Arguments, size: int) -> Arguments:
        """Return the arguments of a network that takes `text`, (B, 1, size)."""
        raise InputError(f"A {self.name} network takes no captions: add `captions=False`.")

    def augmented(self, arguments: Arguments, size: int) -> Arguments | None:
        """Return the arguments of a network that takes `transform`, (B, size), or None."""
        return None

    def periodic(self, arguments: Arguments) -> Arguments:
        """Return the arguments of a network whose grid wraps around at its edges."""
        raise InputError("`periodic` needs a grid, and a built-in U-Net.")

    def aimed(self, arguments: Arguments) -> Arguments:
        """Return the arguments of a network that takes a flow map's target, as `gap`."""
        raise InputError(
            f"A {self.name} network cannot be told a target, as ctm and meanflow need: use "
            "consistency."
        )

    def widened(self, arguments: Arguments, copies: int) -> Arguments:
        """Return the arguments of a network with `copies` times the data's channels."""
        return arguments

    def predicting(self, network: nn.Module, target: str, schedule: Schedule) -> nn.Module:
        """Adapt the network to the scales and the time of `schedule`, for `Predicting`."""
        return Standardised(network, target, schedule)


BACKBONES: Registry[Backbone] = Registry(
    "network",
    "undiffuse.backbones",
    {
        "unet": "undiffuse.backbones.unet:PLAIN",
        "mlp": "undiffuse.backbones.mlp:BACKBONE",
        "transformer": "undiffuse.backbones.transformer:SMALL",
        "unet-inverted": "undiffuse.backbones.unet:INVERTED",
        "unet-patches": "undiffuse.backbones.photographic:PATCHES",
        "unet-fine": "undiffuse.backbones.photographic:FINE",
        "unet-large": "undiffuse.backbones.unet:LARGE",
        "transformer-large": "undiffuse.backbones.transformer:LARGE",
        "unet-frames": "undiffuse.backbones.unet:FRAMES",
        "forecaster": "undiffuse.kinds.series.backbone:BACKBONE",
        "inference": "undiffuse.kinds.posterior.backbone:BACKBONE",
        "diffusers": "undiffuse.pretrained.unet_backbone:BACKBONE",
        "diffusers-lora": "undiffuse.pretrained.unet_lora:BACKBONE",
        "pipeline": "undiffuse.pretrained.pipelines.backbone:BACKBONE",
    },
)
"""The backbones by name. The setting `network` picks one."""
