"""The U-Net, which is the default for grids."""

import math

from torch import nn

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.built_in import BuiltIn
from undiffuse.backbones.sizing import Demand
from undiffuse.core.layout import Layout
from undiffuse.nets import UNet

COARSEST = 16  # Positions in the last stage, which attention then joins.


def _stages(layout: Layout, width: int) -> tuple[int, list[int], list[int], list[int]]:
    """The patch's side, and each stage's positions, width and blocks."""
    patch = 1 if math.prod(layout.spatial) <= 100 else 2
    positions: list[int] = []
    while not positions or positions[-1] > COARSEST:
        factor = patch * 2 ** len(positions)
        positions.append(math.prod(math.ceil(side / factor) for side in layout.spatial))
    widths = [width * min(stage + 1, 4) for stage in range(len(positions))]
    blocks = {1: [4], 2: [2, 2]}.get(len(positions), [2] * (len(positions) - 1) + [1])
    return patch, positions, widths, blocks


class UNetBackbone(BuiltIn):
    """Its stages halve the grid until one sees the whole."""

    name = "unet"
    narrowest, support = 16, 1

    def arguments(self, layout: Layout, width: int) -> Arguments:
        patch, _, widths, blocks = _stages(layout, width)
        shape = {"channels": layout.channels, "spatial": list(layout.spatial)}
        return shape | {"widths": widths, "blocks": blocks, "patch": patch}

    def multiplications(self, layout: Layout, width: int) -> float:
        """A block is two convolutions of side 3."""
        _, *stages = _stages(layout, width)
        pairs = sum(places * wide**2 * blocks for places, wide, blocks in zip(*stages, strict=True))
        return 2 * 3 ** len(layout.spatial) * pairs

    def design(self, demand: Demand) -> Arguments:
        return super().design(demand) | {"positions": not demand.cropped}

    def periodic(self, arguments: Arguments) -> Arguments:
        return arguments | {"periodic": True, "positions": False}

    def augmented(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"transform": size}

    def build(self, arguments: Arguments) -> nn.Module:
        return UNet(**arguments)


BACKBONE = UNetBackbone()
