"""Unconditional latent diffusion: Rombach et al. 2022, arXiv:2112.10752, section 4.2."""

from collections.abc import Iterator

from torch import Tensor

from undiffuse.core import Condition
from undiffuse.pretrained.families.base import Family


class LatentDiffusion(Family):
    """A plain U-Net on the latents of a VQ-GAN, which are quantised only as they are decoded."""

    name, autoencoder_part = "LDMPipeline", "vqvae"

    @property
    def side_multiple(self) -> int:
        return int(self.factor * 2 ** (len(self.settings()["block_out_channels"]) - 1))

    @property
    def scaling_factor(self) -> float:
        """The factor that the config states, or else the 1 with which the paper's code trained.

        diffusers assumes Stable Diffusion's 0.18215 for a config that states none.
        """
        return float(self.checkpoint.config(self.autoencoder_part).get("scaling_factor", 1))

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.settings().get("num_class_embeds") or self.settings().get("class_embed_type"):
            yield "it is class-conditional"

    def predict(self, x: Tensor, timestep: Tensor, condition: Condition) -> Tensor:
        return self.network(x, timestep).sample


FAMILY = LatentDiffusion
