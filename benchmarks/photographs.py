"""Photographs at equal time: `undiffuse train`, beside a diffusers U-Net.

    python benchmarks/photographs.py FLOWERS real ours student --size 128 --minutes 20
    python benchmarks/photographs.py FLOWERS ours --size 128 --photographs 300
    python benchmarks/photographs.py CIFAR10 real ours peer ddpm --size 32 --minutes 20

Models and samples are kept in --out, and reused. Each row also leaves a grid of its first samples.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from transformers import Dinov2Model

from undiffuse.files.photographs.folder import Framing, read_photographs
from undiffuse.kinds.grids.report.gallery import DINO, MEAN, SIDE, STD
from undiffuse.report.distances import coverage, kernel_distance, precision_and_recall
from undiffuse.runtime.progress import untracked

COUNT = 1000
FAST = "--precision", "auto"
DDPM = "google/ddpm-cifar10-32"


class Judge:
    """DINOv2 features of 1,000 of the `pictures`, and a search for copies among `trained`."""

    def __init__(self, pictures: np.ndarray, trained: np.ndarray) -> None:
        self.network, self.trained = Dinov2Model.from_pretrained(DINO), trained
        self.reference = self.features(pictures[:COUNT])

    @torch.no_grad()
    def features(self, pictures: np.ndarray) -> torch.Tensor:
        parts = (torch.tensor(pictures).movedim(-1, 1) / 255).split(32)
        resized = (interpolate(part, SIDE, mode="bicubic", antialias=True) for part in parts)
        return torch.cat([self.network((x - MEAN) / STD).pooler_output for x in resized])

    def copied(self, samples: np.ndarray) -> float:
        """Return the share of samples that copy a training photograph.

        A copy is 3 times nearer to one photograph, or its mirror image, than to any other.
        """

        def small(pictures: np.ndarray) -> torch.Tensor:
            return interpolate(torch.tensor(pictures).movedim(-1, 1).float(), 32, mode="area")

        ours, real = small(samples), small(self.trained).flatten(1)
        distances = [torch.cdist(x.flatten(1), real) for x in (ours, ours.flip(-1))]
        first, second = torch.minimum(*distances).topk(2, largest=False).values.T
        return float((3 * first < second).float().mean())

    def __call__(self, samples: np.ndarray) -> dict:
        found = self.features(samples)
        precision, recall = precision_and_recall(self.reference, found)
        figures = {
            "distance": kernel_distance(self.reference, found),
            "copied": self.copied(samples),
            "coverage": coverage(self.reference, found),
        }
        return figures | {"precision": precision, "recall": recall}


def command(*arguments: object, **environment: str) -> dict:
    line = [sys.executable, "-m", "undiffuse", *map(str, arguments), "--force", "--json"]
    done = subprocess.run(line, check=True, stdout=subprocess.PIPE, env=os.environ | environment)
    return json.loads(done.stdout)


def sample(folder: Path, count: int, *flags: object, model: str | None = None) -> np.ndarray:
    path = folder / f"samples-{count}.npy"
    if not path.exists():
        command("sample", model or folder, "-n", count, "-o", path, *flags)
    return np.load(path)


def ours(given: argparse.Namespace, data: Path, folder: Path) -> dict:
    """Train from an empty cache, and sample. All times are those of the whole command."""
    if not folder.exists():
        flags = "--size", given.size, "--minutes", given.minutes
        flags += ("--autoencoder", given.autoencoder) if given.autoencoder else ()
        with tempfile.TemporaryDirectory() as empty:
            started = time.perf_counter()
            command("train", data, "-o", folder, *flags, UNDIFFUSE_CACHE=empty)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
            costs = {"minutes": (time.perf_counter() - started) / 60, "peak_gb": peak}
        started = time.perf_counter()
        command("sample", folder, "-n", 64, "-o", folder / "grid.png")
        costs["seconds_for_64"] = time.perf_counter() - started
        (folder / "costs.json").write_text(json.dumps(costs))
    config = json.loads((folder / "config.json").read_text())
    return {
        "samples": sample(folder, given.samples, *FAST),
        "updates": config["training"]["iterations"],
        "guidance": config["sampler"]["guidance"],
    } | json.loads((folder / "costs.json").read_text())


def student(given: argparse.Namespace, data: Path, teacher: Path, folder: Path) -> dict:
    """Distil the model of the row `ours` for half as long as it trained, and sample in one call."""
    if not folder.exists():
        command("distill", teacher, data, "-o", folder, "--minutes", given.minutes / 2)
    return {"samples": sample(folder, given.samples, "--steps", 1, *FAST)}


def checkpoint(given: argparse.Namespace, folder: Path) -> dict:
    """Sample DDPM's own checkpoint for CIFAR-10, in 12 calls. Bfloat16 would add speckles."""
    folder.mkdir(parents=True, exist_ok=True)
    return {"samples": sample(folder, given.samples, "--steps", 12, model=DDPM)}


def theirs(given: argparse.Namespace, folder: Path, judge: Judge) -> dict:
    """Train and sample the diffusers U-Net, unless `folder` already holds its samples."""
    import peer

    if not folder.exists():
        unet, updates = peer.train(judge.trained, given.minutes, batch=16)
        unet.save_pretrained(folder)
        (folder / "updates").write_text(str(updates))
    if not (path := folder / "samples.npy").exists():
        unet = peer.UNet2DModel.from_pretrained(folder)
        np.save(path, peer.sample(unet, given.samples, 24, "sde-dpmsolver++", clip=True))
    return {"samples": np.load(path), "updates": int((folder / "updates").read_text())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="+", choices=["real", "ours", "student", "peer", "ddpm"])
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--photographs", type=int, help="Train on only so many.")
    parser.add_argument("--autoencoder", help="The setting of that name, such as TAEF2's folder.")
    parser.add_argument("--samples", type=int, default=COUNT)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    given = parser.parse_args()
    items = read_photographs(given.data, Framing((given.size,) * 2), untracked)
    order, data = np.random.default_rng(0).permutation(len(items)), given.data
    trained = order[::-1][: given.photographs]
    if given.photographs:
        data = given.out / f"photographs-{given.photographs}"
        for source in (Path(items.names[row]) for row in trained):
            target = data / source.relative_to(given.data)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target)
    given.out.mkdir(parents=True, exist_ok=True)
    # It is built after training, as a child process's peak memory starts from its parent's.
    judge = cache(lambda: Judge(items.arrays[order[:COUNT]], items.arrays[trained]))

    def folder_of(name: str) -> Path:
        return given.out / f"{name}-{given.size}px-{given.minutes:g}min-{len(trained)}"

    rows = {
        "real": lambda folder: {"samples": items.arrays[order[COUNT : 2 * COUNT]]},
        "ours": lambda folder: ours(given, data, folder),
        "student": lambda folder: student(given, data, folder_of("ours"), folder),
        "ddpm": lambda folder: checkpoint(given, folder),
        "peer": lambda folder: theirs(given, folder, judge()),
    }
    for name in given.rows:
        folder = folder_of(name)
        row = rows[name](folder)
        samples = row.pop("samples")
        grid = np.vstack([np.hstack(samples[at : at + 12]) for at in range(0, 60, 12)])
        Image.fromarray(grid).save(f"{folder}.png")
        print(json.dumps({name: judge()(samples) | row}), flush=True)


if __name__ == "__main__":
    main()
