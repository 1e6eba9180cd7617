"""Four presets of the built-in U-Net, each of which sizes it for one sort of data."""

import math

from torch import nn

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.built_in import BuiltIn
from undiffuse.backbones.sizing import Demand, widths_from
from undiffuse.nets import UNet
from undiffuse.nets.unet import EXPANSION
from undiffuse.parts.layout import Layout

COARSEST = 16  # Positions in the last stage, which attention then joins.


def _stages(layout: Layout, width: int) -> tuple[int, list[int], list[int], list[int]]:
    """Return the patch's side, and each stage's positions, width and blocks."""
    patch = 1 if math.prod(layout.spatial) <= 100 else 2
    positions: list[int] = []
    while not positions or positions[-1] > COARSEST:
        factor = patch * 2 ** len(positions)
        positions.append(math.prod(math.ceil(side / factor) for side in layout.spatial))
    widths = [width * min(stage + 1, 4) for stage in range(len(positions))]
    blocks = {1: [4], 2: [2, 2]}.get(len(positions), [2] * (len(positions) - 1) + [1])
    return patch, positions, widths, blocks


class UNetBackbone(BuiltIn):
    """The default U-Net for grids halves the resolution until one stage sees the whole."""

    name = "unet"
    narrowest, support = 16, 1

    def arguments(self, layout: Layout, width: int) -> Arguments:
        patch, _, widths, blocks = _stages(layout, width)
        shape = {"channels": layout.channels, "spatial": list(layout.spatial)}
        return shape | {"widths": widths, "blocks": blocks, "patch": patch}

    def multiplications(self, layout: Layout, width: int) -> float:
        """Count the blocks, each of which is two convolutions of side 3."""
        _, *stages = _stages(layout, width)
        pairs = sum(places * wide**2 * blocks for places, wide, blocks in zip(*stages, strict=True))
        return 2 * 3 ** len(layout.spatial) * pairs

    def design(self, demand: Demand) -> Arguments:
        return super().design(demand) | {"positions": not demand.cropped}

    def periodic(self, arguments: Arguments) -> Arguments:
        return arguments | {"periodic": True, "positions": False}

    def captioned(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"text": size}

    def augmented(self, arguments: Arguments, size: int) -> Arguments:
        return arguments | {"transform": size}

    def build(self, arguments: Arguments) -> nn.Module:
        return UNet(**arguments)


DISCOUNT = 0.75  # Hand-set. In equal time, it does as well a third larger than the budget allows.


class InvertedUNet(UNetBackbone):
    """The U-Net for many small images has inverted blocks, and more of them at the fine stages.

    On Fashion-MNIST and CIFAR-10 it learned sooner than the plain one, but not on fields.
    """

    name = "unet-inverted"
    narrowest = 24

    def arguments(self, layout: Layout, width: int) -> Arguments:
        """Widen each stage by half of the first, in the 16 channels that a CPU works on at once."""
        coarser = range(1, len(_stages(layout, width)[1]))
        return super().arguments(layout, width) | {
            "widths": [width, *(16 * math.ceil(width * min(2 + n, 6) / 32) for n in coarser)],
            "blocks": [3] * len(coarser) + [2] if coarser else [5],
            "inverted": True,
        }

    def multiplications(self, layout: Layout, width: int) -> float:
        design, positions = self.arguments(layout, width), _stages(layout, width)[1]
        stages = zip(positions, design["widths"], design["blocks"], strict=True)
        pairs = sum(places * wide**2 * blocks for places, wide, blocks in stages)
        return DISCOUNT * EXPANSION * (3 ** len(layout.spatial) + 1) * pairs


FRAME_PATCH = 2
# Each stage's width and blocks, from the smallest network to the largest.
FRAME_SIZES = (
    ((16, 16), (2, 1)),
    ((32, 32), (2, 1)),
    ((32, 32), (4, 2)),
    ((48, 48), (4, 2)),
    ((64, 64), (4, 4)),
    ((96, 96), (6, 4)),
)
FRAME_SHARE = 0.5  # Of the usual work for an item: each takes two passes, and more updates pay.
VALUES_PER_WEIGHT = 3  # With fewer, it soon learns the noise by heart.


class FrameUNet(UNetBackbone):
    """The U-Net for denoising is shallow and has no attention, so it takes frames of any size.

    Noise is told from signal within a few pixels, so its work is spent on the two finest scales.

    In trials on photographs and micrographs, that denoised better in the same time than a third
    stage or a wider second one. Items that are not crops get the usual U-Net.
    """

    name = "unet-frames"

    def design(self, demand: Demand) -> Arguments:
        if not demand.cropped:
            return super().design(demand)
        layout, axes = demand.layout, len(demand.layout.spatial)
        widths, blocks = FRAME_SIZES[0]
        for wider, deeper in FRAME_SIZES[1:]:
            weights = [2 * 3**axes * w**2 * b for w, b in zip(wider, deeper, strict=True)]
            places = layout.size / layout.channels / FRAME_PATCH**axes
            affordable = (
                places * (weights[0] + weights[1] / 2**axes) <= FRAME_SHARE * demand.multiplications
            )
            if affordable and VALUES_PER_WEIGHT * sum(weights) <= demand.values:
                widths, blocks = wider, deeper
        least = widths_from(2 * self.entering(layout))[0]
        return {
            "channels": layout.channels,
            "spatial": list(layout.spatial),
            "widths": [demand.width or max(least, width) for width in widths],
            "blocks": list(blocks),
            "patch": FRAME_PATCH,
            "positions": False,
            "attention": False,
        }


def _large_patch(layout: Layout) -> int:
    return math.ceil(max(layout.spatial) / 64)


class LargeUNet(UNetBackbone):
    """A U-Net of about the size of DDPM's for CIFAR-10.

    It has four deep stages, of which the first has at most 64 patches on a side.
    """

    fixed_width = 128

    def entering(self, layout: Layout) -> int:
        super().entering(layout)  # It refuses vectors.
        return layout.channels * _large_patch(layout) ** len(layout.spatial)

    def arguments(self, layout: Layout, width: int) -> Arguments:
        return super().arguments(layout, width) | {
            "widths": [width, 2 * width, 2 * width, 2 * width],
            "blocks": [6, 8, 8, 10],
            "patch": _large_patch(layout),
        }


PLAIN, INVERTED, FRAMES, LARGE = UNetBackbone(), InvertedUNet(), FrameUNet(), LargeUNet()
