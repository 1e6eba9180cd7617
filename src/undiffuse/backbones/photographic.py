"""The two presets of the built-in U-Net for photographs: in pixels, and in latents.

Both have inverted blocks, and most of their weights in the last stage. All sizes are hand-set.
"""

import math

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.sizing import Demand
from undiffuse.backbones.unet import UNetBackbone
from undiffuse.nets.unet import EXPANSION
from undiffuse.parts.layout import Layout

COARSEST = 100  # The most positions in the last stage, which has attention.
FINEST = 128  # The most patches along a side at the first stage.
WIDTHS = (96, 128, 160, 192, 256, 320, 384, 512)  # Of the last stage.
AMPLE = 2.5  # The multiple of the usual work for an item that did best in equal time.
MOST_CHANNELS = 32  # Of latents whose noise the network can pass on.


def _multiplications(arguments: Arguments) -> float:
    """Count the multiplications of the blocks for one item."""
    axes = len(arguments["spatial"])
    places = math.prod(math.ceil(n / arguments["patch"]) for n in arguments["spatial"])
    stages = enumerate(zip(arguments["widths"], arguments["blocks"], strict=True))
    pairs = sum(places / 2 ** (axes * depth) * wide**2 * blocks for depth, (wide, blocks) in stages)
    return EXPANSION * (3**axes + 1) * pairs


class PatchUNet(UNetBackbone):
    """The U-Net for photographs in pixels works under a head that removes the noise.

    Its finest stages are narrow, but they are there: a network that writes patches of 4 x 4 pixels
    straight from its features leaves their lattice in every image.
    """

    name = "unet-patches"

    def suits(self, demand: Demand) -> bool:
        """Return whether the noise need not pass through. If it must, the plain U-Net is used."""
        return demand.filtered

    def patch(self, layout: Layout) -> int:
        """Return the side of a patch at the first stage."""
        side = math.prod(layout.spatial) ** (1 / len(layout.spatial))
        return 1 if side < 24 else max(2, round(side / FINEST))

    def _of_width(self, layout: Layout, width: int) -> Arguments:
        """Make the stage before the last half as wide, and finer ones a fifth as wide.

        None is narrower than twice the values of a patch.
        """
        patch, stages = self.patch(layout), 1
        while math.prod(math.ceil(n / (patch << stages - 1)) for n in layout.spatial) > COARSEST:
            stages += 1
        least = 8 * math.ceil(layout.channels * patch ** len(layout.spatial) / 4)
        fine, middle = max(min(24, width), width // 40 * 8), max(min(48, width), width // 32 * 16)
        widths = [*[fine] * stages, middle, width][-stages:]
        blocks = [*[2 if patch == 1 else 1] * stages, 2, 4][-stages:]
        return {
            "channels": layout.channels,
            "spatial": list(layout.spatial),
            "widths": [max(least, each) for each in widths],
            "blocks": blocks,
            "patch": patch,
            "inverted": True,
        }

    def design(self, demand: Demand) -> Arguments:
        if not (demand.layout.spatial and self.suits(demand)):
            return super().design(demand)
        supported = max(WIDTHS[0], 3 * demand.values**0.25)
        widths = [demand.width] if demand.width else [w for w in WIDTHS if w <= supported]
        options = [self._of_width(demand.layout, width) for width in widths]
        most = AMPLE * demand.multiplications
        affordable = [each for each in options if _multiplications(each) <= most]
        return (affordable or options[:1])[-1] | {"positions": not demand.cropped}


class FineUNet(PatchUNet):
    """The U-Net for latents has no patches, as joining 2 x 2 latents gave far worse images."""

    name = "unet-fine"
    rate_factor = 0.35  # At the usual rate, the student of a strongly guided teacher diverged.

    def patch(self, layout: Layout) -> int:
        return 1

    def suits(self, demand: Demand) -> bool:
        return demand.filtered or demand.layout.channels <= MOST_CHANNELS


PATCHES, FINE = PatchUNet(), FineUNet()
