"""The residual MLP, which is the default for vectors."""

from torch import nn

from undiffuse.backbones.base import Arguments, Inputs
from undiffuse.backbones.built_in import BuiltIn
from undiffuse.errors import InputError
from undiffuse.nets import MLP
from undiffuse.parts.layout import Layout

BLOCKS = 3


class MLPBackbone(BuiltIn):
    """This backbone builds a residual MLP, which takes an item of any shape as one vector."""

    name = "mlp"
    channel_argument = "size"
    rate_factor = 2.5  # Its batches are large.

    def arguments(self, layout: Layout, width: int) -> Arguments:
        return {"size": layout.size, "width": width, "blocks": BLOCKS}

    def multiplications(self, layout: Layout, width: int) -> float:
        """Count the blocks, the first and last layers, and the time's modulation."""
        return 2 * BLOCKS * width**2 + 2 * width * layout.size + 400 * width

    def entering(self, layout: Layout) -> int:
        return layout.size

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        if inputs.condition and inputs.condition.spatial:
            raise InputError("A `condition` that is a grid needs a unet or a transformer.")
        return super().conditioned(arguments, inputs)

    def build(self, arguments: Arguments) -> nn.Module:
        return MLP(**arguments)


BACKBONE = MLPBackbone()
