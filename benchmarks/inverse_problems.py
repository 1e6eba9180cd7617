"""Restore CIFAR-10 test images with google/ddpm-cifar10-32, beside azula's methods at equal time.

    pip install einops && pip install --no-deps azula==0.11.1
    python benchmarks/inverse_problems.py CIFAR10_TEST_FOLDER

Every method calls the same network, and has about 48 forward or backward passes for each draw. A
mean takes the time of four draws. A peer's settings are searched one at a time on four other
images, for each of the two measures. The perceptual distance is 1 minus the cosine between
DINOv2's patch features of a draw and of the truth.
"""

import argparse
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from azula.denoise import Denoiser, DiracPosterior
from azula.guidance.diffpir import DiffPIRDenoiser
from azula.guidance.dps import DPSSampler
from azula.guidance.mmps import MMPSDenoiser
from azula.linalg.covariance import IsotropicCovariance
from azula.noise import VPSchedule
from azula.sample import DDIMSampler
from PIL import Image
from torch.nn.functional import cosine_similarity, interpolate
from transformers import AutoModel

import undiffuse
from undiffuse.core import VE, Level
from undiffuse.sampling import blur, downsampling, grid

NOISE, PASSES, DRAWS, BATCH = 2.55, 48, 4, 8
OURS = {"steps": PASSES // 4, "batch_size": BATCH, "progress": False}  # A step is four passes.
TASKS = {
    "blur": blur(1.5),
    "enlarge": downsampling(4),
    "tone": lambda x: 255 * (2.5 * (x.clamp(min=0) / 255) ** 2.2).clamp(max=1),
}
SHARED = {"levels": ["ours", "azula's"], "clip": [True, False]}
SEARCHED = {
    "DPS": {"zeta": [3, 1, 10, 30]} | SHARED,
    "DiffPIR": {"lmbda": [3, 1, 0.3, 10, 30], "eta": [1, 0.3]} | SHARED,
    "MMPS": {"iterations": [2, 1, 4, 6], "eta": [1, 0.3]} | SHARED,
}


class Network(Denoiser):
    """Our denoiser of the checkpoint under azula's interface, on azula's levels or on ours."""

    def __init__(self, denoiser, steps, levels, clip):
        super().__init__()
        self.inner, self.clip, self.schedule = denoiser, clip, VPSchedule(1e-2, 1e-2)
        ratios = [float(level.ratio) for level in grid("auto", steps, (0.01, 80), VE())]
        self.ratios = torch.tensor(ratios[::-1]).clamp(min=1e-3)
        if levels == "ours":
            self.schedule = self.on_our_levels

    def on_our_levels(self, t):
        ratio = self.ratios[round(float(t) * (len(self.ratios) - 1))]
        return (1 + ratio**2) ** -0.5, ratio * (1 + ratio**2) ** -0.5

    def forward(self, x, t):
        clean = self.inner(x, Level(*self.schedule(t))).clean
        return DiracPosterior(clean.clamp(-1, 1) if self.clip else clean)


def peer_draw(model, method, operator, y, setting):
    """Draw one sample for each measurement, with the method's settings, from 0 to 255."""
    variance, y = (NOISE / 127.5) ** 2, y.flatten(1) / 127.5
    passes = {"DPS": 2, "DiffPIR": 1}.get(method) or 2 + setting["iterations"]
    run = {"steps": PASSES // passes, "silent": True}
    network = Network(model.denoiser, run["steps"], setting["levels"], setting["clip"])

    def measure(x):
        return operator(127.5 * (x + 1)).flatten(1) / 127.5

    def linear(x):  # DiffPIR applies the operator to directions, so it must have no constant.
        return measure(x) - measure(torch.zeros_like(x))

    if method == "DPS":
        sampler = DPSSampler(network, y, measure, setting["zeta"], **run)
    elif method == "DiffPIR":
        centred = y - measure(torch.zeros(1, 3, 32, 32))
        flat = Flat(network)
        posterior = DiffPIRDenoiser(
            flat, centred, lambda x: linear(flat.image(x)), variance, setting["lmbda"], "cg", 20
        )
        sampler = DDIMSampler(posterior, setting["eta"], **run)
    else:
        noise = IsotropicCovariance(torch.tensor(variance))
        posterior = MMPSDenoiser(network, y, measure, noise, iterations=setting["iterations"])
        sampler = DDIMSampler(posterior, setting["eta"], **run)
    x = sampler(sampler.init((len(y), 3072) if method == "DiffPIR" else (len(y), 3, 32, 32)))
    return (127.5 * (x.reshape(-1, 3, 32, 32).nan_to_num() + 1)).clamp(0, 255)


class Flat(Denoiser):
    """A denoiser of flattened images, as DiffPIR solves along the last axis."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.schedule = inner, inner.schedule

    def image(self, x):
        return x.reshape(-1, 3, 32, 32)

    def forward(self, x, t):
        return DiracPosterior(self.inner(self.image(x), t).mean.flatten(1))


def peer_draws(model, method, operator, y, setting, draws):
    torch.manual_seed(0)
    batches = y.repeat_interleave(draws, 0).split(BATCH)
    drawn = torch.cat([peer_draw(model, method, operator, part, setting) for part in batches])
    return drawn.unflatten(0, (-1, draws))


def psnr(images, truth):
    return float((10 * (255**2 / (images - truth).square().mean((1, 2, 3))).log10()).mean())


@cache
def dino():
    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


@torch.no_grad()
def perceptual(images, truth):
    def patches(x):
        return dino()(interpolate((x / 255 - 0.45) / 0.226, 112, mode="bicubic"))[0][:, 1:]

    return float(1 - cosine_similarity(patches(images), patches(truth), dim=2).mean())


def best_settings(model, method, operator, y, truth):
    """Return the settings with the best PSNR of a mean, and the best distance of a draw."""
    setting, tried = {name: values[0] for name, values in SEARCHED[method].items()}, []
    for name, values in SEARCHED[method].items():
        for trial in (setting | {name: value} for value in values):
            if trial not in [each[2] for each in tried]:
                draws = peer_draws(model, method, operator, y, trial, 2)
                distance = perceptual(draws.flatten(0, 1), truth.repeat_interleave(2, 0))
                tried.append((psnr(draws.mean(1), truth), distance, trial))
                print(f"  trial of {method}: {tried[-1]}", flush=True)
        setting = max(tried, key=lambda each: each[0])[2]
    return setting, min(tried, key=lambda each: each[1])[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="CIFAR-10's test images, as PNG files")
    parser.add_argument("--tasks", nargs="+", default=[*TASKS])
    parser.add_argument("--methods", nargs="+", default=["undiffuse", *SEARCHED])
    arguments = parser.parse_args()
    files = np.random.default_rng(0).permutation(sorted(arguments.folder.rglob("*.png")))[:36]
    images = torch.tensor(np.stack([Image.open(file) for file in files])).movedim(3, 1).float()
    model, truth = undiffuse.load("google/ddpm-cifar10-32", device="cpu"), images[:32]

    def report(task, name, mean, draw, seconds):
        scores = f"{psnr(mean, truth):.2f} | {psnr(draw, truth):.2f}"
        print(f"| {task} | {name} | {scores} | {perceptual(draw, truth):.3f} | {seconds:.0f} |")

    print("| Task | Method | Mean's PSNR | Draw's PSNR | Draw's distance | Seconds for the mean |")
    for task in arguments.tasks:
        operator = TASKS[task]
        y = operator(images)
        y = y + NOISE * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
        plain = interpolate(y[:32], 32, mode="bicubic").clamp(0, 255)
        report(task, "bicubic" if task == "enlarge" else "the measurement", plain, plain, 0)
        for method in arguments.methods:
            if method == "undiffuse":
                restore = partial(model.restore, y[:32], operator, NOISE, **OURS)
                start, mean = time.perf_counter(), restore(mean=True)
                seconds, draw = time.perf_counter() - start, restore()
                mean, draw = (torch.tensor(x).movedim(3, 1).float() for x in (mean, draw))
            else:
                for_mean, for_draw = best_settings(model, method, operator, y[32:], images[32:])
                start = time.perf_counter()
                draws = peer_draws(model, method, operator, y[:32], for_mean, DRAWS)
                seconds, mean = time.perf_counter() - start, draws.mean(1)
                if for_draw != for_mean:
                    draws = peer_draws(model, method, operator, y[:32], for_draw, 1)
                draw = draws[:, 0]
                print(f"  {method}: {for_mean} for the mean, and {for_draw} for a draw")
            report(task, method, mean, draw, seconds)


if __name__ == "__main__":
    main()
