"""Representation conditioning: a short vector says what an image shows, and sampling draws one.

    p(image) = integral of p(image | v) p(v) dv,    p(v) = mean over i of N(v_i, blur^2 I)

The v_i are principal components of the training images' features. In training, image i is given
a draw from its own Gaussian, so the mixture is exact. Told that much, a small network learns shapes
that it would otherwise blur, and can be guided even without labels. The idea is that of Li, Katabi
and He 2024, arXiv:2312.03701, who learn p(v) where this keeps the v_i.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition

NAME = "representations"  # The name under which a model stores its `Prior`.
SIZE = 32  # The length of a representation.
MOST_KEPT = 2**16  # The most representations that a model stores.


def project(embeddings: np.ndarray, trained: np.ndarray) -> Tensor:
    """Return each image's representation, (N, `SIZE`): its embedding's principal components.

    The components are fitted to the rows `trained`, where their mean variance is 1. They are half
    whitened, so that the weak ones count but do not drown the rest.
    """
    some = torch.from_numpy(embeddings[np.sort(trained[:MOST_KEPT])].astype(np.float64))
    mean = some.mean(0)
    variances, axes = torch.linalg.eigh((some - mean).T @ (some - mean) / len(some))
    variances, axes = variances[-SIZE:].clamp(min=0) + 1e-8, axes[:, -SIZE:]
    axes = axes * axes.sum(0).sign() / (variances.sqrt() * variances.sqrt().mean()).sqrt()
    return (torch.from_numpy(embeddings.astype(np.float32)) - mean.float()) @ axes.float()


def add_noise(vectors: Tensor, noise: Tensor, blur: float | Tensor) -> Tensor:
    """Add noise of standard deviation `blur` to each vector, and rescale to unit variance."""
    return (vectors + blur * noise) / (1 + blur**2) ** 0.5


def randomness(noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return a uniform number, (B,), and a normal vector, (B, `SIZE`), from starting noise.

    So a sample is a function of its noise and its stated condition alone, and a student and its
    ONNX graph need no further input.
    """
    values = noise.flatten(1)[:, -SIZE - 1 :]
    values = values.repeat(1, SIZE // values.shape[1] + 1)  # A tiny item has fewer.
    return (1 + torch.erf(values[:, 0] / 2**0.5)) / 2, values[:, 1 : SIZE + 1]


@dataclass(frozen=True)
class Prior:
    """The mixture p(v) from which sampling draws a representation, for each class and for none.

    Attributes:
        centres: The v_i, sorted by class: (K, `SIZE`).
        bounds: The index of the first centre and the count of centres, for no class and then for
            each class: (classes + 1, 2).
        blur: The standard deviation of each component, as a scalar.
    """

    centres: Tensor
    bounds: Tensor
    blur: Tensor

    @staticmethod
    def of(vectors: Tensor, labels: Tensor, classes: int, blur: float) -> "Prior":
        """Build the prior. A class with no image among the `vectors` draws from them all."""
        counts = labels.bincount(minlength=classes)[:classes]
        own = torch.stack([counts.cumsum(0) - counts, counts], 1)
        whole = torch.tensor([[0, len(vectors)]])
        bounds = torch.cat([whole, own.where(counts[:, None] > 0, whole)])
        return Prior(vectors[labels.argsort(stable=True)], bounds, torch.tensor(blur))

    def draw(self, condition: Condition, noise: Tensor) -> Condition:
        """Return `condition` with a representation for each item, drawn from its label's class.

        The starting `noise` decides the draw.
        """
        (quantile, normal), label = randomness(noise), condition.label
        first, count = self.bounds[(label.values + 1) * label.given if label else [0]].T
        rows = first + torch.minimum((quantile * count).long(), count - 1)
        vector = add_noise(self.centres[rows], normal, self.blur)
        return condition | Condition.of(vector=vector)
