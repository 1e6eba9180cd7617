"""The default backbone for vectors with a condition."""

from torch import nn

from undiffuse.backbones.base import Arguments, Inputs
from undiffuse.backbones.mlp import MLPBackbone
from undiffuse.backbones.sizing import WIDTHS, Demand, widths_from
from undiffuse.errors import InputError
from undiffuse.kinds.posterior.network import InferenceNetwork


class InferenceBackbone(MLPBackbone):
    """An MLP behind an encoder that suits the condition.

    Its width is at most about the square root of the number of simulations. In trials, a wider
    network memorised the simulations before it learned the posterior.
    """

    name = "inference"
    narrowest = 32

    def design(self, demand: Demand) -> Arguments:
        usual = super().design(demand)
        supported = [width for width in WIDTHS if width <= 1.1 * demand.items**0.5]
        least = widths_from(max(self.narrowest, 2 * demand.layout.size))[0]
        return usual | {"width": demand.width or min(usual["width"], max([least, *supported]))}

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        if not inputs.condition:
            raise InputError("That `network` is for vectors with a `condition`.")
        observed = {"observed": list(inputs.condition.shape), "unordered": inputs.unordered}
        return arguments | observed | {"classes": inputs.classes}

    def augmented(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"transform": size}

    def build(self, arguments: Arguments) -> nn.Module:
        return InferenceNetwork(**arguments)


BACKBONE = InferenceBackbone()
