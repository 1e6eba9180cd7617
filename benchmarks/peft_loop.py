"""The peer of `train --lora`: a plain training loop on diffusers and peft.

It has the usual parts of such a script: uniform timesteps, the squared error of the noise, AdamW,
clipped gradients, and mirrored images.
"""

import time
from collections.abc import Callable

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.nn.functional import mse_loss

ATTENTION = ["to_k", "to_q", "to_v", "to_out.0"]


def adapt(unet, rank: int, layers: list[str]) -> list[torch.nn.Parameter]:
    """Freeze `unet`, add an adapter to its `layers`, and return the weights to train."""
    unet.requires_grad_(False)
    config = LoraConfig(
        r=rank, lora_alpha=rank, init_lora_weights="gaussian", target_modules=layers
    )
    inject_adapter_in_model(config, unet)
    return [weight for weight in unet.parameters() if weight.requires_grad]


def updates(unet, scheduler, weights, batch: Callable[[], tuple], rate: float, halved: bool):
    """Train on each `batch()` of clean items and conditions, and yield the seconds so far."""
    optimiser, started = torch.optim.AdamW(weights, rate), time.perf_counter()
    while True:
        clean, *condition = batch()
        noise = torch.randn_like(clean)
        steps = torch.randint(scheduler.config.num_train_timesteps, (len(clean),))
        with torch.autocast("cpu", torch.bfloat16, halved):
            output = unet(scheduler.add_noise(clean, noise, steps), steps, *condition).sample
        mse_loss(output.float(), noise).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        yield time.perf_counter() - started
