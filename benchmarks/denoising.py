"""Denoising and sampling with models that were trained on noisy data alone.

    python benchmarks/denoising.py fashion
    python benchmarks/denoising.py pictures
    python benchmarks/denoising.py frame

The noise is Gaussian and unclipped. PSNR is against the clean images, for a peak of 255, after
estimates are clipped to 0 to 255. `frame` uses the model that `pictures` left in --out.
"""

import argparse
import json
import resource
import time
from pathlib import Path

import corpora
import numpy as np
from judge import Judge
from skimage import data
from skimage.color import rgb2gray
from skimage.restoration import denoise_nl_means
from training import CALLS, COUNT, command

import undiffuse

PICTURES = ("camera", "astronaut", "chelsea", "coffee", "coins", "cell", "immunohistochemistry")


def noised(images: np.ndarray, std: float, seed: int) -> np.ndarray:
    return images + std * np.random.default_rng(seed).standard_normal(images.shape, np.float32)


def psnr(estimate: np.ndarray, clean: np.ndarray) -> float:
    return float(10 * np.log10(255**2 / np.square(estimate.clip(0, 255) - clean).mean()))


def fashion(given: argparse.Namespace) -> dict:
    """Compare models of noisy Fashion-MNIST with one that was trained on the clean images."""
    corpus, minutes, rows = corpora.fashion(given.data), given.minutes or 2, {}
    judge, test = Judge(corpus, given.out), corpus.test[:5000]

    def distance(model: undiffuse.Model) -> float:
        return judge.distance(model.sample(COUNT, steps=CALLS).clip(0, 255).round())

    supervised = undiffuse.train(corpus.train, minutes=minutes)
    for std in (25, 50):
        noisy, unseen = noised(corpus.train, std, 0), noised(test, std, 1)
        model = undiffuse.train(noisy, minutes=minutes, noise_std=std)
        job = model.denoising(unseen)
        estimate = job.result().mean
        rows[std] = {
            "psnr, clean training": psnr(supervised.denoise(unseen, noise_std=std), test),
            "psnr, noisy training": psnr(estimate, test),
            "squared error": float(np.square(estimate - test).mean()),
            "squared error, by SURE": job.error() ** 2,
            "distance": distance(model),
        }
    tenth = len(noisy) // 10
    partly_clean = undiffuse.train(
        noisy[tenth:], clean=corpus.train[:tenth], minutes=minutes, noise_std=std
    )
    rows[std]["distance, a tenth clean"] = distance(partly_clean)
    rows[std]["distance, ordinary model"] = distance(undiffuse.train(noisy, minutes=minutes))
    return rows | {"distance, clean training": distance(supervised)}


def pictures(given: argparse.Namespace) -> dict:
    """Train one model on all noisy grey images, and compare it with non-local means.

    Non-local means is tuned on each clean original.
    """
    cleans = [getattr(data, name)() for name in PICTURES]
    cleans = [255 * rgb2gray(clean) if clean.ndim == 3 else clean for clean in cleans]
    noisies = [noised(clean, 25, seed).astype(np.float32) for seed, clean in enumerate(cleans)]
    settings = {"minutes": given.minutes or 5, "noise_std": 25, "crop": 32}
    model, rows = undiffuse.train(noisies, given.out / "pictures", force=True, **settings), {}
    for name, clean, noisy in zip(PICTURES, cleans, noisies, strict=True):
        trials = [
            psnr(denoise_nl_means(noisy, size, reach, 25 * share, sigma=25), clean)
            for size in (5, 7)
            for reach in (6, 11)
            for share in (0.5, 0.65, 0.8, 1.0)
        ]
        rows[name] = {"ours": psnr(model.denoise([noisy])[0], clean), "non-local": max(trials)}
    return rows


def frame(given: argparse.Namespace) -> dict:
    """Measure the peak memory and time of `denoise` on one float32 frame of 8,192 x 8,192."""
    source, target = given.out / "frame.npy", given.out / "frame-denoised.npy"
    np.save(source, noised(np.tile(data.camera(), (1, 16, 16)), 25, 0))
    started = time.perf_counter()
    command("denoise", given.out / "pictures", source, "-o", target)
    return {
        "seconds": time.perf_counter() - started,
        "peak_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20,
        "psnr": psnr(np.load(target, "r")[0, -1024:, -1024:], np.tile(data.camera(), (2, 2))),
    }


def main() -> None:
    parts = {"fashion": fashion, "pictures": pictures, "frame": frame}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--minutes", type=float)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    print(json.dumps(parts[given.part](given), indent=2))


if __name__ == "__main__":
    main()
