"""A prior of several Gaussians that share one covariance."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.level import Level, per_item
from undiffuse.core.spectrum import Spectrum


def nearest_centres(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Run k-means from the first `count` points, (N, D). Return the centres and each point's."""
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # An empty cluster is just never drawn.
        found = kmeans2(points.numpy(), points[:count].numpy(), iter=20, minit="matrix")
    return torch.from_numpy(found[0]), torch.from_numpy(found[1]).long()


class Clusters(nn.Module):
    """A mixture of Gaussians as the prior of a one-step generator.

        clean = centre_k + offset,    offset ~ N(mean, U diag(variance) U^T)

    A network is continuous, so a one-step generator fed by one Gaussian must make items between the
    modes too. Fed by clusters, it need not: the noise has chosen a mode before the network is
    called. This is the library's own construction, from k-means and `Spectrum`.

    Args:
        shape: The shape of an item.
        count: The number of clusters, K.

    Attributes:
        offsets: The Gaussian of an item's offset from its centre. In a state dict its tensors stand
            beside the others, with no prefix of their own.
        centres: The clusters' centres: (K, ...).
        edges: Points that cut a standard normal into the clusters' shares: (K - 1,).
    """

    centres: Tensor
    edges: Tensor

    def __init__(self, shape: tuple[int, ...], count: int) -> None:
        super().__init__()
        self.offsets = Spectrum(shape)
        self.register_buffer("centres", torch.zeros(count, *shape))
        self.register_buffer("edges", torch.zeros(count - 1))

    def state_dict(self, *arguments: Any, prefix: str = "", **options: Any) -> Any:
        """Return the tensors under the names that model folders store."""
        state = super().state_dict(*arguments, prefix=prefix, **options)
        for name, _ in self.offsets.named_buffers():
            state[prefix + name] = state.pop(f"{prefix}offsets.{name}")
        return state

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name, _ in self.offsets.named_buffers():
            if prefix + name in state:
                state[f"{prefix}offsets.{name}"] = state.pop(prefix + name)
        super()._load_from_state_dict(state, prefix, *rest)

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
        """The probability of each cluster: (K,)."""
        below = torch.special.ndtr(self.edges)
        return below.diff(prepend=below.new_zeros(1), append=below.new_ones(1))

    def colour(self, noise: Tensor, level: Level, evidence: Tensor | None = None) -> Tensor:
        """Carry standard normal noise, (B, ...), to the mixture at `level`.

        The noise's first coefficient, along which the offsets vary least, also picks the centre.
        With `evidence`, each item's log-likelihood under each cluster, (B, K), it picks by

            p(k | evidence) = softmax(log share_k + evidence_k).
        """
        pick, edges = self.offsets.rotate(noise).flatten(1)[:, :1], self.edges
        if evidence is not None:
            pick = torch.special.ndtr(pick)
            edges = (self.shares.log() + evidence).softmax(1).cumsum(1)[:, :-1]
        chosen = (pick > edges).sum(1)
        offset = self.offsets.colour(noise, level)
        return offset + per_item(level.alpha, noise) * self.centres[chosen]

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Carry standard normal noise, (B, ...), to the mixture, which ignores `condition`."""
        return self.colour(noise, level)
