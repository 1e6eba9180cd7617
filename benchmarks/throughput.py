"""Training images a second, FLOP utilisation and sampling time, beside diffusers at the same size.

    python benchmarks/throughput.py --peak-tflops 989    # An H100 SXM's, dense, in bfloat16.

Both train on random 32 x 32 colour images, in the same precision. The peers are DDPM's CIFAR-10
U-Net and a DiT of our transformer's shape, with fused AdamW, as diffusers runs them: not compiled.
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from undiffuse.backbones import BACKBONES, Demand
from undiffuse.core import Level
from undiffuse.jobs.train import training
from undiffuse.model import Model
from undiffuse.parts.layout import Layout
from undiffuse.runtime.devices import pick_device, pick_precision
from undiffuse.settings import Training


def seconds(job: Callable[[], object], repeats: int, device: torch.device) -> float:
    """Return the mean seconds of a call of `job`, after as many calls to warm up and compile."""
    for _ in range(2):
        started = time.perf_counter()
        for _ in range(repeats):
            job()
        torch.zeros(1, device=device).item()
    return (time.perf_counter() - started) / repeats


def ours(network: str, given: argparse.Namespace) -> dict:
    images = np.random.default_rng(0).integers(0, 256, (5000, 32, 32, 3), np.uint8)
    own = {"batch_size": given.batch_size, "width": given.width, "compile": given.compile}
    own["device"] = given.device
    run = training(images, None, Training(iterations=10**6, network=network, **own))
    steps, device = iter(run), run.state.model.device
    update = seconds(lambda: next(steps), given.repeats, device)
    with FlopCounterMode(display=False) as counter:
        run.state.model.denoiser(torch.zeros(1, 3, 32, 32, device=device), Level.unit(1.0))
    tflops = 3 * counter.get_total_flops() * given.batch_size / update / 1e12
    asked = {"steps": given.calls, "precision": "auto", "batch_size": given.batch_size}
    model = Model.of(run.state.model)
    return {
        "parameters": model.parameters,
        "images_a_second": given.batch_size / update,
        "tflops": tflops,
        "sampling_seconds": seconds(lambda: model.sample(given.batch_size, **asked), 1, device),
    }


def peer(design: dict) -> tuple[torch.nn.Module, dict]:
    import diffusers

    if "widths" in design:
        return diffusers.UNet2DModel(
            sample_size=32,
            block_out_channels=design["widths"],
            down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
            attention_head_dim=None,
        ), {}
    shape = {"num_layers": design["blocks"], "patch_size": design["patch"], "sample_size": 32}
    heads = {"num_attention_heads": design["width"] // 64, "attention_head_dim": 64}
    return diffusers.DiTTransformer2DModel(in_channels=3, **shape, **heads), {"class_labels": 0}


def theirs(name: str, given: argparse.Namespace) -> dict:
    import diffusers

    design = BACKBONES[name].design(Demand(Layout(3, (32, 32)), 0, 0, 0, given.width))
    (network, extra), device, count = peer(design), pick_device(given.device), given.batch_size
    precision = pick_precision("auto", device)
    extra = {name: torch.full((count,), value, device=device) for name, value in extra.items()}
    optimiser = torch.optim.AdamW(network.to(device).parameters(), 1e-4, fused=True)
    clean, noising = torch.randn(count, 3, 32, 32, device=device), diffusers.DDPMScheduler()

    def predict(x: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, precision, precision != torch.float32):
            return network(x, t.to(device).expand(count), **extra).sample.float()

    def update() -> None:
        noise, t = torch.randn_like(clean), torch.randint(1000, (count,), device=device)
        optimiser.zero_grad()
        (predict(noising.add_noise(clean, noise, t), t) - noise).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()

    @torch.no_grad()
    def sample() -> None:
        solver, x = diffusers.DPMSolverMultistepScheduler(), torch.randn_like(clean)
        solver.set_timesteps(given.calls)
        for t in solver.timesteps:
            x = solver.step(predict(x, t), t, x).prev_sample

    return {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "images_a_second": count / seconds(update, given.repeats, device),
        "sampling_seconds": seconds(sample, 1, device),
    }


SIDES = {"undiffuse": ours, "diffusers": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peak-tflops", type=float, required=True)
    parser.add_argument("--networks", nargs="*", default=["unet-large", "transformer-large"])
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--width", type=int)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--calls", type=int, default=18)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction)
    given = parser.parse_args()
    device = pick_device(given.device)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    for network in given.networks:
        rows = {side: measure(network, given) for side, measure in SIDES.items()}
        rows["undiffuse"]["utilisation"] = rows["undiffuse"]["tflops"] / given.peak_tflops
        print(network, card, json.dumps(rows), flush=True)


if __name__ == "__main__":
    main()
