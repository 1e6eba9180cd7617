"""Deconvolution and tomography with a prior trained in 5 minutes, beside the classical methods.

    python benchmarks/imaging.py --cells FOLDER --brain FILE --work FOLDER

`--cells` holds clean microscope frames: the averaged confocal references of the Fluorescence
Microscopy Denoising set (Zhang et al. 2019). The prior learns from the top three quarters of each,
and is tested on the rest. `--brain` is the T1 template of MNI152 (Fonov et al. 2011), which nilearn
ships. Four axial slices are tested, and none within 5 mm of them is learned. Each peer's setting
is chosen with the truth in view.
"""

import argparse
import time
from pathlib import Path

import nibabel
import numpy as np
import tifffile
import torch
from scipy.ndimage import gaussian_filter
from skimage.restoration import richardson_lucy
from skimage.transform import radon

import undiffuse
from undiffuse.sampling import projection

ANGLES, TEST_SLICES = 20, [45, 75, 105, 135]


def psnr(images, truth):
    errors = np.square(np.asarray(images, float) - truth).mean((1, 2))
    return float(np.mean(10 * np.log10(255**2 / errors)))


def cells(folder):
    frames = np.stack([tifffile.imread(file) for file in sorted(folder.glob("*.tif"))])
    return np.split(frames, [3 * frames.shape[1] // 4], 1)


def brain(file):
    """Return axial slices of 128 x 128 pixels of 2 mm, for training and for the test."""
    volume = np.pad(np.asarray(nibabel.load(file).dataobj), ((29, 30), (11, 12), (0, 0)))
    slices = volume.T[:, ::-1].reshape(-1, 128, 2, 128, 2).mean((2, 4)).round().astype(np.uint8)
    kept = [i for i in range(10, 152) if min(abs(i - test) for test in TEST_SLICES) > 5]
    return slices[kept], slices[TEST_SLICES]


def prior(items, folder):
    if not folder.exists():
        undiffuse.train(items, folder, crop=32, minutes=5, channel_axis="none")
    return undiffuse.load(folder, device="cpu")


def deconvolved(measured, sigma, iterations):
    """Run scikit-image's Richardson-Lucy on frames that are continued by reflection."""
    margin = 8 * int(sigma)
    point = np.zeros((margin + 1, margin + 1))
    point[margin // 2, margin // 2] = 1
    psf, padded = (
        gaussian_filter(point, sigma),
        np.pad(measured, [(0, 0), *[(32, 32)] * 2], "symmetric"),
    )
    results = [richardson_lucy(each.clip(0), psf, iterations, clip=False) for each in padded]
    return np.stack(results)[:, 32:-32, 32:-32]


def total_variation(sinograms, weight, iterations=500):
    """Minimise |A x - y|^2 / 2 + weight TV(x) over x >= 0, by Chambolle and Pock's method."""
    y, operator = torch.tensor(sinograms[:, None]).float(), projection(ANGLES)
    scale = (8 / (ANGLES * y.shape[2])) ** 0.5  # It brings the two operators to the same norm.

    def both(x):
        rises = [x.diff(dim=2, append=x[:, :, -1:]), x.diff(dim=3, append=x[..., -1:])]
        return scale * operator(x), torch.stack(rises)

    x = ahead = torch.zeros(len(y), 1, y.shape[2], y.shape[2])
    probe = x.clone().requires_grad_()
    images = both(probe)
    misfit, slopes = (torch.zeros_like(each) for each in images)
    for _ in range(iterations):
        projected, rises = both(ahead)
        misfit, slopes = (misfit + (projected - scale * y) / 32) / (1 + 1 / 32), slopes + rises / 32
        slopes = slopes / (slopes.norm(dim=0) / (weight * scale**2)).clamp(min=1)
        (step,) = torch.autograd.grad(images, probe, (misfit, slopes), retain_graph=True)
        x, before = (x - 2 * step).clamp(min=0), x
        ahead = 2 * x - before
    return x[:, 0].numpy()


def compare(task, model, measured, truth, peer, values, **how):
    """Print a row: our mean and the coverage of its intervals, and the peer at its best."""
    scores = {}
    for value in values:
        start, images = time.perf_counter(), peer(value)
        scores[psnr(images, truth)] = value, time.perf_counter() - start
    (value, peer_seconds), start = scores[max(scores)], time.perf_counter()
    mean = model.restore(measured, mean=True, progress=False, **how)
    seconds = time.perf_counter() - start
    part = np.s_[:, :, :128]  # Intervals take 16 draws, so a wide frame gives only its left end.
    both = model.restore(measured[part], mean=True, uncertainty=True, progress=False, **how)
    # The truth was rounded, and a black background would be covered for nothing.
    spread = np.hypot(both.uncertainty, 12**-0.5)
    covered = (abs(both.values - truth[part]) <= 1.645 * spread)[truth[part] > 0].mean()
    ours, theirs = psnr(mean, truth), max(scores)
    print(
        f"| {task} | {ours:.2f} in {seconds:.0f} s | {theirs:.2f} at {value} in "
        f"{peer_seconds:.0f} s | {ours - theirs:+.2f} | {covered:.0%} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--cells", "--brain"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--work", type=Path, required=True, help="where the priors are kept")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    print("| Task | undiffuse, dB | Peer, dB | Gain | 90% intervals cover |")
    if arguments.cells:
        train, truth = cells(arguments.cells)
        model = prior(train, arguments.work / "cells")
        blurred = gaussian_filter(truth.astype(float), 2, axes=(1, 2))
        noises = {
            "Gaussian noise of 2": (rng.normal(blurred, 2), {"noise_std": 2}),
            "photon noise": (rng.poisson(blurred).astype(float), {"noise_gain": 1}),
        }
        for name, (y, how) in noises.items():
            peer, counts = lambda n, y=y: deconvolved(y, 2, n), [2, 3, 4, 6, 8, 11, 15, 20, 28, 40]
            compare(f"Blur of 2, {name}", model, y, truth, peer, counts, blur=2, **how)
    if arguments.brain:
        train, truth = brain(arguments.brain)
        model, degrees = prior(train, arguments.work / "brain"), np.arange(ANGLES) * 180 / ANGLES
        clean = np.stack([radon(image, degrees, preserve_range=True) for image in truth])
        for share in (0.001, 0.01):
            std = share * clean.max()
            y, weights = (
                rng.normal(clean, std),
                [round(w * std**2) for w in (0.02, 0.04, 0.08, 0.16)],
            )
            task, peer = f"20 angles, noise of {share:.1%}", lambda w, y=y: total_variation(y, w)
            compare(task, model, y, truth, peer, weights, angles=ANGLES, noise_std=std)


if __name__ == "__main__":
    main()
