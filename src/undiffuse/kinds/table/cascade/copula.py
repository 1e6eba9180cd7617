"""A Gaussian copula, as the regression of some columns' normal scores on all the others."""

from __future__ import annotations

import torch
from torch import Tensor, nn

SHRINKAGE = 0.01  # Times columns over rows, this is added to the covariance's diagonal. Heuristic.


class Copula(nn.Module):
    """A Gaussian copula, which predicts n of V standard normal scores z from the others.

        z_j | the others ~ N(sum_k slope_kj z_k, variance_j)
        slope_kj = -P_kj / P_jj,    variance_j = 1 / P_jj

    P is the precision matrix of the scores. A new copula is that of independence.

    Attributes:
        slopes: The regression slopes: (V, n).
        variance: The residual variances: (n,).
    """

    slopes: Tensor
    variance: Tensor

    def __init__(self, scores: int, targets: int) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(scores, targets))
        self.register_buffer("variance", torch.ones(targets))

    @staticmethod
    def fit(scores: Tensor, targets: Tensor) -> Copula:
        """Fit a copula to scores, (N, V), regressing those at the indices `targets`, (n,).

        The variance is that on new rows, by generalised cross-validation (Craven and Wahba 1978).
        With fewer than two rows for each score, it stays at independence.
        """
        (rows, count), scores = scores.shape, scores.double()
        copula, used = Copula(count, len(targets)), int(scores.any(0).sum())
        if rows >= 2 * used + 10:
            ridge = (SHRINKAGE * used / rows + 1e-9) * torch.eye(count, dtype=torch.float64)
            precision = torch.linalg.inv(scores.T @ scores / rows + ridge)
            slopes = (torch.eye(count) - precision / precision.diagonal())[:, targets]
            left = (scores[:, targets] - scores @ slopes).square().mean(0)
            copula.slopes.copy_(slopes)
            copula.variance.copy_((left / (1 - used / rows) ** 2).clamp(1e-6, 1))
        return copula

    def forward(self, scores: Tensor, blur: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return each target's mean and variance, (B, n), given the other `scores`, (B, V).

        The scores at `targets` are themselves uncertain, with standard deviations `blur`, (B, n).
        """
        return scores @ self.slopes, self.variance + blur.square() @ self.slopes[targets].square()
