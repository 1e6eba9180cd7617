"""Error against network calls on google/ddpm-cifar10-32, beside diffusers' schedulers.

    undiffuse calibrate google/ddpm-cifar10-32 --steps 4 --jump -o benchmarks/out/cifar
    for K in 5 8; do
        undiffuse calibrate benchmarks/out/cifar --steps $K --jump -o benchmarks/out/cifar --force
    done
    python benchmarks/sampling.py errors
    python benchmarks/sampling.py speed

The error is the RMS distance, on the -1 to 1 scale, from the converged ODE solution for the same
noise. That solution and all samples but the calibrated ones are kept in --out, and reused.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import diffusers
import matplotlib.pyplot as plt
import torch
from torch.nn.functional import cosine_similarity, interpolate

import undiffuse
from undiffuse.jobs.sample import generation
from undiffuse.kinds.photo import features
from undiffuse.kinds.photo.resnet import ResNet
from undiffuse.settings import Sampling

NAME, IMAGES, BATCH, REFERENCE_CALLS = "google/ddpm-cifar10-32", 64, 16, 60
KARRAS = {"use_karras_sigmas": True}
PEERS = {
    "DDIM": partial(diffusers.DDIMScheduler, clip_sample=False),
    "DPM-Solver++ 2M": diffusers.DPMSolverMultistepScheduler,
    "UniPC 2": diffusers.UniPCMultistepScheduler,
    "DEIS 3, Karras": partial(diffusers.DEISMultistepScheduler, solver_order=3, **KARRAS),
}
BEST_PEERS = [("UniPC 2", 10), ("DEIS 3, Karras", 10), ("DEIS 3, Karras", 20)]


@torch.no_grad()
def theirs(unet: diffusers.UNet2DModel, peer: str, calls: int, x: torch.Tensor) -> torch.Tensor:
    scheduler = PEERS[peer]()
    scheduler.set_timesteps(calls)
    for step in scheduler.timesteps:
        x = scheduler.step(unet(x, step).sample, step, x).prev_sample
    return x


def ours(model: undiffuse.Model, noise: torch.Tensor, **settings: object) -> torch.Tensor:
    """Return what `sample` computes, before it is rounded to 8 bits."""
    sampling = Sampling(noise=noise.movedim(1, -1), clip=False, **settings)
    return generation(model, sampling).encoded(range(len(noise)))


@torch.no_grad()
def perceptual(samples: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Return LPIPS with even weights, in ResNet-18 at 64 pixels. No solver is fitted to it."""
    network = ResNet(features.weights(), 3)
    layers = (
        network((interpolate(x / 2 + 0.5, 64, mode="bilinear") - features.MEAN) / features.STD)
        for x in (samples, exact)
    )
    return sum((1 - cosine_similarity(a, b)).mean((1, 2)) for a, b in zip(*layers, strict=True))


def errors(samples: torch.Tensor, exact: torch.Tensor) -> dict:
    """Return the RMS, median and perceptual errors, with standard errors over the noises."""
    squares, seen = (samples - exact).square().flatten(1).mean(1), perceptual(samples, exact)
    rms, root = squares.mean().sqrt(), len(squares) ** 0.5
    row = {"rms": rms, "rms_error": squares.std() / root / (2 * rms)}
    row |= {"median": squares.median().sqrt()}
    row |= {"perceptual": seen.mean(), "perceptual_error": seen.std() / root}
    return {name: round(float(value), 4) for name, value in row.items()}


def timed(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def speed(model: undiffuse.Model, unet: diffusers.UNet2DModel, noise: torch.Tensor) -> dict:
    """Time a batch through `Model.sample`, and the share of that time outside the network."""
    row = {f"diffusers {n}": timed(partial(theirs, unet, "UniPC 2", n, noise)) for n in (10, 20)}
    marks, network = [], model.denoiser.network
    hooks = [
        register(lambda *_: marks.append(time.perf_counter()))
        for register in (network.register_forward_pre_hook, network.register_forward_hook)
    ]
    for calls in (entry["steps"] for entry in model.config.calibrations):
        marks.clear()
        whole = timed(partial(model.sample, noise=noise.movedim(1, -1), steps=calls))
        row[f"calibrated {calls}"] = whole
        row[f"overhead {calls}"] = 1 - (sum(marks[1::2]) - sum(marks[::2])) / whole
    for hook in hooks:
        hook.remove()
    given = {"noise": noise.movedim(1, -1), "steps": 10}
    runs = {p: partial(model.sample, precision=p, **given) for p in ("float32", "bfloat16")}
    row |= {f"{precision} 10": timed(run) for precision, run in runs.items()}
    model.compile()
    for precision, run in runs.items():
        first, later = timed(run), timed(run)
        row |= {f"{precision} 10, compiled": later, f"{precision}, compiling": first - later}
    return row


def draw(samples: dict, path: Path) -> None:
    _, sheet = plt.subplots(figsize=(9, 3.6), layout="constrained")
    rows = torch.stack([*samples.values()])[:, :12]
    sheet.imshow((rows.permute(0, 3, 1, 4, 2).reshape(-1, 12 * 32, 3) / 2 + 0.5).clamp(0, 1))
    sheet.set_yticks(range(16, 32 * len(rows), 32), [*samples])
    sheet.set_xticks([])
    plt.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["errors", "speed"])
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--all-peers", action="store_true", help="And not only the best ones.")
    given = parser.parse_args()
    model, unet = undiffuse.load(given.out / "cifar"), diffusers.UNet2DModel.from_pretrained(NAME)
    noise = torch.randn(IMAGES, 3, 32, 32, generator=torch.Generator().manual_seed(2024))
    if given.what == "speed":
        return print(json.dumps(speed(model, unet, noise[:BATCH]), indent=2))

    def kept(name: str, solve: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        if not (path := given.out / "cifar-samples" / f"{name}.pt").exists():
            path.parent.mkdir(exist_ok=True)
            torch.save(torch.cat([solve(part) for part in noise.split(BATCH)]), path)
        return torch.load(path)

    fine = {"solver": "unipc", "grid": "karras", "steps": REFERENCE_CALLS}
    exact = kept("converged", partial(ours, model, **fine))
    peers = [(p, n) for p in PEERS for n in (10, 20)] if given.all_peers else BEST_PEERS
    samples = {f"{p} at {n}": kept(f"{p} at {n}", partial(theirs, unet, p, n)) for p, n in peers}
    samples["default at 10"] = kept("default at 10", partial(ours, model, steps=10, grid="auto"))
    for n in sorted(entry["steps"] for entry in model.config.calibrations):
        parts = (ours(model, part, steps=n, solver="calibrated") for part in noise.split(BATCH))
        samples[f"calibrated at {n}"] = torch.cat([*parts])
    for name, found in samples.items():
        print(name, json.dumps(errors(found, exact)))
    shown = ["UniPC 2 at 10", *(name for name in samples if name.startswith("calibrated"))]
    draw({name: samples[name] for name in shown} | {"converged": exact}, given.out / "sampling.png")


if __name__ == "__main__":
    main()
