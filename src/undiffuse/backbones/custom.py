"""The backbone of a user's own module. A folder names no code, so `load` needs it again."""

from torch import nn

from undiffuse.backbones.base import BACKBONES, Arguments, Backbone, Inputs
from undiffuse.backbones.sizing import Demand
from undiffuse.errors import InputError
from undiffuse.parts import ModelParts


class Custom(Backbone):
    """This backbone wraps the user's module, which is trusted to take the data's conditions."""

    name = "custom"

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def design(self, demand: Demand) -> Arguments:
        return {}

    def build(self, arguments: Arguments) -> nn.Module:
        return self.module

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        return arguments

    def captioned(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"text": size}


def find_backbone(network: Arguments, module: nn.Module | None) -> Backbone:
    """Return the backbone of a config's `network`, given the user's module, if any."""
    if network["kind"] != Custom.name:
        if module is not None:
            raise InputError("This model builds its own network: leave `network` out.")
        return BACKBONES.find(network["kind"])
    if module is None:
        raise InputError(
            "This model has a custom network: in Python, pass it to load() as network=."
        )
    return Custom(module)


def custom_module(model: ModelParts) -> nn.Module | None:
    """Return the module that the user handed in for `model`, or None."""
    return model.denoiser.bare if model.config.network["kind"] == Custom.name else None
