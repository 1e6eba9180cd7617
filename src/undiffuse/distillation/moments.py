"""Matching the mean and the covariance of a generator's features to those of real items."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import class_labels
from undiffuse.core.precision import without_autocast
from undiffuse.runtime import processes

Features = Callable[[Tensor, Any], list[Tensor]]  # To layers of P vectors: (B, P, C) each.

# All are hand-set. The most principal components of a layer, and the iterations between two
# eigendecompositions. The running moments remember about so many vectors, and at least so many
# iterations: fewer are noisy, and more lag behind the generator, which then swings.
MOST_COMPONENTS, REFRESH = 192, 4
REMEMBERED, FEWEST_ITERATIONS = 1000, 10


class Moments(nn.Module):
    """One layer's features as two Gaussians: N(0, S) of real items, and N(m, C) of generated ones.

    The gradient of their squared Fréchet distance, by a generated vector f, is twice the way back
    from where optimal transport would take it (Dowson and Landau 1982):

        f - T (f - m),    T = S^(1/2) (S^(1/2) C S^(1/2))^(-1/2) S^(1/2).

    m and C are running means, so that a small batch will do. A vector is taken less its class's
    real mean, in half-whitened principal components, so that weak ones are heard.

    Args:
        real: The features of N real items: (N, P, C).
        labels: Their classes, or -1 for none: (N,).
        classes: The number of classes.
    """

    means: Tensor
    axes: Tensor
    root: Tensor
    first: Tensor
    second: Tensor
    sums: Tensor
    transport: Tensor

    def __init__(self, real: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__()
        hot, each = one_hot(labels + 1, classes + 1).to(real), real.mean(1)
        hot[:, 0] = 1
        means = (hot.T @ each + each.mean(0)) / (hot.sum(0)[:, None] + 1)
        centred = (real - means[labels + 1, None]).flatten(0, 1)
        count = max(1, min(MOST_COMPONENTS, len(centred) // 8, centred.shape[1]))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            _, strengths, axes = torch.svd_lowrank(centred, count)
        root = (strengths + 1e-3 * strengths[0] + 1e-12).sqrt()
        axes = axes / root / ((centred @ axes / root).square().mean().sqrt() + 1e-12)
        root = (centred @ axes).square().mean(0).sqrt() + 1e-6
        buffers = {"means": means, "axes": axes, "root": root, "transport": torch.eye(count)}
        buffers |= {"first": torch.zeros(count), "second": root.square().diag()}
        for name, value in (buffers | {"sums": torch.zeros(count + 1, count + 1)}).items():
            self.register_buffer(name, value)
        self._seen = 0

    def get_extra_state(self) -> Tensor:
        """Return the count of iterations, for a checkpoint."""
        return torch.tensor(self._seen)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the count of iterations from a checkpoint."""
        self._seen = int(state)

    def advance(self) -> None:
        """Take the vectors that have come since the last call into the running moments."""
        count = self.sums[0, 0]
        share = (count / REMEMBERED).clamp(max=1 / FEWEST_ITERATIONS)
        share = share.clamp(min=1 / (self._seen + 4)) * (count > 0)
        moments = self.sums / count.clamp(min=1)
        self.first.lerp_(moments[0, 1:], share)
        self.second.lerp_(moments[1:, 1:], share)
        self.sums.zero_()
        if self._seen % REFRESH == 1:
            root, first, second = (m.cpu().double() for m in (self.root, self.first, self.second))
            values, axes = torch.linalg.eigh(root[:, None] * (second - first.outer(first)) * root)
            inverse = axes * values.clamp(min=1e-8).rsqrt() @ axes.T
            self.transport.copy_((root[:, None] * inverse * root).float())
        self._seen += 1

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """Record features (B, P, C), and give a term (B,) whose gradient is the one above."""
        vectors = (features - self.means[labels + 1, None]) @ self.axes
        with torch.no_grad():
            rows = nn.functional.pad(vectors.flatten(0, 1), (1, 0), value=1)
            self.sums += processes.total(rows.T @ rows).nan_to_num(0, 0, 0)
            way = vectors - (vectors - self.first) @ self.transport
        return (vectors * way).mean((1, 2))


class Matching(nn.Module):
    """The Fréchet distance from real items in a fixed network's features, summed over layers.

    It is moment matching with running means (dos Santos et al. 2019, arXiv:1904.02762), on full
    covariances. Unlike a discriminator it trains nothing, and needs no pass over real items.

    Args:
        features: From items and their condition to layers of features.
        layers: The `Moments` of each layer.
        weight: The root mean square of each item's gradient, as the features have no natural scale.
    """

    def __init__(self, features: Features, layers: Sequence[Moments], weight: float) -> None:
        super().__init__()
        self.features, self.layers, self.weight = features, nn.ModuleList(layers), weight

    def advance(self) -> None:
        """Update each layer's running moments. Call this before each iteration."""
        for layer in self.layers:
            cast(Moments, layer).advance()

    def forward(self, sample: Tensor, condition: Conditioning) -> Tensor:
        """Give a term (B,) of value 0 that carries the gradient to `sample`: (B, ...)."""
        x = sample.detach().requires_grad_()
        has_classes = len(cast(Moments, self.layers[0]).means) > 1
        labels = class_labels(condition if has_classes else None, x)
        pairs = zip(self.layers, self.features(x, condition), strict=True)
        with without_autocast(x):
            terms = [layer(found.to(x.dtype), labels).sum() for layer, found in pairs]
        (gradient,) = torch.autograd.grad(terms, x)
        gradient = gradient.flatten(1)
        gradient = gradient / (gradient.square().mean(1, keepdim=True).sqrt() + 1e-20)
        return self.weight * ((sample - x.detach()).flatten(1) * gradient).mean(1)
