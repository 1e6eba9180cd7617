"""Denoising with models that see only the noisy images themselves, beside peers.

    python benchmarks/real_noise.py confocal DIR      # DIR holds noisy/*.tif and reference/*.tif.
    python benchmarks/real_noise.py noise2fast DIR
    python benchmarks/real_noise.py blur DIR
    python benchmarks/real_noise.py bm3d DIR --python PYTHON   # An interpreter that has `bm3d`.
    python benchmarks/real_noise.py bsd68 DIR         # DIR holds the clean pictures, *.png.
    python benchmarks/real_noise.py uncertainty

PSNR is for a peak of 255, after estimates are clipped to 0 to 255. A confocal reference is a mean
of later frames, and is a little shifted and faded: "registered" is the PSNR with that undone.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import nibabel
import noise2fast
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.color import rgb2gray

import undiffuse

BM3D = (
    "import sys, bm3d, numpy as np; "
    "np.save(sys.argv[1], [bm3d.bm3d(np.load(sys.argv[1]), float(s)) for s in sys.argv[2:]])"
)
Method = Callable[[Path, np.ndarray, np.ndarray], tuple[np.ndarray, dict]]


def command(*words: object) -> dict:
    line = [sys.executable, "-m", "undiffuse", *map(str, words), "--force", "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors, dtype=float))))


def psnr(estimate: np.ndarray, clean: np.ndarray) -> float:
    return float(20 * np.log10(255 / rms(estimate.clip(0, 255) - clean)))


def registered(reference: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """Return the reference under the shift, gain and offset that best fit it to the noisy frame."""
    target, moved, shift = ndimage.gaussian_filter(noisy, 1).ravel(), reference, np.zeros(2)
    for _ in range(3):
        smooth = ndimage.gaussian_filter(moved, 1)
        columns = np.stack([*np.gradient(smooth), smooth, np.ones_like(smooth)]).reshape(4, -1)
        *step, gain, offset = np.linalg.lstsq(columns.T, target)[0]
        shift -= step
        moved = ndimage.shift(reference, shift, mode="nearest")
    return gain * moved + offset


def each_image(given: argparse.Namespace, method: Method) -> dict:
    rows = {}
    for path in sorted((given.data / "noisy").glob(f"{given.only}.tif")):
        noisy = tifffile.imread(path).astype(float)
        reference = tifffile.imread(given.data / "reference" / path.name).astype(float)
        estimate, more = method(path, noisy, reference)
        figures = {"psnr": reference, "registered": registered(reference, noisy)}
        rows[path.stem] = {name: psnr(estimate, clean) for name, clean in figures.items()} | more
        print(path.stem, rows[path.stem], file=sys.stderr)
    means = {name: np.mean([row[name] for row in rows.values()]) for name in ("psnr", "registered")}
    return rows | {"mean": means}


def confocal(given: argparse.Namespace) -> dict:
    """Train a model on each image and denoise it, by the two commands that a user would type."""

    def method(path: Path, *_: np.ndarray) -> tuple[np.ndarray, dict]:
        model, output = given.out / f"confocal-{path.stem}", given.out / path.name
        command("train", path, "-o", model, "--noise-std", "auto", "--minutes", given.minutes or 2)
        printed = command("denoise", model, path, "-o", output)["rms_error"]
        trained = undiffuse.load(model)
        more = {"updates": trained.config.training["iterations"], "printed error": printed}
        return tifffile.imread(output), more | trained.info()["noise"]

    return each_image(given, method)


def peer(given: argparse.Namespace) -> dict:
    def method(_: Path, noisy: np.ndarray, __: np.ndarray) -> tuple[np.ndarray, dict]:
        estimate, updates = noise2fast.denoise(noisy, 60 * (given.minutes or 2))
        return estimate, {"updates": updates}

    return each_image(given, method)


def _best(estimates: dict[float, np.ndarray], reference: np.ndarray) -> tuple[np.ndarray, dict]:
    level = max(estimates, key=lambda level: psnr(estimates[level], reference))
    return estimates[level], {"level": level}


def blur(given: argparse.Namespace) -> dict:
    """Blur each image with the Gaussian that does best against its reference."""

    def method(_: Path, noisy: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, dict]:
        widths = np.arange(0.6, 2, 0.1).round(1).tolist()
        return _best({width: ndimage.gaussian_filter(noisy, width) for width in widths}, reference)

    return each_image(given, method)


def bm3d(given: argparse.Namespace) -> dict:
    """Run BM3D on each image, at the best of four multiples of the true RMS noise."""

    def method(_: Path, noisy: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, dict]:
        levels = [round(factor * rms(noisy - reference), 1) for factor in (1.4, 2, 2.8, 4)]
        np.save(scratch := given.out / "bm3d.npy", noisy)
        subprocess.run([given.python, "-c", BM3D, scratch, *map(str, levels)], check=True)
        return _best(dict(zip(levels, np.load(scratch), strict=True)), reference)

    return each_image(given, method)


def bsd68(given: argparse.Namespace) -> dict:
    """Train one model on one noisy copy of each image, and denoise them. Noise is not clipped."""
    rng, paths = np.random.default_rng(0), sorted(given.data.glob("*.png"))
    cleans = [np.asarray(Image.open(path).convert("L"), np.float32) for path in paths]
    noisies = [clean + 25 * rng.standard_normal(clean.shape, np.float32) for clean in cleans]
    settings = {"minutes": given.minutes or 20, "noise_std": 25, "holdout": 0}
    model = undiffuse.train(noisies, given.out / "bsd68", force=True, **settings)
    job = model.denoising(noisies)
    pairs = [(batch.mean[0], clean) for batch, clean in zip(job, cleans, strict=True)]
    return {
        "psnr": np.mean([psnr(*pair) for pair in pairs]),
        "psnr of each": [round(psnr(*pair), 2) for pair in pairs],
        "rms error": rms(np.array([rms(estimate - clean) for estimate, clean in pairs])),
        "printed error": job.doubt() or job.error(),
        "updates": model.config.training["iterations"],
        "parameters": model.parameters,
    }


def uncertainty(given: argparse.Namespace) -> dict:
    """Time `denoise --uncertainty` on a 512 x 512 frame, and measure 90% intervals' coverage.

    Each model trains on one noisy frame, and denoises that and a second with other noise.
    """
    rng, rows = np.random.default_rng(0), {}
    tissue, camera = 255 * rgb2gray(data.immunohistochemistry()), data.camera().astype(float)

    def blurred(clean: np.ndarray) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.normal(size=clean.shape), 0.7)
        return clean + 20 * noise / noise.std()

    cases = {
        "white": (camera, lambda clean: rng.normal(clean, 25)),
        "photons": (tissue, lambda clean: rng.normal(10 * rng.poisson(clean / 10), 3)),
        "correlated": (255 * rgb2gray(data.astronaut()), blurred),
    }
    model, frame = given.out / "uncertainty", given.out / "frame.tif"
    mean, deviation = given.out / "mean.tif", given.out / "deviation.tif"
    for name, (clean, noised) in cases.items():
        for which in ("trained on", "unseen") if given.only in ("*", name) else ():
            tifffile.imwrite(frame, noised(clean).astype(np.float32))
            if which == "trained on":
                command(
                    "train",
                    frame,
                    "-o",
                    model,
                    "--noise-std",
                    "auto",
                    "--minutes",
                    given.minutes or 2,
                )
            started = time.perf_counter()
            told = command("denoise", model, frame, "-o", mean, "--uncertainty", deviation)
            seconds, errors = time.perf_counter() - started, tifffile.imread(mean) - clean
            rows[f"{name}, {which}"] = {
                "seconds": seconds,
                "covered": float(np.mean(abs(errors) < 1.645 * tifffile.imread(deviation))),
                "rms error": rms(errors),
                "printed error": told["rms_error"],
            }
    return rows


def mri(given: argparse.Namespace) -> dict:
    """Denoise the first of nibabel's two masked scans, and compare it with the second.

    The figures are RMS differences inside the mask. The repeat has noise too, so not even the truth
    would come nearer to it than 0.71 of the input's figure.
    """
    scans = nibabel.load(Path(nibabel.__file__).parent / "tests" / "data" / "example4d.nii.gz")
    first, repeat = np.moveaxis(scans.get_fdata(), -1, 0)
    path, model, output = (given.out / name for name in ("first.nii", "mri", "denoised.nii"))
    nibabel.save(scans.slicer[..., 0], path)
    budget = (
        ("--iterations", given.iterations)
        if given.iterations
        else ("--minutes", given.minutes or 2)
    )
    command("train", path, "-o", model, "--noise-std", "auto", *budget)
    command("denoise", model, path, "-o", output)
    result, inside = nibabel.load(output).get_fdata(), first != 0
    blurs = (ndimage.gaussian_filter(first, width) for width in np.arange(0.25, 1, 0.01))
    return {
        "true noise": rms((first - repeat)[inside]) / 2**0.5,
        "estimated noise": str(undiffuse.load(model).codec.noise),
        "input": rms((first - repeat)[inside]),
        "result": rms((result - repeat)[inside]),
        "best Gaussian blur": min(rms((each - repeat)[inside]) for each in blurs),
        "changed background values": int(np.count_nonzero(result[~inside])),
    }


def main() -> None:
    parts = {part.__name__: part for part in (confocal, blur, bm3d, bsd68, uncertainty)}
    parts["noise2fast"] = peer
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--only", default="*", help="One image's or case's name.")
    parser.add_argument("--python", default=sys.executable)
    given = parser.parse_args()
    if given.data is None and given.part != "uncertainty":
        parser.error(f"{given.part} needs a folder of data")
    given.out.mkdir(parents=True, exist_ok=True)
    print(json.dumps(parts[given.part](given), indent=2))


if __name__ == "__main__":
    main()
