"""A Gaussian summary of the data, cheap at any item size.

The covariance is diagonal in a separable basis: one orthogonal matrix for each axis of an item,
the eigenvectors of the covariance along that axis. For vectors that is the full covariance; for
photographs it comes close to a cosine transform of luminance and colour.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from undiffuse.core.level import Level

LONGEST_AXIS = 1024  # A longer axis keeps its own basis: rotating it would cost too much.


class Spectrum(nn.Module):
    """N(mean, U diag(variance) U^T). It starts as N(0, std^2), which fits items of any shape."""

    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = (), std: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, std**2))
        self.axes = [axis for axis, size in enumerate(shape, 1) if 1 < size <= LONGEST_AXIS]
        for axis in self.axes:
            self.register_buffer(f"basis{axis}", torch.eye(shape[axis - 1]))

    @staticmethod
    def fit(items: Tensor) -> Spectrum:
        """Estimate from items of about unit variance: (N, ...)."""
        spectrum = Spectrum(tuple(items.shape[1:]))
        centred = items - items.mean(0)
        for axis in spectrum.axes:
            rows = centred.movedim(axis, -1).flatten(0, -2)
            basis = torch.linalg.eigh((rows.T @ rows).double()).eigenvectors
            spectrum.get_buffer(f"basis{axis}").copy_(basis)
        variance, mean = torch.var_mean(spectrum.rotate(items), 0, correction=0)
        # Keep only what stands out of the mean's sampling error, and allow for one unseen item.
        kept = mean * (len(items) * mean**2 > 9 * variance)
        spectrum.mean.copy_(spectrum.unrotate(kept[None])[0])
        spectrum.variance.copy_(variance + (mean - kept) ** 2 + 0.1 / len(items))
        return spectrum

    def _apply_bases(self, x: Tensor, transposed: bool) -> Tensor:
        for axis in self.axes:
            basis = self.get_buffer(f"basis{axis}").to(x.dtype)
            x = (x.movedim(axis, -1) @ (basis.T if transposed else basis)).movedim(-1, axis)
        return x

    def rotate(self, x: Tensor) -> Tensor:
        """U^T x, for a batch."""
        return self._apply_bases(x, transposed=False)

    def unrotate(self, coefficients: Tensor) -> Tensor:
        """U coefficients, for a batch."""
        return self._apply_bases(coefficients, transposed=True)

    def _noised(self, level: Level, like: Tensor) -> tuple[Tensor, Tensor]:
        """The mean at `level`, and each coefficient's deviation there."""
        alpha, sigma = level.like(like)
        return alpha * self.mean.to(like), torch.sqrt(alpha**2 * self.variance.to(like) + sigma**2)

    def colour(self, noise: Tensor, level: Level) -> Tensor:
        """Carry standard normal noise to this Gaussian at `level`, along its own ODE flow."""
        mean, spread = self._noised(level, noise)
        return mean + self.unrotate(spread * self.rotate(noise))

    def whiten(self, x: Tensor, level: Level) -> Tensor:
        """The inverse of `colour`."""
        mean, spread = self._noised(level, x)
        return self.unrotate(self.rotate(x - mean) / spread)

    def denoise(self, x: Tensor, level: Level) -> Tensor:
        """E[clean | x] under this Gaussian: Wiener's filter."""
        (mean, spread), alpha = self._noised(level, x), level.like(x)[0]
        return self.mean + self.unrotate(alpha * self.variance / spread**2 * self.rotate(x - mean))

    def log_density(self, x: Tensor, level: Level) -> Tensor:
        """Of this Gaussian at `level`: (B,)."""
        spread = self._noised(level, x)[1]
        energy = self.whiten(x, level).square() / 2 + torch.log(math.sqrt(2 * math.pi) * spread)
        return -energy.flatten(1).sum(1)

    def divergence_from(self, clean: Tensor, level: Level) -> Tensor:
        """KL(N(alpha clean, sigma^2) || this Gaussian at `level`): (B,)."""
        alpha, sigma = level.like(clean)
        share = (sigma / self._noised(level, clean)[1]) ** 2
        squares = self.whiten(alpha * clean, level).square()
        return (squares + share - 1 - share.log()).flatten(1).sum(1) / 2

    @property
    def largest(self) -> float:
        """The standard deviation of the strongest component."""
        return math.sqrt(self.variance.max())
