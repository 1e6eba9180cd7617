"""diffusers' `UNet2DModel` as one of our networks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from undiffuse.errors import optional
from undiffuse.nets.layers import Aim


def _contiguous(norm: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """GroupNorm's forward-mode derivative crashes on channels-last input."""
    return (
        inputs[0].contiguous()
        if forward_ad.unpack_dual(inputs[0]).tangent is not None
        else inputs[0]
    )


class DiffusersUNet(nn.Module):
    """Takes the time of a `Discrete` schedule, on which time i / steps is timestep i - 1."""

    def __init__(self, config: dict[str, Any], steps: int, aimed: bool = False) -> None:
        super().__init__()
        self.unet = optional("diffusers", "hub").UNet2DModel.from_config(config)
        self.unet.to(memory_format=torch.channels_last)
        self.steps = steps
        for layer in self.unet.modules():
            if isinstance(layer, nn.GroupNorm):
                layer.register_forward_pre_hook(_contiguous)
        if aimed:  # The U-Net adds its class embedding to that of the time.
            self.unet.class_embedding = Aim(self.unet.time_embedding.linear_2.out_features)

    def forward(self, x: Tensor, time: Tensor, gap: Tensor | None = None) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        return self.unet(x, time * self.steps - 1, gap, return_dict=False)[0]
