"""The weights of sequential Monte Carlo: K particles for each of B items, as arrays (K, B)."""

import math

import torch
from torch import Tensor


def _tempered(values: Tensor, spread: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Weaken log values while the clean items' `variance` leaves them open.

    Their differences are divided by 1 + variance spread, as a Gaussian likelihood's are by noise. A
    particle that seems to be ruled out may yet recover, so it gets a finite penalty. Neither
    changes what the particles converge to.

    Returns:
        The tempered values, and their `spread`: their greatest standard deviation so far, (B,).
    """
    allowed = values.isfinite()
    centre = values.where(allowed, math.nan).nanmean(0).nan_to_num()
    offsets = (values - centre).where(allowed, 0)
    spread = spread.maximum(offsets.square().mean(0).sqrt())
    tempered = offsets.where(allowed, offsets.amin(0)) / (1 + variance * spread)
    return centre + tempered - ~allowed / variance.sqrt(), spread


class Weights:
    """The weights of particles that lie in K batches of B items, kept in float64 on the CPU.

    Attributes:
        lowest_ess: Each item's lowest effective sample size so far: (B,).
    """

    def __init__(self, particles: int, items: int) -> None:
        self._logs = self._values = torch.zeros(particles, items, dtype=torch.float64)
        self._spread = self._banked = self._logs[0]
        self._rows = torch.arange(particles * items).reshape(particles, items)
        self.lowest_ess = self._banked + particles

    @property
    def shares(self) -> Tensor:
        """The normalised weights, (K, B). They are equal if every particle is ruled out."""
        return self._logs.softmax(0).nan_to_num(1 / len(self._logs))

    @property
    def ess(self) -> Tensor:
        """Each item's effective sample size, 1 / sum of shares^2: (B,)."""
        return 1 / self.shares.square().sum(0)

    @property
    def log_evidence(self) -> Tensor:
        """The logarithm of the product of the mean weights between resamplings: (B,)."""
        return self._banked + self._logs.logsumexp(0) - math.log(len(self._logs))

    def multiply(self, log_factors: Tensor) -> None:
        """Multiply each particle's weight by a factor, given as its logarithm: (K B,)."""
        self._logs = self._logs + log_factors.cpu().double().reshape(self._logs.shape)

    def revalue(self, log_values: Tensor, variance: Tensor | None) -> None:
        """Multiply the weights by the particles' new values, (K B,), over their last ones.

        Args:
            variance: How uncertain the clean items still are, or None if the values are final.
        """
        values = log_values.cpu().double().reshape(self._logs.shape)
        if variance is not None:
            values, self._spread = _tempered(values, self._spread, variance.cpu())
        self.multiply(values - self._values)
        self._values, self.lowest_ess = values, self.lowest_ess.minimum(self.ess)

    def pick(self, uniform: Tensor, count: int) -> Tensor:
        """Return the rows of `count` particles of each item, (count, B), by systematic sampling.

        Args:
            uniform: A number from 0 to 1 for each item, which offsets its evenly spaced quantiles.
        """
        shares = self.shares
        quantiles = (torch.arange(count) + uniform.cpu().double()[:, None]) / count
        picks = torch.searchsorted(shares.T.cumsum(1).contiguous(), quantiles, right=True)
        last_allowed = len(shares) - 1 - (shares > 0).flip(0).int().argmax(0)
        return self._rows.gather(0, picks.T.minimum(last_allowed))

    def resample(self, uniform: Tensor) -> Tensor:
        """Resample each item whose ESS is below K / 2. Return every particle's parent: (K B,)."""
        again = self.ess < len(self._logs) / 2
        rows = self.pick(uniform, len(self._logs)).where(again, self._rows)
        self._banked = self.log_evidence.where(again, self._banked)
        self._logs, self._values = self._logs.where(~again, 0), self._values.flatten()[rows]
        return rows.flatten()
