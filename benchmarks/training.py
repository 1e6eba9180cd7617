"""Time to quality: the defaults of `undiffuse train`, beside a diffusers U-Net.

    python benchmarks/training.py fashion --data FOLDER_OF_IDX_FILES
    python benchmarks/training.py photographs --peer-minutes 2

The judge, the peer and its samples are kept in --out, and reused.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import corpora
import numpy as np
from judge import Judge

COUNT, CALLS = 4000, 18


def command(*arguments: object) -> dict:
    line = [sys.executable, "-m", "undiffuse", *map(str, arguments), "--force", "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def ours(data: Path, minutes: float, seed: int, judge: Judge) -> dict:
    folder, started = data.with_name(f"{data.stem}-{minutes:g}"), time.perf_counter()
    trained = command("train", data, "-o", folder, "--minutes", minutes, "--seed", seed)
    row = {
        "seconds": time.perf_counter() - started,
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
        "updates": trained["training"]["iterations"],
        "parameters": trained["parameters"],
        "guidance": trained["sampler"]["guidance"],
    }
    for solver in (trained["sampler"]["solver"], "dpm++2m"):
        path = folder / f"{solver}.npy"
        command("sample", folder, "-n", COUNT, "--steps", CALLS, "--solver", solver, "-o", path)
        row[solver] = judge.distance(np.load(path))
    return row


def theirs(corpus: corpora.Corpus, minutes: float, out: Path, judge: Judge) -> dict:
    import peer

    folder = out / f"{corpus.name}-peer-{minutes:g}"
    if not folder.exists():
        unet, updates = peer.train(corpus.train, minutes)
        unet.save_pretrained(folder)
        (folder / "updates").write_text(str(updates))
    row = {"updates": int((folder / "updates").read_text())}
    for algorithm in ("dpmsolver++", "sde-dpmsolver++"):
        if not (path := folder / f"{algorithm}.npy").exists():
            unet = peer.UNet2DModel.from_pretrained(folder)
            np.save(path, peer.sample(unet, COUNT, CALLS, algorithm))
        row[algorithm] = judge.distance(np.load(path))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=["fashion", "photographs"])
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--peer-minutes", type=float, default=20, help="0 leaves it out.")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    corpus = corpora.fashion(given.data) if given.corpus == "fashion" else corpora.photographs()
    given.out.mkdir(parents=True, exist_ok=True)
    np.save(data := given.out / f"{corpus.name}.npy", corpus.train)
    judge = Judge(corpus, given.out)
    results = {
        "real": judge.distance(corpus.train[:COUNT]),
        "undiffuse": ours(data, given.minutes, given.seed, judge),
        "peer": theirs(corpus, given.peer_minutes, given.out, judge)
        if given.peer_minutes
        else None,
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
