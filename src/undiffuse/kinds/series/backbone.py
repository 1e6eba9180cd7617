"""The backbone that sizes and builds the `Forecaster` network."""

from torch import nn

from undiffuse.backbones.base import Arguments, Backbone, Inputs
from undiffuse.backbones.sizing import WIDTHS, Demand
from undiffuse.errors import InputError
from undiffuse.kinds.series.network import PASSED, Forecaster
from undiffuse.parts.layout import Layout

BLOCKS, NARROWEST = 2, 32
FOR_SERIES = "That `network` is for series in a table, with `time`."


class ForecasterBackbone(Backbone):
    """The backbone of series. It stays narrow, as neighbouring windows are nearly the same."""

    name = "forecaster"

    def narrow(self, layout: Layout) -> bool:
        if len(layout.spatial) != 1:
            raise InputError(FOR_SERIES)
        return False

    def design(self, demand: Demand) -> Arguments:
        columns, steps = demand.layout.shape
        fitting = [
            width
            for width in WIDTHS
            if columns * width * (2 * BLOCKS * width + (2 + 2 * PASSED) * steps)
            <= demand.multiplications
            and width <= 6 * demand.values**0.25
        ]
        width = demand.width or max([NARROWEST, *fitting])
        return {"columns": columns, "steps": steps, "width": width, "blocks": BLOCKS}

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        """Add the network's sizes F, E and P, which the condition's layout holds."""
        if not inputs.condition or len(inputs.condition.shape) != 3:
            raise InputError(FOR_SERIES)
        return arguments | dict(
            zip(["shared", "each", "summary"], inputs.condition.shape, strict=True)
        )

    def build(self, arguments: Arguments) -> nn.Module:
        return Forecaster(**arguments)


BACKBONE = ForecasterBackbone()
