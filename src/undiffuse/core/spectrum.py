"""A Gaussian summary of the data, cheap at any item size."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.core.condition import Conditioning
from undiffuse.core.level import Level
from undiffuse.core.precision import without_autocast

# A full basis of an axis of length n takes n^2 numbers to store, and about n^3 operations to fit.
# A longer axis than this is rotated in its leading directions alone. All three are hand-set.
LONGEST_AXIS = 1024
MOST_DIRECTIONS = 256
MOST_STORED = 2**23  # Numbers in those directions.


def _reflections(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return V and T of an orthogonal I - V T V^T that starts with the rows' principal axes.

    This is Householder's QR in the compact form of Schreiber and Van Loan 1989,
    doi:10.1137/0910005, of a randomised SVD (Halko, Martinsson and Tropp 2011, arXiv:0909.4061).
    With eight rows for each direction, what is left over is not much underestimated.
    """
    count = max(1, min(most, len(rows) // 8))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        directions = torch.svd_lowrank(rows, count, niter=2)[2]
    packed, factors = torch.geqrf(directions.double())
    vectors = packed.tril(-1) + torch.eye(*packed.shape)
    overlaps = factors[:, None] * (vectors.T @ vectors).triu(1)
    mixing = torch.linalg.solve(torch.eye(count) + overlaps, factors.diag())
    spare = most - count
    return nn.functional.pad(vectors, (0, spare)), nn.functional.pad(mixing, (0, spare, 0, spare))


def _like(buffer: Tensor, x: Tensor) -> Tensor:
    """Move and then cast, so that a prior on MPS can serve float64 on the CPU."""
    return buffer.to(x.device).to(x.dtype)


class Spectrum(nn.Module):
    """A Gaussian whose covariance is diagonal in a separable basis U.

        clean ~ N(mean, U diag(variance) U^T)
        x     ~ N(alpha mean, U diag(spread^2) U^T),    spread^2 = alpha^2 variance + sigma^2

    U is one orthogonal matrix for each axis of an item: the eigenvectors of the covariance along
    that axis. For vectors that is the full covariance; for photographs it comes close to a cosine
    transform of luminance and colour. The basis is that of the higher-order SVD (De Lathauwer, De
    Moor and Vandewalle 2000); its use as a prior is this library's own. An axis of more than 1,024
    values has only its 256 leading eigenvectors, or fewer, and any basis of what they leave.

    Args:
        shape: The shape of an item. The empty shape fits items of any shape.
        std: The Gaussian starts as N(0, std^2 I).

    Attributes:
        mean: The mean, in the shape of an item.
        variance: The variance of each coefficient, in the same shape.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = (), std: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, std**2))
        self.axes = [axis for axis, size in enumerate(shape, 1) if 1 < size <= LONGEST_AXIS]
        for axis in self.axes:
            self.register_buffer(f"basis{axis}", torch.eye(shape[axis - 1]))
        self.long_axes = [axis for axis, size in enumerate(shape, 1) if size > LONGEST_AXIS]
        for axis in self.long_axes:
            count = max(1, min(MOST_DIRECTIONS, MOST_STORED // shape[axis - 1]))
            self.register_buffer(f"reflectors{axis}", torch.zeros(shape[axis - 1], count))
            self.register_buffer(f"mixing{axis}", torch.zeros(count, count))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Load a state dict. A long axis whose reflections it lacks is left unrotated."""
        for name in (f"{part}{a}" for a in self.long_axes for part in ("reflectors", "mixing")):
            state.setdefault(prefix + name, torch.zeros_like(self.get_buffer(name)))
        super()._load_from_state_dict(state, prefix, *rest)

    @staticmethod
    def fit(items: Tensor, cross: bool = False) -> Spectrum:
        """Estimate the Gaussian from items.

        A coefficient's mean is kept only if it is three standard errors from zero, and otherwise
        counts as variance. Every variance gains 0.1 / N, as if from one unseen item, so that none
        is zero. Both numbers are hand-set.

        Args:
            items: Items of about unit variance: (N, ...).
            cross: Whether to fit the basis without every fifth item. Those then measure what
                unseen items hold in the weak directions, so the gain is a hundred times less.
        """
        spectrum = Spectrum(tuple(items.shape[1:]))
        centred = items - items.mean(0)
        if cross:
            centred = centred[torch.arange(len(items)) % 5 < 4]
        for axis in spectrum.axes:
            rows = centred.movedim(axis, -1).flatten(0, -2)
            basis = torch.linalg.eigh((rows.T @ rows).double()).eigenvectors
            spectrum.get_buffer(f"basis{axis}").copy_(basis)
        for axis in spectrum.long_axes:
            vectors, mixing = spectrum._reflection(axis)
            found = _reflections(centred.movedim(axis, -1).flatten(0, -2), len(mixing))
            vectors.copy_(found[0])
            mixing.copy_(found[1])
        variance, mean = torch.var_mean(spectrum.rotate(items), 0, correction=0)
        significant = len(items) * mean**2 > 9 * variance
        kept = mean * significant
        spectrum.mean.copy_(spectrum.unrotate(kept[None])[0])
        spectrum.variance.copy_(
            variance + (mean - kept) ** 2 + (1e-3 if cross else 0.1) / len(items)
        )
        return spectrum

    def _reflection(self, axis: int) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"reflectors{axis}"), self.get_buffer(f"mixing{axis}")

    def _apply_bases(self, x: Tensor, transposed: bool) -> Tensor:
        with without_autocast(x):
            for axis in self.axes:
                basis = _like(self.get_buffer(f"basis{axis}"), x)
                x = (x.movedim(axis, -1) @ (basis.T if transposed else basis)).movedim(-1, axis)
            for axis in self.long_axes:
                vectors, mixing = (_like(part, x) for part in self._reflection(axis))
                rows = x.movedim(axis, -1)
                x = rows - rows @ vectors @ (mixing.T if transposed else mixing) @ vectors.T
                x = x.movedim(-1, axis)
        return x

    def rotate(self, x: Tensor) -> Tensor:
        """Return the coefficients U^T x of a batch: (B, ...)."""
        return self._apply_bases(x, transposed=False)

    def unrotate(self, coefficients: Tensor) -> Tensor:
        """Return the batch U coefficients, (B, ...), which undoes `rotate`."""
        return self._apply_bases(coefficients, transposed=True)

    def _noised(self, level: Level, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean at `level`, and each coefficient's deviation there."""
        alpha, sigma = level.like(like)
        mean, variance = (_like(moment, like) for moment in (self.mean, self.variance))
        return alpha * mean, torch.sqrt(alpha**2 * variance + sigma**2)

    def colour(self, noise: Tensor, level: Level) -> Tensor:
        """Carry standard normal noise to this Gaussian at `level`, along its own ODE flow.

            x = alpha mean + U diag(spread) U^T noise

        Args:
            noise: Standard normal noise: (B, ...).
            level: The level to reach.

        Returns:
            The batch x: (B, ...).
        """
        mean, spread = self._noised(level, noise)
        return mean + self.unrotate(spread * self.rotate(noise))

    def start(self, noise: Tensor, level: Level, condition: Conditioning = None) -> Tensor:
        """Carry standard normal noise to this Gaussian at `level`. It ignores `condition`."""
        return self.colour(noise, level)

    def whiten(self, x: Tensor, level: Level) -> Tensor:
        """Undo `colour`: return U diag(1 / spread) U^T (x - alpha mean), for x: (B, ...)."""
        mean, spread = self._noised(level, x)
        return self.unrotate(self.rotate(x - mean) / spread)

    def denoise(self, x: Tensor, level: Level) -> Tensor:
        """Return the exact clean estimate under this Gaussian: Wiener's filter.

            E[clean | x] = mean + U diag(alpha variance / spread^2) U^T (x - alpha mean)

        Args:
            x: The noisy batch: (B, ...).
            level: Its level.

        Returns:
            The estimate: (B, ...).
        """
        mean, spread = self._noised(level, x)
        alpha, _ = level.like(x)
        gain = alpha * self.variance / spread**2
        return self.mean + self.unrotate(gain * self.rotate(x - mean))

    def log_density(self, x: Tensor, level: Level) -> Tensor:
        """Return the log-density of x, (B, ...), under this Gaussian at `level`, in nats: (B,)."""
        spread = self._noised(level, x)[1]
        energy = self.whiten(x, level).square() / 2 + torch.log(math.sqrt(2 * math.pi) * spread)
        return -energy.flatten(1).sum(1)

    def divergence_from(self, clean: Tensor, level: Level) -> Tensor:
        """Return KL(N(alpha clean, sigma^2 I) || this Gaussian at `level`), the ELBO's prior term.

            KL = sum(whiten(alpha clean)^2 + s - 1 - log s) / 2,    s = sigma^2 / spread^2

        This is the L_T of Ho, Jain and Abbeel 2020, arXiv:2006.11239, eq. 5, for a fitted prior.

        Args:
            clean: The clean items: (B, ...).
            level: The level at which the prior is used.

        Returns:
            The divergence of each item, in nats: (B,).
        """
        alpha, sigma = level.like(clean)
        share = (sigma / self._noised(level, clean)[1]) ** 2
        squares = self.whiten(alpha * clean, level).square()
        return (squares + share - 1 - share.log()).flatten(1).sum(1) / 2

    @property
    def largest(self) -> float:
        """The standard deviation of the strongest component."""
        return math.sqrt(self.variance.max())
