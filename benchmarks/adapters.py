"""A LoRA for DDPM's CIFAR-10 checkpoint on 300 flowers, beside a loop on diffusers and peft.

    python benchmarks/adapters.py FLOWERS ours:20 loop:40 scratch:20 base real

The number after a colon is that row's minutes. Models and samples are kept in --out, and reused.
"""

import argparse
import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import peft_loop
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from peft.tuners.lora import LoraLayer
from photographs import COUNT, DDPM, Judge, command, sample
from PIL import Image

from undiffuse.files.photographs.folder import Framing, read_photographs
from undiffuse.pretrained import hub
from undiffuse.runtime.progress import untracked

PHOTOGRAPHS, RANK, BATCH, RATE = 300, 16, 16, 1e-4  # The rate is that of diffusers' own example.


def train_by_loop(images: np.ndarray, minutes: float, folder: Path) -> None:
    """Train an adapter in the plain loop, and save the checkpoint with it merged in."""
    torch.manual_seed(0)
    source = hub.fetch(DDPM, "*config.json", "*.safetensors")
    unet, scheduler = UNet2DModel.from_pretrained(source), DDPMScheduler.from_pretrained(source)
    pixels = torch.tensor(images).movedim(-1, 1) / 127.5 - 1
    pixels = torch.cat([pixels, pixels.flip(-1)]).contiguous()
    weights = peft_loop.adapt(unet, RANK, peft_loop.ATTENTION)

    def batch() -> tuple:
        return (pixels[torch.randint(len(pixels), (BATCH,))],)

    seconds = peft_loop.updates(unet, scheduler, weights, batch, RATE, halved=True)
    count = next(n for n, spent in enumerate(seconds, 1) if spent > 60 * minutes)
    for place, layer in list(unet.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            unet.set_submodule(place, layer.base_layer)
    DDPMPipeline(unet, scheduler).save_pretrained(folder)
    (folder / "updates").write_text(str(count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    given = parser.parse_args()
    items = read_photographs(given.data, Framing((32, 32)), untracked)
    order, data = np.random.default_rng(0).permutation(len(items)), given.out / "300-flowers"
    trained = order[-PHOTOGRAPHS:]
    if not data.exists():
        data.mkdir(parents=True)
        for row in trained:
            shutil.copy2(items.names[row], data)
    judge = cache(lambda: Judge(items.arrays[order[:COUNT]], items.arrays[trained]))

    for row in given.rows:
        name, _, minutes = row.partition(":")
        folder, about = given.out / f"adapters-{name}-{minutes}", {}
        if name == "loop":
            if not folder.exists():
                train_by_loop(items.arrays[trained], float(minutes), folder)
            about["updates"] = int((folder / "updates").read_text())
        elif name in ("ours", "scratch"):
            flags = ("--init", DDPM, "--lora", RANK) if name == "ours" else ("--size", 32)
            if not folder.exists():
                command("train", data, "-o", folder, "--minutes", minutes, *flags)
            about["updates"] = json.loads((folder / "config.json").read_text())["training"][
                "iterations"
            ]
        folder.mkdir(exist_ok=True)
        if name == "real":
            samples = items.arrays[order[COUNT : COUNT + given.samples]]
        else:
            samples = sample(folder, given.samples, model=DDPM if name == "base" else None)
        grid = np.vstack([np.hstack(samples[at : at + 16]) for at in range(0, 96, 16)])
        Image.fromarray(grid).save(f"{folder}.png")
        print(json.dumps({row: judge()(samples) | about}), flush=True)


if __name__ == "__main__":
    main()
