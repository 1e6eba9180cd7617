"""A short vector that says what a picture shows, as a condition that the model draws itself.

    p(picture) = integral of p(picture | v) p(v) dv,    p(v) = mean over i of N(v_i, blur^2 I)

The v_i are principal components of the training pictures' features. In training, picture i is given
a draw from its own Gaussian, so the mixture is exact. Told that much, a small network learns shapes
that it would otherwise blur, and can be guided even without labels. The idea is that of Li, Katabi
and He 2024, arXiv:2312.03701, who learn p(v) where this keeps the v_i.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition

NAME = "representations"  # Of the model's attachment.
SIZE = 32
MOST_KEPT = 2**16


def project(descriptions: np.ndarray, trained: np.ndarray) -> Tensor:
    """Each picture's vector, (N, `SIZE`), of unit variance over the rows `trained`.

    The components are half whitened, so that the weak ones are heard but do not drown the rest.
    """
    some = torch.from_numpy(descriptions[np.sort(trained[:MOST_KEPT])].astype(np.float64))
    mean = some.mean(0)
    variances, axes = torch.linalg.eigh((some - mean).T @ (some - mean) / len(some))
    variances, axes = variances[-SIZE:].clamp(min=0) + 1e-8, axes[:, -SIZE:]
    axes = axes * axes.sum(0).sign() / (variances.sqrt() * variances.sqrt().mean()).sqrt()
    return (torch.from_numpy(descriptions.astype(np.float32)) - mean.float()) @ axes.float()


def blurred(vectors: Tensor, noise: Tensor, blur: float | Tensor) -> Tensor:
    """A draw from each vector's Gaussian, brought back to unit variance for the network."""
    return (vectors + blur * noise) / (1 + blur**2) ** 0.5


@dataclass(frozen=True)
class Mixture:
    """p(v), for each class and for none.

    Attributes:
        centres: The v_i, by class: (K, `SIZE`).
        bounds: The first of them and their count, for no class and then for each: (classes + 1, 2).
        blur: A number.
    """

    centres: Tensor
    bounds: Tensor
    blur: Tensor

    @staticmethod
    def of(vectors: Tensor, labels: Tensor, classes: int, blur: float) -> "Mixture":
        """A class with no picture among the `vectors` draws from them all."""
        counts = labels.bincount(minlength=classes)[:classes]
        own = torch.stack([counts.cumsum(0) - counts, counts], 1)
        whole = torch.tensor([[0, len(vectors)]])
        bounds = torch.cat([whole, own.where(counts[:, None] > 0, whole)])
        return Mixture(vectors[labels.argsort(stable=True)], bounds, torch.tensor(blur))

    def draw(self, condition: Condition, noise: Tensor) -> Condition:
        """`condition` with a vector that suits each label, decided by the last values of `noise`.

        So a sample is a function of its noise and label alone, also in an exported graph.
        """
        values = noise.flatten(1)[:, -SIZE - 1 :]
        values = values.repeat(1, SIZE // values.shape[1] + 1)  # A tiny item has fewer.
        label = condition.label
        first, count = self.bounds[(label.values + 1) * label.given if label else [0]].T
        quantile = (1 + torch.erf(values[:, 0] / 2**0.5)) / 2
        rows = first + torch.minimum((quantile * count).long(), count - 1)
        vector = blurred(self.centres[rows], values[:, 1 : SIZE + 1], self.blur)
        return condition | Condition.of(vector=vector)
