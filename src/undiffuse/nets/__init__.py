"""Networks, called as `network(x, time, label)`, and an adapter for those of diffusers.

The built-in ones use only operations that have forward-mode derivatives and a second backward
pass: on CUDA, under attention's math kernel.
"""

from undiffuse.nets.diffusers import DiffusersNetwork, from_diffusers
from undiffuse.nets.mlp import MLP
from undiffuse.nets.transformer import Transformer
from undiffuse.nets.unet import UNet

__all__ = ["MLP", "DiffusersNetwork", "Transformer", "UNet", "from_diffusers"]
