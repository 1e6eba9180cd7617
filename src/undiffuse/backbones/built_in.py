"""The base of the library's own backbones, which gives them their inputs and their width."""

from abc import abstractmethod
from typing import ClassVar

from undiffuse.backbones.base import Arguments, Backbone, Inputs
from undiffuse.backbones.sizing import WIDTHS, Demand, widths_from
from undiffuse.errors import InputError
from undiffuse.parts.layout import Layout

# Of values. On trial curves and sparse vectors, EDM's head sampled as well as the Wiener head at 64
# and 100 values, and worse from 200 on.
WIDEST_PASSED = 128


class BuiltIn(Backbone):
    """A built-in backbone is as wide as the budget can train and the data can support.

    Attributes:
        narrowest: The least width that is chosen.
        support: The width that the data supports, over the fourth root of its count of values.
        fixed_width: The width, if the budget has no say in it and the input is no wider.
        channel_argument: The argument that counts what the network maps from and to.
    """

    widens = True
    narrowest: ClassVar[int] = 64
    support: ClassVar[int] = 10
    fixed_width: ClassVar[int | None] = None
    channel_argument: ClassVar[str] = "channels"

    @abstractmethod
    def arguments(self, layout: Layout, width: int) -> Arguments:
        """Return the arguments of the network of that width."""

    @abstractmethod
    def multiplications(self, layout: Layout, width: int) -> float:
        """Estimate the multiplications in one item's forward pass."""

    def entering(self, layout: Layout) -> int:
        """Return how many values the first layer maps to `width` features."""
        if not layout.spatial:
            raise InputError(
                f'A {self.name} needs a grid: if these are signals, add `channel_axis="none"`.'
            )
        return layout.channels * 2 ** len(layout.spatial)

    def narrow(self, layout: Layout) -> bool:
        return self.entering(layout) > max(WIDEST_PASSED, self.fixed_width or 0)

    def design(self, demand: Demand) -> Arguments:
        layout = demand.layout
        # A network narrower than its input cannot pass the noise through.
        passed = self.entering(layout)
        passed = min(passed, WIDEST_PASSED // 2) if demand.filtered else passed
        widths = widths_from(max(self.narrowest, passed, min(2 * passed, WIDTHS[-1])))
        supported = self.support * max(32, demand.values**0.25)
        allowed = demand.multiplications
        if demand.filtered:  # Its rotations cost about as much as three layers along each axis.
            allowed -= 3 * layout.size * sum(min(side, 512) for side in layout.shape)
        fitting = [
            width
            for width in widths
            if width <= supported and self.multiplications(layout, width) <= allowed
        ]
        width = max(self.fixed_width, passed) if self.fixed_width else max([widths[0], *fitting])
        return self.arguments(layout, demand.width or width)

    def conditioned(self, arguments: Arguments, inputs: Inputs) -> Arguments:
        """Add the classes, and a condition's channels with one that says if it is given."""
        arguments = arguments | {"classes": inputs.classes}
        if layout := inputs.condition:
            arguments["extra" if layout.spatial else "vector"] = layout.channels + 1
        return arguments

    def aimed(self, arguments: Arguments) -> Arguments:
        return arguments | {"aimed": True}

    def widened(self, arguments: Arguments, copies: int) -> Arguments:
        return arguments | {self.channel_argument: copies * arguments[self.channel_argument]}
