"""Distances between two sets of feature vectors, each (N, D)."""

import torch
from torch import Tensor


def whitened(reference: Tensor, *others: Tensor) -> list[Tensor]:
    """All sets, in units that lift the reference's weak directions: sharpness lies in those."""
    mean, spread = reference.mean(0), reference.std(0)
    spread = spread + 0.1 * spread.mean() + 1e-12
    sets = [(each - mean) / spread for each in (reference, *others)]
    _, strengths, basis = torch.linalg.svd(sets[0] / len(reference) ** 0.5, full_matrices=False)
    kept = min(64, max(1, len(reference) // 4))
    return [each @ basis[:kept].T / (strengths[:kept] + 0.1) for each in sets]


def discrepancy(reference: Tensor, samples: Tensor) -> float:
    """The root of the unbiased squared MMD, in Laplace kernels of several widths. 0 is alike."""
    first, second = whitened(reference, samples)
    typical = torch.pdist(first[:512]).median() + 1e-6

    def kernel(distances: Tensor) -> Tensor:
        return sum(torch.exp(-distances * k / typical).mean() for k in (1, 4, 16))  # type: ignore[return-value]

    within = kernel(torch.pdist(first)) + kernel(torch.pdist(second))
    return float((within - 2 * kernel(torch.cdist(first, second))).clamp(min=0).sqrt())
