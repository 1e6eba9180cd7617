"""diffusers' `UNet2DModel` as one of our networks."""

from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.errors import optional


class DiffusersUNet(nn.Module):
    """Takes the time of a `Discrete` schedule, on which time i / steps is timestep i - 1."""

    def __init__(self, config: dict[str, Any], steps: int) -> None:
        super().__init__()
        self.unet = optional("diffusers", "hub").UNet2DModel.from_config(config)
        self.unet.to(memory_format=torch.channels_last)
        self.steps = steps

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        return self.unet(x, time * self.steps - 1, return_dict=False)[0]
