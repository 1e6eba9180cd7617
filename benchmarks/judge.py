"""The Fréchet distance in a small classifier's 128 features, as a measure of sample quality."""

from pathlib import Path

import numpy as np
import torch
from corpora import Corpus
from safetensors.torch import load_file, save_file
from scipy.linalg import sqrtm
from torch import nn


def _inputs(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(images)).permute(0, 3, 1, 2) / 127.5 - 1


class Judge:
    """A classifier whose features measure samples. It is trained once, and saved in `cache`."""

    def __init__(self, corpus: Corpus, cache: Path) -> None:
        torch.manual_seed(0)
        _, size, _, channels = corpus.train.shape
        self.net = nn.Sequential(
            nn.Conv2d(channels, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 64, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(64 * (size // 4) ** 2, 128),
            nn.ReLU(),
            nn.Linear(128, int(corpus.labels.max()) + 1),
        )
        path = cache / f"{corpus.name}-judge.safetensors"
        if not path.exists():
            self._fit(corpus)
            save_file(self.net.state_dict(), path)
        self.net.load_state_dict(load_file(path))
        self.reference = self.features(corpus.test)

    def _fit(self, corpus: Corpus) -> None:
        optimiser = torch.optim.Adam(self.net.parameters(), 1e-3)
        for rows in torch.randint(len(corpus.train), (1000, 128)).numpy():
            logits = self.net(_inputs(corpus.train[rows]))
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, torch.from_numpy(corpus.labels[rows])).backward()
            optimiser.step()

    @torch.no_grad()
    def features(self, images: np.ndarray) -> np.ndarray:
        return torch.cat([self.net[:-1](x) for x in _inputs(images).split(250)]).double().numpy()

    @torch.no_grad()
    def shares(self, images: np.ndarray) -> np.ndarray:
        """Return the share of the images that the classifier assigns to each class."""
        logits = self.net[-1](torch.from_numpy(self.features(images)).float())
        return np.bincount(logits.argmax(1), minlength=logits.shape[1]) / len(images)

    def distance(self, images: np.ndarray) -> float:
        """Return |m1 - m2|^2 + trace(S1 + S2 - 2 sqrt(S1 S2)) between images and the test set."""
        ours, real = self.features(images), self.reference
        first, second = (np.cov(f.T) + 1e-9 * np.eye(128) for f in (ours, real))
        spread = np.trace(first + second - 2 * sqrtm(first @ second).real)
        return float(np.square(ours.mean(0) - real.mean(0)).sum() + spread)
