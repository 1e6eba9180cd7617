"""Error and time on google/ddpm-cifar10-32, beside diffusers' schedulers.

    undiffuse calibrate google/ddpm-cifar10-32 --steps 5 --jump -o benchmarks/out/cifar
    undiffuse calibrate benchmarks/out/cifar --steps 12 --jump -o benchmarks/out/cifar --force
    python benchmarks/sampling.py errors
    python benchmarks/sampling.py speed

The error is the RMS distance, on the -1 to 1 scale, from the converged ODE solution for the same
noise. That solution and all samples but the calibrated ones are kept in --out, and reused.

`speed` takes diffusers' best scheduler at 10 calls, and at 20, and finds the fewest calls with
which undiffuse has no more error. It then times each of them on all the noises.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import diffusers
import matplotlib.pyplot as plt
import torch
from torch.nn.functional import cosine_similarity, interpolate

import undiffuse
from undiffuse.jobs.sample import generation
from undiffuse.kinds.photo import features
from undiffuse.kinds.photo.resnet import ResNet
from undiffuse.runtime.devices import pick_precision
from undiffuse.settings import Sampling

NAME, IMAGES, BATCH, REFERENCE_CALLS = "google/ddpm-cifar10-32", 64, 16, 60
KARRAS = {"use_karras_sigmas": True}
PEERS = {
    "DDIM": partial(diffusers.DDIMScheduler, clip_sample=False),
    "DPM-Solver++ 2M": diffusers.DPMSolverMultistepScheduler,
    "UniPC 2": diffusers.UniPCMultistepScheduler,
    "DEIS 3, Karras": partial(diffusers.DEISMultistepScheduler, solver_order=3, **KARRAS),
}
BEST_PEERS = [("UniPC 2", 10), ("DEIS 3, Karras", 20)]
OURS = {"default": {"grid": "auto"}, "calibrated": {"solver": "calibrated"}}
FROZEN = {"freezing": True}  # It lets the compiler pack the weights once.
Solve = Callable[[torch.Tensor], torch.Tensor]


@torch.no_grad()
def theirs(unet: diffusers.UNet2DModel, peer: str, calls: int, x: torch.Tensor) -> torch.Tensor:
    scheduler = PEERS[peer]()
    scheduler.set_timesteps(calls)
    for step in scheduler.timesteps:
        x = scheduler.step(unet(x, step).sample.float(), step, x).prev_sample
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


def in_batches(solve: Solve, noise: torch.Tensor) -> torch.Tensor:
    return torch.cat([solve(part) for part in noise.split(BATCH)])


def seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def time_peers(noise: torch.Tensor) -> dict[str, dict[int, float]]:
    """Time diffusers as it comes, and at its best. Compiling and a first call are not counted."""
    plain, tuned = (diffusers.UNet2DModel.from_pretrained(NAME) for _ in range(2))
    dtype = pick_precision("auto", torch.device("cpu"))
    compiled = torch.compile(tuned.to(dtype).to(memory_format=torch.channels_last), options=FROZEN)

    def best(x: torch.Tensor, step: torch.Tensor) -> object:
        return compiled(x.to(dtype, memory_format=torch.channels_last), step)

    times = {}
    for name, unet in {"as it comes": plain, "at its best": best}.items():
        theirs(unet, "UniPC 2", 1, noise[:BATCH])
        times[name] = {
            calls: seconds(partial(in_batches, partial(theirs, unet, peer, calls), noise))
            for peer, calls in BEST_PEERS
        }
    return times


def speed(model: undiffuse.Model, noise: torch.Tensor, rms: dict[tuple[str, int], float]) -> None:
    """Print our time at each peer's error. `rms` holds the errors by solver and count of calls."""
    peers, noise = time_peers(noise), noise.movedim(1, -1)
    for (peer, calls), side in product(BEST_PEERS, OURS):
        counts = [
            n for (name, n), error in rms.items() if name == side and error <= rms[peer, calls]
        ]
        row = {"peer": f"{peer} at {calls}", "its_error": rms[peer, calls], "ours": side}
        if counts:
            settings = {"steps": min(counts), "batch_size": BATCH, "clip": False} | OURS[side]
            model.sample(noise=noise[:BATCH], **settings)  # As for the peers, this is not counted.
            own = seconds(partial(model.sample, noise=noise, **settings))
            row |= {"calls": min(counts), "error": rms[side, min(counts)], "seconds": round(own, 2)}
            row |= {f"over diffusers {name}": round(t[calls] / own, 2) for name, t in peers.items()}
        print(json.dumps(row), flush=True)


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
    folder = given.out / "cifar"
    model = undiffuse.load(folder if folder.exists() else NAME, device="cpu")
    unet = diffusers.UNet2DModel.from_pretrained(NAME)
    noise = torch.randn(IMAGES, 3, 32, 32, generator=torch.Generator().manual_seed(2024))

    def kept(name: str, solve: Solve) -> torch.Tensor:
        if not (path := given.out / "cifar-samples" / f"{name}.pt").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(in_batches(solve, noise), path)
        return torch.load(path)

    def rms(found: torch.Tensor) -> float:
        return round(float((found - exact).square().mean().sqrt()), 4)

    fine = {"solver": "unipc", "grid": "karras", "steps": REFERENCE_CALLS}
    exact = kept("converged", partial(ours, model, **fine))
    peers = [(p, n) for p in PEERS for n in (10, 20)] if given.all_peers else BEST_PEERS
    samples = {(p, n): kept(f"{p} at {n}", partial(theirs, unet, p, n)) for p, n in peers}
    for peer, most in BEST_PEERS:  # The default solver, from few calls up to the peer's error.
        for n in range(round(0.7 * most), 2 * most):
            found = kept(f"default at {n}", partial(ours, model, steps=n, **OURS["default"]))
            if rms(found) <= rms(samples[peer, most]):
                samples["default", n] = found
                break
    for n in sorted(entry["steps"] for entry in model.config.calibrations):
        solve = partial(ours, model, steps=n, **OURS["calibrated"])
        samples["calibrated", n] = in_batches(solve, noise)
    if given.what == "speed":
        return speed(model, noise, {key: rms(found) for key, found in samples.items()})
    for (name, n), found in samples.items():
        print(f"{name} at {n}", json.dumps(errors(found, exact)))
    shown = [BEST_PEERS[0], *(key for key in samples if key[0] == "calibrated")]
    rows = {f"{name} at {n}": samples[name, n] for name, n in shown} | {"converged": exact}
    draw(rows, given.out / "sampling.png")


if __name__ == "__main__":
    main()
