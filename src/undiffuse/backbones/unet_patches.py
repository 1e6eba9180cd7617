"""A U-Net on large patches, for pictures under a head that takes the noise away itself."""

import math

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.sizing import Demand, widths_from
from undiffuse.backbones.unet import UNetBackbone
from undiffuse.core.layout import Layout

# All are hand-set. Positions in the last stage, where attention and most of the weights are.
COARSEST = 100
LARGEST_PATCH, FIRST_POSITIONS = 8, 256
NARROWEST, AMPLE = 96, 256  # Of the last stage. Past the second, finer patches gain more.


def _arguments(layout: Layout, patch: int, width: int) -> Arguments:
    """Each finer stage is about half as wide, and none narrower than a patch of 4 x 4 x 3."""
    stages = 1
    while math.prod(math.ceil(n / (patch << stages - 1)) for n in layout.spatial) > COARSEST:
        stages += 1
    finer = [
        max(min(48, width), 3 * width // (4 << depth) // 16 * 16) for depth in range(1, stages)
    ]
    return {
        "channels": layout.channels,
        "spatial": list(layout.spatial),
        "widths": [*reversed(finer), width],
        "blocks": [2] * (stages - 1) + [2 if width <= NARROWEST else 4],
        "patch": patch,
    }


def _multiplications(arguments: Arguments) -> float:
    """Of the blocks, each of which is two convolutions of side 3."""
    places = math.prod(math.ceil(n / arguments["patch"]) for n in arguments["spatial"])
    stages = enumerate(zip(arguments["widths"], arguments["blocks"], strict=True))
    return sum(18 * places / 4**depth * wide**2 * blocks for depth, (wide, blocks) in stages)


class PatchUNet(UNetBackbone):
    """The budget buys width first, and then finer patches."""

    name = "unet-patches"

    def suits(self, demand: Demand) -> bool:
        """Whether the noise need not fit through. If it must, the plain U-Net stands in."""
        return demand.filtered

    def patch(self, layout: Layout) -> int:
        """The side of the coarsest patch."""
        side = math.prod(layout.spatial) ** (1 / len(layout.spatial))
        return min(LARGEST_PATCH, max(1, round(side / math.sqrt(FIRST_POSITIONS))))

    def design(self, demand: Demand) -> Arguments:
        if not (demand.layout.spatial and self.suits(demand)):
            return super().design(demand)
        layout, coarse = demand.layout, self.patch(demand.layout)
        # Data of so many values supports no more.
        most = max(NARROWEST, 3 * demand.values**0.25)
        widths = (
            [demand.width] if demand.width else [w for w in widths_from(NARROWEST) if w <= most]
        )
        options = [
            _arguments(layout, patch, width)
            for patch in (coarse, max(2, coarse // 2))[: 1 + (coarse > 2)]
            for width in widths
            if patch == coarse or width >= min(AMPLE, widths[-1])
        ]
        affordable = [each for each in options if _multiplications(each) <= demand.multiplications]
        return (affordable or options[:1])[-1] | {"positions": not demand.cropped}


BACKBONE = PatchUNet()
