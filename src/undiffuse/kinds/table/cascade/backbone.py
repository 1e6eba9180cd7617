"""The MLP that places a row's numbers within their bins."""

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.mlp import MLPBackbone
from undiffuse.backbones.sizing import WIDTHS, Demand, widths_from
from undiffuse.kinds.table.cascade.head import feature_count
from undiffuse.kinds.table.layout import RowLayout
from undiffuse.parts.layout import Layout

BLOCKS, NARROWEST = 2, 32
SUPPORT = 4.5  # The rows support a width of this times the fourth root of their number. Heuristic.


def chain_width(layout: RowLayout, width: int) -> int:
    """Return the chain's width for an MLP of this width. Each variable needs units of its own."""
    count = len(layout.states)
    return max(min(4 * width, 128 + 2 * width), min(3 * count, 256), 5 * count // 4)


class CascadeMLP(MLPBackbone):
    """The backbone of a cascade. Its width also sets the width of the chain."""

    def narrow(self, layout: Layout) -> bool:
        """Return False, since the network never has to carry the noise through."""
        return False

    def multiplications(self, layout: Layout, width: int) -> float:
        """Count the multiplications for one row, including those of the chain."""
        assert isinstance(layout, RowLayout)
        units = chain_width(layout, width)
        own = 2 * BLOCKS * width**2 + width * (feature_count(layout) + 3 * layout.numbers)
        return own + 6 * units**2 + units * sum(layout.states)

    def design(self, demand: Demand) -> Arguments:
        layout = demand.layout
        assert isinstance(layout, RowLayout)
        least = widths_from(max(NARROWEST, min(2 * layout.numbers, 96)))[0]
        fitting = [
            width
            for width in WIDTHS
            if self.multiplications(layout, width) <= demand.multiplications
            and width <= SUPPORT * demand.items**0.25
        ]
        width = demand.width or max([least, *fitting])
        sizes = {"size": 3 * layout.numbers, "inputs": feature_count(layout)}
        return sizes | {"width": width, "blocks": BLOCKS}


BACKBONE = CascadeMLP()
