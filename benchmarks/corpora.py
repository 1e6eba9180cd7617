"""The benchmarks' data sets, as uint8 arrays of N x H x W x C with a class for each image."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "retina")


@dataclass(frozen=True)
class Corpus:
    """A data set's training images, their classes, and its test images."""

    name: str
    train: np.ndarray
    labels: np.ndarray
    test: np.ndarray


def fashion(folder: Path) -> Corpus:
    """Read Fashion-MNIST (Xiao, Rasul and Vollgraf) from the folder of its four IDX files."""

    def payload(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8)[
            header:
        ].copy()

    return Corpus(
        "fashion",
        payload("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1),
        payload("train-labels-idx1-ubyte.gz", 8).astype(np.int64),
        payload("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1),
    )


def photographs() -> Corpus:
    """Cut random 32 x 32 crops from scikit-image's photographs. Each photograph is a class."""
    from skimage import data

    rng = np.random.default_rng(0)
    crops, labels = [], []
    for label, name in enumerate(PHOTOGRAPHS):
        picture = getattr(data, name)()
        for top, left in rng.integers(0, np.array(picture.shape[:2]) - 31, (6000, 2)):
            crops.append(picture[top : top + 32, left : left + 32])
            labels.append(label)
    order = rng.permutation(len(crops))
    images, classes = np.stack(crops)[order], np.array(labels)[order]
    return Corpus("photographs", images[:30000], classes[:30000], images[30000:])
