"""Fitting one column's structural model and its drivers' effects, by their marginal likelihood.

    y = X beta + u,    u ~ the structural model,    beta ~ N(0, diag(prior))

The effects are integrated out, so that many drivers do not make the noise look small. Each group
of drivers has a prior variance of its own, which goes to zero if it explains nothing (automatic
relevance determination: Tipping 2001, JMLR 1).
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from undiffuse.kinds.series.framing import ScaledWindows, interpolated
from undiffuse.kinds.series.origins import subsample
from undiffuse.kinds.series.structure import (
    HALF_LIFE,
    PRIOR_COUNT,
    covariance,
    from_first,
    initial_weights,
)

MOST_STEPS = 2**11  # The most steps that the structure is fitted to. The effects use all.
EVALUATIONS, ROUNDS = 25, 20  # Likelihood evaluations in a search, and updates of the priors.
DEGREES_OF_FREEDOM = 8  # The degrees of freedom of the errors' tails.


@dataclass(frozen=True)
class Stretches:
    """Long windows of one column, each from its first value on and relative to that value.

    Attributes:
        rows: The drivers, in a window's units and then in the user's, and last the values:
            (N, 2 F + 1, T).
        real: Which steps have a value: (N, 1, T).
        trust: The weight of each step's innovation, which is 0 at a missing value: (N, 1, T).
        groups: Which group each of the 2 F drivers is in, as one-hot rows.
        components: The `variograms`, at T + 1 lags.
    """

    rows: Tensor
    real: Tensor
    trust: Tensor
    groups: Tensor
    components: Tensor

    @staticmethod
    def of(scaled: ScaledWindows, column: int, components: Tensor) -> "Stretches":
        """Take one column of the contexts of `scaled`."""
        length = scaled.codec.context
        y, drivers = scaled.seen[:, column, None, :length], scaled.drivers[..., :length]
        rows = torch.cat([drivers, scaled.ratio[:, column, None] * drivers, interpolated(y)], 1)
        rows, real = from_first(rows.double(), ~y.isnan())
        sizes = torch.tensor(2 * scaled.codec.driver_groups, dtype=torch.long)
        groups = torch.eye(len(sizes)).double().repeat_interleave(sizes, 0)
        return Stretches(rows, real, real.double(), groups, components)

    def _innovations(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows' standardised errors one step ahead, and log det cov u."""
        steps = torch.arange(1, self.rows.shape[2] + 1)
        root = cholesky(covariance(weights @ self.components, steps, steps))
        shocks = solve_triangular(root, self.rows.flatten(0, 1).T, upper=False)
        return shocks.T.view(self.rows.shape) * self.trust, 2 * (
            self.real * root.diag().log()
        ).sum()

    def effects(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean of beta, and the prior variances that make y most likely."""
        shocks = self._innovations(weights)[0].mT.flatten(0, 1)
        products, count = shocks.T @ shocks, self.real.sum()
        gram, moment, left = products[:-1, :-1], products[:-1, -1], products[-1, -1]
        prior, beta, determined = torch.ones_like(moment), 0 * moment, 0 * moment
        for _ in range(ROUNDS):
            noise = (left / (count - determined.sum()).clamp(1)).clamp(1e-6)
            posterior = torch.linalg.inv(gram / noise + (1 / prior).diag())
            beta, determined = (
                posterior @ moment / noise,
                (1 - posterior.diag() / prior).clamp(1e-9),
            )
            prior = self.groups @ (beta.square() @ self.groups / (determined @ self.groups))
            prior = prior.clamp(1e-8, 1e4)
            left = products[-1, -1] - 2 * beta @ moment + beta @ gram @ beta
        return beta, prior

    def _deviance(self, weights: Tensor, prior: Tensor) -> Tensor:
        """Return -2 log p(y) per value, up to a constant."""
        shocks, determinant = self._innovations(weights)
        products = (shocks @ shocks.mT).sum(0)
        root = cholesky(products[:-1, :-1] + (1 / prior).diag())
        explained = solve_triangular(root, products[:-1, -1:], upper=False).square().sum()
        total = products[-1, -1] - explained + determinant + 2 * root.diag().log().sum()
        return total / self.real.sum().clamp(1)

    def _search(self, start: Tensor, prior: Tensor) -> Tensor:
        """Fit the weights by L-BFGS on their square roots, in units of `initial_weights`."""
        units = initial_weights()
        roots = (start / units).sqrt().requires_grad_()
        search = torch.optim.LBFGS(
            [roots], 1, EVALUATIONS, EVALUATIONS, 1e-7, 1e-5, line_search_fn="strong_wolfe"
        )

        def deviance() -> Tensor:
            search.zero_grad()
            loss = self._deviance(units * roots.square(), prior)
            loss.backward()
            return loss

        search.step(deviance)
        return units * roots.detach().square()

    def _reweighted(self, weights: Tensor) -> "Stretches":
        """Down-weight volatile periods and outliers, as Student's t would."""
        shocks = self._innovations(weights)[0]
        squares = (shocks[:, -1:] - self.effects(weights)[0][None] @ shocks[:, :-1]).square()
        steps = torch.arange(shocks.shape[2]).double()
        near = 0.5 ** ((steps[:, None] - steps).abs() / HALF_LIFE)
        local = (PRIOR_COUNT + squares @ near) / (PRIOR_COUNT + self.trust @ near)
        precision = self.real / (DEGREES_OF_FREEDOM * local + squares)
        precision *= (squares.sum() + 1e-9) / ((precision * squares).sum() + 1e-9)
        return replace(self, trust=precision.sqrt())

    def weights(self) -> Tensor:
        """Return the most likely weights of the structure's components."""
        prior = self.effects(initial_weights())[1]
        used = subsample(np.arange(len(self.rows)), max(1, MOST_STEPS // self.rows.shape[2]))
        some = replace(self, rows=self.rows[used], real=self.real[used], trust=self.trust[used])
        weights = some._search(initial_weights(), prior)
        return some._reweighted(weights)._search(weights, prior)
