"""Time and peak memory of a LoRA's update at 512 pixels, beside a loop on diffusers and peft.

    python benchmarks/adapter_updates.py

The pipeline has Stable Diffusion 1.5's sizes and random weights, and takes 4.3 GB in --out. Both
sides train attention at rank 16, on one image at a time, in bfloat16, from latents and text that
are encoded beforehand. Our peak includes that encoding, a validation, a preview and saving.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pipelines import PROMPT, save_random

UPDATES, RANK = 5, 16


def ours(folder: Path) -> list[float]:
    import undiffuse

    images, times = np.random.default_rng(0).integers(0, 256, (2, 512, 512, 3), np.uint8), []

    def watch(progress) -> None:
        times.append(time.perf_counter())
        if progress.iteration == UPDATES:
            progress.stop()

    settings = {"lora": RANK, "prompt": PROMPT, "precision": "bfloat16", "device": "cpu"}
    with tempfile.TemporaryDirectory() as output:
        undiffuse.train(images, output, init=folder, iterations=1000, callback=watch, **settings)
    return times


def theirs(folder: Path) -> list[float]:
    import peft_loop
    import torch
    from diffusers import DDPMScheduler, UNet2DConditionModel

    unet = UNet2DConditionModel.from_pretrained(folder / "unet", torch_dtype=torch.bfloat16)
    weights = peft_loop.adapt(unet, RANK, peft_loop.ATTENTION)
    for weight in weights:
        weight.data = weight.data.float()
    batch = torch.randn(1, 4, 64, 64), torch.randn(1, 77, 768)
    scheduler = DDPMScheduler.from_pretrained(folder / "scheduler")
    seconds = peft_loop.updates(unet, scheduler, weights, lambda: batch, 1e-4, halved=True)
    return list(itertools.islice(seconds, UPDATES))


SIDES = {"undiffuse": ours, "diffusers and peft": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--part", choices=[*SIDES, "save"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    folder = given.out / "random-stable-diffusion"
    if given.part == "save":
        save_random(folder)
    elif given.part:
        seconds = float(np.median(np.diff(SIDES[given.part](folder))))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(json.dumps({given.part: {"seconds": seconds, "peak_gb": peak}}), flush=True)
    else:
        for part in ["save"] * (not folder.exists()) + [*SIDES]:
            subprocess.run([sys.executable, *sys.argv, "--part", part], check=True)


if __name__ == "__main__":
    main()
