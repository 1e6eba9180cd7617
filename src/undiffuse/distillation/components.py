"""A prior of Gaussians that each have a covariance of their own."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import class_labels
from undiffuse.core.level import Level, per_item
from undiffuse.core.spectrum import Spectrum
from undiffuse.distillation.clusters import Clusters, nearest_centres

# Hand-set. Each component's covariance is drawn towards that of all, as if by so many items.
SHRINKAGE = 8
FEWEST = 5  # A component of fewer items is dissolved, or its centre would give one of them away.
ROUNDS = 8  # Of expectation-maximisation. Later ones gain little on what k-means has begun.


def _normal_quantile(share: Tensor) -> Tensor:
    """Return Tukey's approximate quantile, to 0.01 within 3 deviations. ONNX has no exact one."""
    return 4.91 * (share**0.14 - (1 - share) ** 0.14)


class Components(Clusters):
    """A mixture of Gaussians in the data's R principal directions V, and one Gaussian in the rest.

        clean = centre_k + V Q_k diag(sqrt(variances_k)) z + rest,    k ~ p(k | label)

    Noise drowns the weak directions first, so this is close to the noised data far below the level
    at which one Gaussian is. A few-step generator that starts there has a short way to go. Such
    mixtures model images well apart from fine detail (Richardson and Weiss 2018,
    arXiv:1805.12462); their use as a prior is this library's own.

    The Gaussian `offsets` is that of the rest.

    Args:
        shape: The shape of an item, of D values.
        count: The number of components, K.
        rank: R.
        classes: The number of classes, or 0 for no label.

    Attributes:
        directions: V, with orthonormal columns: (D, R).
        turns: Each component's principal axes Q_k, as columns: (K, R, R).
        variances: Along those: (K, R).
        labels: log p(label | k), after a row of zeros for no label: (classes + 1, K).
    """

    directions: Tensor
    turns: Tensor
    variances: Tensor
    labels: Tensor

    def __init__(self, shape: tuple[int, ...], count: int, rank: int, classes: int = 0) -> None:
        super().__init__(shape, count)
        self.register_buffer("directions", torch.eye(math.prod(shape), rank))
        self.register_buffer("turns", torch.eye(rank).repeat(count, 1, 1))
        self.register_buffer("variances", torch.ones(count, rank))
        self.register_buffer("labels", torch.zeros(classes + 1, count))

    @staticmethod
    def of(
        items: Tensor, count: int, rank: int, labels: Tensor | None = None, classes: int = 0
    ) -> Components:
        """Fit the mixture by expectation-maximisation (Dempster, Laird and Rubin 1977).

        Args:
            items: The items, in random order and on the CPU: (N, ...).
            count: K. Components that no item falls to are never drawn.
            rank: R, which is at most N and D.
            labels: Each item's class, or -1 for none: (N,).
            classes: The number of classes.
        """
        prior, flat = Components(tuple(items.shape[1:]), count, rank, classes), items.flatten(1)
        centred = flat - flat.mean(0)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            directions = torch.svd_lowrank(centred, min(rank + 8, *flat.shape))[2][:, :rank]
        points = centred @ directions
        labels = torch.full((len(items),), -1) if labels is None else labels
        hot = one_hot(labels + 1, classes + 1)[:, 1:].to(points)
        apart = torch.cat([points, hot * points.square().sum(1).mean().sqrt()], 1)
        weights = one_hot(nearest_centres(apart, count)[1], count).to(points)
        for number in range(ROUNDS + 1):
            counts = weights.sum(0) + 1e-6
            means = weights.T @ points / counts[:, None]
            prior._fit_covariances(points, weights, means)
            # A class that a component has not seen is possible, if barely.
            prior.labels[1:] = ((hot.T @ weights + 1e-3) / (counts + 1e-3 * classes)).log()
            if number < ROUNDS:
                odds = prior._log_densities(points, means, 0.0) + hot @ prior.labels[1:]
                members = (odds := odds + counts.log()).softmax(1).sum(0)
                weights = (odds + (members >= members.max().clamp(max=FEWEST)).log()).softmax(1)
                weights = weights * (weights > 1e-3)
        centres = weights.T @ flat / counts[:, None]
        rest = flat - weights @ centres / weights.sum(1, keepdim=True)
        rest = (rest - rest @ directions @ directions.T).reshape(items.shape)
        edges = torch.special.ndtri(counts.cumsum(0)[:-1] / counts.sum()).nan_to_num(9).clamp(-9, 9)
        fitted = {"centres": centres.reshape(prior.centres.shape), "directions": directions}
        prior.load_state_dict(
            Spectrum.fit(rest[:4096]).state_dict() | fitted | {"edges": edges}, strict=False
        )
        return prior

    def _fit_covariances(self, points: Tensor, weights: Tensor, means: Tensor) -> None:
        """Fit each covariance to points (N, R), their weights (N, K), and the means (K, R)."""
        scatters = []
        for weight, mean in zip(weights.T.contiguous(), means, strict=True):
            members = weight.nonzero()[:, 0]
            offsets = points[members] - mean
            scatters.append(offsets.T @ (weight[members, None] * offsets))
        scatter, counts = torch.stack(scatters), weights.sum(0)[:, None, None]
        pooled = scatter.sum(0) / counts.sum()
        variances, turns = torch.linalg.eigh((scatter + SHRINKAGE * pooled) / (counts + SHRINKAGE))
        self.variances.copy_(variances.clamp(min=0) + 1e-6)
        self.turns.copy_(turns)

    def _log_densities(self, points: Tensor, means: Tensor, noise: float) -> Tensor:
        """Score points (N, R) under each component, with `noise` added to its variances: (N, K)."""
        variances = self.variances + noise
        whitening = self.turns * variances.rsqrt()[:, None]
        shift, whitening = (means[:, None] @ whitening)[:, 0], whitening.movedim(0, 1).flatten(1)
        energies = (
            torch.addmm(-shift.flatten(), part, whitening).unflatten(1, shift.shape).norm(dim=2)
            for part in points.split(256)
        )
        return -(torch.cat([*energies]).square() + variances.log().sum(1)) / 2

    def _log_weights(self, count: int, evidence: Tensor | None, label: Tensor | None) -> Tensor:
        odds = (self.shares + 1e-30).log().expand(count, -1)
        odds = odds if evidence is None else odds + evidence
        return odds if label is None else odds + self.labels[label + 1]

    def _outside(self, x: Tensor) -> Tensor:
        """Return the part of x, (B, ...), that is orthogonal to the directions."""
        return x - (x.flatten(1) @ self.directions @ self.directions.T).reshape(x.shape)

    def colour(
        self,
        noise: Tensor,
        level: Level,
        evidence: Tensor | None = None,
        label: Tensor | None = None,
    ) -> Tensor:
        """Carry standard normal noise, (B, ...), to the mixture at `level`.

        The noise along the weakest direction picks the component. Where it lies within that
        component's share of the line is noise again, so that the pick uses up no dimension.

        Args:
            noise: Standard normal noise: (B, ...).
            level: The level to reach.
            evidence: Each item's log-likelihood under each component: (B, K).
            label: Each item's class, or -1 for none: (B,).
        """
        inside = noise.flatten(1) @ self.directions
        pick = (1 + torch.erf(inside[:, -1:] / math.sqrt(2))).clamp(2e-6, 2 - 2e-6) / 2
        shares = self._log_weights(noise.shape[0], evidence, label).softmax(1)
        ends = shares.cumsum(1)
        chosen = (pick > ends[:, :-1]).sum(1)
        within = (ends.gather(1, chosen[:, None]) - pick) / shares.gather(1, chosen[:, None])
        inside = torch.cat([inside[:, :-1], -_normal_quantile(within.clamp(1e-4, 1 - 1e-4))], 1)
        alpha, sigma = (per_item(part, inside) for part in (level.alpha, level.sigma))
        turns, spread = self.turns[chosen], (alpha**2 * self.variances[chosen] + sigma**2).sqrt()
        inside = (turns @ (spread * (inside[:, None] @ turns)[:, 0])[..., None])[..., 0]
        rest = self._outside(self.offsets.colour(self._outside(noise), level))
        offset = rest + (inside @ self.directions.T).reshape(noise.shape)
        return offset + per_item(level.alpha, noise) * self.centres[chosen]

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Carry standard normal noise, (B, ...), to the components that suit each item's label."""
        labels = class_labels(condition if len(self.labels) > 1 else None, noise)
        return self.colour(noise, level, label=labels)

    def estimate(self, x: Tensor, ratio: float, label: Tensor | None = None) -> Tensor:
        """Return `E[clean | x, label]` under the mixture, for x = clean + ratio noise: (B, ...).

        The components are weighed by the R directions alone.
        """
        points, means = (part.flatten(1) @ self.directions for part in (x, self.centres))
        odds = self._log_weights(len(x), self._log_densities(points, means, ratio**2), label)
        weights = odds.softmax(1)
        gains = self.turns * (self.variances / (self.variances + ratio**2))[:, None] @ self.turns.mT
        inside = torch.einsum("bk,kbr->br", weights, (points - means[:, None]) @ gains)
        centre = torch.tensordot(weights, self.centres, 1)
        level = Level(torch.ones(()), torch.tensor(ratio))
        rest = self._outside(self.offsets.denoise(self._outside(x - centre), level))
        return centre + rest + (inside @ self.directions.T).reshape(x.shape)
