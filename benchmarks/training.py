"""Time to quality: the defaults of `undiffuse train`, beside a diffusers U-Net.

    python benchmarks/training.py fashion --minutes 0.33 0.67 2
    python benchmarks/training.py photographs --minutes 2 --peer-minutes 2

Each row has the distance of its samples by two judges. The last line divides the peer's time by
that of our shortest run which is nearer by both than the peer is with either solver.
The judge, the peer and its samples are kept in --out, and reused.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import corpora
import numpy as np
import photographs
import torch
from judge import Judge
from torch.utils.flop_counter import FlopCounterMode

import undiffuse
from undiffuse.core import Level
from undiffuse.report.distances import kernel_distance

COUNT = 4000
PEER_CALLS = 24  # As many as ours make with guidance.
Judges = Callable[[np.ndarray], dict[str, float]]


def command(*arguments: object) -> dict:
    line = [sys.executable, "-m", "undiffuse", *map(str, arguments), "--force", "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def judges_of(corpus: corpora.Corpus, out: Path) -> Judges:
    classifier, dino = Judge(corpus, out), photographs.Judge(corpus.test, corpus.train)
    return lambda images: {
        "FD": classifier.distance(images),
        "KD": kernel_distance(dino.reference, dino.features(images[: photographs.COUNT])),
    }


def operations(folder: Path) -> float:
    """Count the floating-point operations of one item's forward and backward pass."""
    model = undiffuse.load(folder, device="cpu")
    with FlopCounterMode(display=False) as counter:
        model.denoiser(torch.zeros(1, *model.codec.layout.shape), Level.unit(1.0))
    return 3 * counter.get_total_flops()


def ours(data: Path, minutes: float, seed: int, judges: Judges) -> dict:
    """Train and sample with the defaults. The seconds are those of the whole command."""
    folder, started = data.with_name(f"{data.stem}-{minutes:g}"), time.perf_counter()
    trained = command("train", data, "-o", folder, "--minutes", minutes, "--seed", seed)
    report, seconds = trained["training"], time.perf_counter() - started
    seen = report["iterations"] * report["batch_size"]
    row = {
        "seconds": seconds,
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
        "updates": report["iterations"],
        "GFLOP/s": seen * operations(folder) / report["seconds"] / 1e9,
        "guidance": trained["sampler"]["guidance"],
    }
    command("sample", folder, "-n", COUNT, "-o", path := folder / "samples.npy")
    return row | judges(np.load(path))


def theirs(corpus: corpora.Corpus, minutes: float, out: Path, judges: Judges) -> list[dict]:
    import peer

    folder, rows = out / f"{corpus.name}-peer-{minutes:g}", []
    if not folder.exists():
        unet, updates = peer.train(corpus.train, minutes)
        unet.save_pretrained(folder)
        (folder / "updates").write_text(str(updates))
    updates = int((folder / "updates").read_text())
    for algorithm in ("dpmsolver++", "sde-dpmsolver++"):
        if not (path := folder / f"{algorithm}-{PEER_CALLS}.npy").exists():
            unet = peer.UNet2DModel.from_pretrained(folder)
            np.save(path, peer.sample(unet, COUNT, PEER_CALLS, algorithm))
        rows.append({"solver": algorithm, "updates": updates} | judges(np.load(path)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=["fashion", "photographs"])
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--minutes", type=float, nargs="*", default=[2])
    parser.add_argument("--peer-minutes", type=float, default=20, help="0 leaves it out.")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    corpus = corpora.fashion(given.data) if given.corpus == "fashion" else corpora.photographs()
    given.out.mkdir(parents=True, exist_ok=True)
    np.save(data := given.out / f"{corpus.name}.npy", corpus.train)
    judges, matches = judges_of(corpus, given.out), []
    print("real", json.dumps(judges(corpus.train[:COUNT])), flush=True)
    peers = theirs(corpus, given.peer_minutes, given.out, judges) if given.peer_minutes else []
    for row in peers:
        print("diffusers", json.dumps(row), flush=True)
    for minutes in given.minutes:
        row = ours(data, minutes, given.seed, judges)
        print("undiffuse", json.dumps(row), flush=True)
        if peers and all(row[name] <= other[name] for name in ("FD", "KD") for other in peers):
            matches.append(row["seconds"])
    if matches:
        print(f"{60 * given.peer_minutes / min(matches):.0f} times as soon as diffusers.")


if __name__ == "__main__":
    main()
