"""The backbone that rebuilds the `UNet2DModel` of a diffusers checkpoint."""

from torch import nn

from undiffuse.backbones.base import Arguments, Backbone
from undiffuse.backbones.sizing import Demand
from undiffuse.core import Schedule
from undiffuse.errors import InputError
from undiffuse.pretrained.unet import DiffusersUNet


class DiffusersBackbone(Backbone):
    """A checkpoint's U-Net, which takes inputs at its schedule's own scale, unpreconditioned."""

    name = "diffusers"

    def design(self, demand: Demand) -> Arguments:
        raise InputError("A diffusers network comes with its checkpoint: give that as `init`.")

    def build(self, arguments: Arguments) -> nn.Module:
        return DiffusersUNet(**arguments)

    def aimed(self, arguments: Arguments) -> Arguments:
        return arguments | {"aimed": True}

    def predicting(self, network: nn.Module, target: str, schedule: Schedule) -> nn.Module:
        return network


BACKBONE = DiffusersBackbone()
