"""A U-Net without patches, for an autoencoder's latents."""

from undiffuse.backbones.sizing import Demand
from undiffuse.backbones.unet_patches import PatchUNet
from undiffuse.core.layout import Layout

MOST_CHANNELS = 32  # That its finest stage, of at least 48 features, can pass on with their noise.


class FineUNet(PatchUNet):
    """Each latent is a patch already. Joining 2 x 2 of them gave far worse pictures."""

    name = "unet-fine"

    def patch(self, layout: Layout) -> int:
        return 1

    def suits(self, demand: Demand) -> bool:
        return demand.filtered or demand.layout.channels <= MOST_CHANNELS


BACKBONE = FineUNet()
