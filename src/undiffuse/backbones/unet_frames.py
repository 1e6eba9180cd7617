"""A shallow U-Net without attention, for denoising frames of any size in one piece."""

from undiffuse.backbones.base import Arguments
from undiffuse.backbones.sizing import Demand, widths_from
from undiffuse.backbones.unet import UNetBackbone

PATCH = 2
# Each stage's width and blocks, from the smallest network to the largest.
SIZES = (
    ((16, 16), (2, 1)),
    ((32, 32), (2, 1)),
    ((32, 32), (4, 2)),
    ((48, 48), (4, 2)),
    ((64, 64), (4, 4)),
    ((96, 96), (6, 4)),
)
SHARE = 0.5  # Of the usual work for an item: each takes two passes, and more updates pay.
VALUES_PER_WEIGHT = 3  # With fewer, it soon learns the noise by heart.


class FrameUNet(UNetBackbone):
    """Noise is told from signal within a few pixels, so its work is spent on the two finest scales.

    In trials on photographs and micrographs, that denoised better in the same time than a third
    stage or a wider second one. Items that are not crops get the usual U-Net.
    """

    name = "unet-frames"

    def design(self, demand: Demand) -> Arguments:
        if not demand.cropped:
            return super().design(demand)
        layout, axes = demand.layout, len(demand.layout.spatial)
        widths, blocks = SIZES[0]
        for wider, deeper in SIZES[1:]:
            weights = [2 * 3**axes * w**2 * b for w, b in zip(wider, deeper, strict=True)]
            places = layout.size / layout.channels / PATCH**axes
            affordable = (
                places * (weights[0] + weights[1] / 2**axes) <= SHARE * demand.multiplications
            )
            if affordable and VALUES_PER_WEIGHT * sum(weights) <= demand.values:
                widths, blocks = wider, deeper
        least = widths_from(2 * self.entering(layout))[0]
        return {
            "channels": layout.channels,
            "spatial": list(layout.spatial),
            "widths": [demand.width or max(least, width) for width in widths],
            "blocks": list(blocks),
            "patch": PATCH,
            "positions": False,
            "attention": False,
        }


BACKBONE = FrameUNet()
