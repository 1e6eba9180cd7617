"""The peer: a small diffusers U-Net, trained on the noise and sampled with diffusers' solver."""

import copy
import time

import numpy as np
import torch
from diffusers import DDPMScheduler, DPMSolverMultistepScheduler, UNet2DModel


def network(size: int, channels: int) -> UNet2DModel:
    return UNet2DModel(
        sample_size=size,
        in_channels=channels,
        out_channels=channels,
        block_out_channels=(16, 32, 64),
        layers_per_block=1,
        norm_num_groups=8,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
    )


def train(
    images: np.ndarray, minutes: float, seed: int = 0, batch: int = 64
) -> tuple[UNet2DModel, int]:
    """Train by AdamW at 2e-3 with warm-up and linear decay. Return the EMA and the update count."""
    torch.manual_seed(seed)
    data = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    unet = network(data.shape[-1], data.shape[1])
    average = copy.deepcopy(unet).requires_grad_(False)
    scheduler = DDPMScheduler()
    optimiser = torch.optim.AdamW(unet.parameters())
    start, updates = time.perf_counter(), 0
    while (progress := (time.perf_counter() - start) / (60 * minutes)) < 1:
        updates += 1
        optimiser.param_groups[0]["lr"] = 2e-3 * min(1, updates / 50) * (1 - progress)
        clean = data[torch.randint(len(data), (batch,))] / 127.5 - 1
        noise, steps = torch.randn_like(clean), torch.randint(1000, (batch,))
        predicted = unet(scheduler.add_noise(clean, noise, steps), steps).sample
        optimiser.zero_grad()
        (predicted - noise).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
        optimiser.step()
        for mean, weight in zip(average.parameters(), unet.parameters(), strict=True):
            mean.lerp_(weight.detach(), 1 - (1 - 1 / updates) ** 17.97)
    return average.eval(), updates


@torch.no_grad()
def sample(
    unet: UNet2DModel, count: int, calls: int, algorithm: str, clip: bool = False
) -> np.ndarray:
    """Sample with DPM-Solver++ 2M: `algorithm` is dpmsolver++ or sde-dpmsolver++.

    Colour images need `clip`, without which a small network's samples drift to black or white.
    """
    torch.manual_seed(0)
    size, batches = unet.config.sample_size, []
    for done in range(0, count, 100):
        scheduler = DPMSolverMultistepScheduler(algorithm_type=algorithm, thresholding=clip)
        scheduler.set_timesteps(calls)
        x = torch.randn(min(100, count - done), unet.config.in_channels, size, size)
        for step in scheduler.timesteps:
            x = scheduler.step(unet(x, step).sample, step, x).prev_sample
        batches.append(((x + 1) * 127.5).round().clamp(0, 255).byte())
    return torch.cat(batches).permute(0, 2, 3, 1).numpy()
