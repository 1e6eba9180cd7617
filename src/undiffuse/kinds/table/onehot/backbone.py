"""The MLP behind a `OneHotHead`."""

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.mlp import MLPBackbone
from undiffuse.backbones.sizing import WIDTHS, Demand, widths_from
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.kinds.table.onehot.head import feature_count
from undiffuse.parts.layout import Layout

NARROWEST = 128


class OneHotMLP(MLPBackbone):
    """The backbone of a `OneHotHead`. Its inputs are the head's features, several per value."""

    def narrow(self, layout: Layout) -> bool:
        """Return False, since the network is always as wide as the table has columns."""
        return False

    def design(self, demand: Demand) -> Arguments:
        layout = demand.layout
        assert isinstance(layout, RowLayout)
        features = feature_count(layout)
        allowed = demand.multiplications / 1.5  # The head costs half as much again.
        fitting = [
            width
            for width in WIDTHS
            if self.multiplications(layout, width) + width * features <= allowed
            and width <= 3 * demand.items**0.5
        ]
        least = widths_from(max(NARROWEST, layout.numbers + len(layout.slices)))[0]
        width = demand.width or max([least, *fitting])
        return self.arguments(layout, width) | {"inputs": features}


BACKBONE = OneHotMLP()
