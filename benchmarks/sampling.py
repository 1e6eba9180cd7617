"""Error against network calls on google/ddpm-cifar10-32, beside diffusers' schedulers.

    undiffuse calibrate google/ddpm-cifar10-32 --steps 4 --jump -o benchmarks/out/cifar
    for K in 5 8 10; do
        undiffuse calibrate benchmarks/out/cifar --steps $K --jump -o benchmarks/out/cifar --force
    done
    python benchmarks/sampling.py

The error is the RMS distance, on the -1 to 1 scale, from the converged ODE solution for the same
noise. That solution and diffusers' samples are kept in --out, and reused.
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
from safetensors.torch import load_file, save_file

import undiffuse
from undiffuse.jobs.sample import generation
from undiffuse.settings import Sampling

NAME, IMAGES, REFERENCE_CALLS = "google/ddpm-cifar10-32", 16, 100
CALIBRATED, PRECISIONS = (4, 5, 8, 10), ("float32", "bfloat16")
KARRAS = {"use_karras_sigmas": True}
PEERS = {
    "DDIM": partial(diffusers.DDIMScheduler, clip_sample=False),
    "DPM-Solver++ 2M": diffusers.DPMSolverMultistepScheduler,
    "UniPC 2": diffusers.UniPCMultistepScheduler,
    "DEIS 3, Karras": partial(diffusers.DEISMultistepScheduler, solver_order=3, **KARRAS),
}


@torch.no_grad()
def theirs(unet: diffusers.UNet2DModel, peer: str, calls: int, x: torch.Tensor) -> torch.Tensor:
    scheduler = PEERS[peer]()
    scheduler.set_timesteps(calls)
    for step in scheduler.timesteps:
        x = scheduler.step(unet(x, step).sample, step, x).prev_sample
    return x


def ours(model: undiffuse.Model, noise: torch.Tensor, **settings: object) -> torch.Tensor:
    """What `sample` computes, before it is rounded to 8 bits."""
    sampling = Sampling(noise=noise.movedim(1, -1), clip=False, **settings)
    return generation(model, sampling).encoded(range(len(noise)))


def timed(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def fastest(run: Callable[[], object]) -> float:
    return min(timed(run) for _ in range(2))


def speed(model: undiffuse.Model, unet: diffusers.UNet2DModel, noise: torch.Tensor) -> dict:
    """Seconds for the batch, through `Model.sample`."""

    def sample(calls: int, precision: str = "float32") -> Callable[[], object]:
        return lambda: model.sample(noise=noise.movedim(1, -1), steps=calls, precision=precision)

    row = {f"diffusers {n}": fastest(partial(theirs, unet, "UniPC 2", n, noise)) for n in (10, 20)}
    row |= {f"{p} {n}": fastest(sample(n, p)) for p in PRECISIONS for n in CALIBRATED}
    marks, network = [], model.denoiser.network
    hooks = [
        register(lambda *_: marks.append(time.perf_counter()))
        for register in (network.register_forward_pre_hook, network.register_forward_hook)
    ]
    whole = timed(sample(4))
    row["overhead"] = 1 - (sum(marks[1::2]) - sum(marks[::2])) / whole
    for hook in hooks:
        hook.remove()
    model.compile()
    for precision in PRECISIONS:
        first, later = timed(sample(10, precision)), fastest(sample(10, precision))
        row |= {f"{precision} 10, compiled": later, f"{precision}, compiling": first - later}
    return row


def draw(errors: dict, samples: dict, exact: torch.Tensor, path: Path) -> None:
    _, (plot, sheet) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for name, row in errors.items():
        plot.loglog(*zip(*row.items(), strict=True), "o-" if "ours" in name else ".--", label=name)
    plot.set(xlabel="network calls", ylabel="RMS distance from the converged solution")
    plot.set_xticks([4, 5, 8, 10, 20], ["4", "5", "8", "10", "20"])
    plot.set_xticks([], minor=True)
    plot.set_yticks([0.01, 0.02, 0.05, 0.1, 0.2], ["0.01", "0.02", "0.05", "0.1", "0.2"])
    plot.set_yticks([], minor=True)
    plot.legend(frameon=False, fontsize=8, loc="lower left")
    shown = ["UniPC 2 at 5", "ours, calibrated at 4", "UniPC 2 at 10", "ours, calibrated at 8"]
    rows = torch.stack([*(samples[name] for name in shown), exact])[:, :6]
    sheet.imshow((rows.permute(0, 3, 1, 4, 2).reshape(160, 192, 3) / 2 + 0.5).clamp(0, 1))
    sheet.set_yticks(range(16, 160, 32), [*shown, "converged"])
    sheet.set_xticks([])
    plt.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    out = parser.parse_args().out
    model, unet = undiffuse.load(out / "cifar"), diffusers.UNet2DModel.from_pretrained(NAME)
    noise = torch.randn(IMAGES, 3, 32, 32, generator=torch.Generator().manual_seed(2024))
    if not (kept := out / "cifar-peers.safetensors").exists():
        peers = {f"{p} at {n}": theirs(unet, p, n, noise) for p in PEERS for n in (5, 10, 20)}
        exact = ours(model, noise, solver="unipc", grid="karras", steps=REFERENCE_CALLS)
        save_file(peers | {"exact": exact.contiguous()}, kept)
    samples = load_file(kept)
    exact, errors = samples.pop("exact"), {}
    samples |= {f"ours at {n}": ours(model, noise, steps=n, grid="auto") for n in (5, 10, 20)}
    for name, precision in zip(("calibrated", "calibrated, bfloat16"), PRECISIONS, strict=True):
        for n in CALIBRATED:
            samples[f"ours, {name} at {n}"] = ours(model, noise, steps=n, precision=precision)
    for key in sorted(samples, key=lambda key: int(key.split()[-1])):
        name, calls = key.split(" at ")
        errors.setdefault(name, {})[int(calls)] = float(
            (samples[key] - exact).square().mean() ** 0.5
        )
    draw(errors, samples, exact, out / "sampling.png")
    print(json.dumps({"errors": errors, "seconds": speed(model, unet, noise)}, indent=2))


if __name__ == "__main__":
    main()
