"""The adapter that calls diffusers' `UNet2DModel` as one of our networks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from undiffuse.errors import optional
from undiffuse.nets.layers import Aim
from undiffuse.runtime.kernels import fast_kernels


def _contiguous(norm: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Make a dual input contiguous: GroupNorm's forward-mode AD crashes on channels-last."""
    x = inputs[0]
    has_tangent = forward_ad.unpack_dual(x).tangent is not None
    return x.contiguous() if has_tangent else x


class DiffusersUNet(nn.Module):
    """diffusers' `UNet2DModel`, called with the time of a `Discrete` schedule.

        timestep = time steps - 1

    Args:
        config: The U-Net's diffusers config.
        steps: The schedule's number of steps.
        aimed: Whether it takes a flow map's `gap`.
    """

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
        """Return the U-Net's output for x, (B, C, H, W), at `time`, (B,), with `gap`, (B,)."""
        x = x.contiguous(memory_format=torch.channels_last)
        with fast_kernels(x):
            return self.unet(x, time * self.steps - 1, gap, return_dict=False)[0]
