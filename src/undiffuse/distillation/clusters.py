"""A prior of several Gaussians that share one covariance."""

from __future__ import annotations

import warnings

import torch
from torch import Tensor

from undiffuse.core.level import Level, per_item
from undiffuse.core.spectrum import Spectrum


def nearest_centres(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """k-means from the first `count` of the points (N, D): the centres, and each point's: (N,)."""
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # An empty cluster is just never drawn.
        found = kmeans2(points.numpy(), points[:count].numpy(), iter=20, minit="matrix")
    return torch.from_numpy(found[0]), torch.from_numpy(found[1]).long()


class Clusters(Spectrum):
    """A mixture of Gaussians as the prior of a one-step generator.

        clean = centre_k + offset,    offset ~ N(mean, U diag(variance) U^T)

    A network is continuous, so a one-step generator fed by one Gaussian must make items between the
    modes too. Fed by clusters, it need not: the noise has chosen a mode before the network is
    called. This is the library's own construction, from k-means and `Spectrum`.

    Only `colour` uses the centres. The inherited methods describe the offset alone.

    Args:
        shape: The shape of an item.
        count: The number of clusters, K.

    Attributes:
        centres: The clusters' centres: (K, ...).
        edges: Points that cut a standard normal into the clusters' shares: (K - 1,).
    """

    centres: Tensor
    edges: Tensor

    def __init__(self, shape: tuple[int, ...], count: int) -> None:
        super().__init__(shape)
        self.register_buffer("centres", torch.zeros(count, *shape))
        self.register_buffer("edges", torch.zeros(count - 1))

    @staticmethod
    def around(items: Tensor, count: int) -> Clusters:
        """Fit clusters by k-means (Lloyd 1982), for a hand-set 20 rounds.

        Args:
            items: The items, on the CPU: (N, ...).
            count: The number of clusters. The first `count` items are the initial centres.
        """
        flat = items.flatten(1)
        clusters = Clusters(tuple(items.shape[1:]), count)
        centres, nearest = nearest_centres(flat, count)
        offsets = Spectrum.fit((flat - centres[nearest]).reshape(items.shape))
        cumulative = nearest.bincount(minlength=count).cumsum(0)[:-1] / len(items)
        edges = torch.special.ndtri(cumulative).clamp(-9, 9)  # Finite, and beyond any draw.
        fitted = {"centres": centres.reshape(clusters.centres.shape), "edges": edges}
        clusters.load_state_dict(offsets.state_dict() | fitted)
        return clusters

    @property
    def shares(self) -> Tensor:
        """Each cluster's probability: (K,)."""
        below = torch.special.ndtr(self.edges)
        return below.diff(prepend=below.new_zeros(1), append=below.new_ones(1))

    def colour(self, noise: Tensor, level: Level, evidence: Tensor | None = None) -> Tensor:
        """Carry standard normal noise, (B, ...), to the mixture at `level`.

        The noise's first coefficient, along which the offsets vary least, also picks the centre.
        With `evidence`, each item's log-likelihood under each cluster, (B, K), it picks by

            p(k | evidence) = softmax(log share_k + evidence_k).
        """
        pick, edges = self.rotate(noise).flatten(1)[:, :1], self.edges
        if evidence is not None:
            pick = torch.special.ndtr(pick)
            edges = (self.shares.log() + evidence).softmax(1).cumsum(1)[:, :-1]
        chosen = (pick > edges).sum(1)
        return super().colour(noise, level) + per_item(level.alpha, noise) * self.centres[chosen]
