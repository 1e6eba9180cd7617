"""A first guess at missing values, from principal components that are fitted around gaps."""

import math

import torch
from torch import Tensor, nn

from undiffuse.parts.batches.spreading import spread

# All are hand-set. A principal component of too few items would hold single items' detail.
# MOST_STORED limits the number of values in all components.
MOST_COMPONENTS, MOST_STORED, ITEMS_PER_COMPONENT = 24, 2**22, 4
ROUNDS, RIDGES = 4, (1e-4, 1e-3, 1e-2, 1e-1, 1e3)  # Rounds of fitting, and ridges to try.


class LowRankGuess(nn.Module):
    """The data's mean and leading principal components P, each times its standard deviation.

    Given the values x at some places M, an item is guessed by ridge regression on P, and what that
    leaves is interpolated:

        fit   = mean + P^T (P M P^T + ridge |M| I)^-1 P M (x - mean)
        guess = fit + spread(x - fit)

    The first line is the posterior mean of probabilistic PCA (Tipping and Bishop 1999,
    doi:10.1111/1467-9868.00196). Fitting by filling in turn is as in DINEOF (Beckers and Rixen
    2003, J. Atmos. Oceanic Technol. 20).

    Args:
        shape: The shape of an item.

    Attributes:
        sd: The standard deviation of the items around their mean.
        left: The RMS error of `guess` at values that it was not given.
    """

    mean: Tensor
    components: Tensor
    ridge: Tensor
    sd: Tensor
    left: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        size = math.prod(shape)
        count = max(1, min(MOST_COMPONENTS, size, MOST_STORED // size))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("components", torch.zeros(count, size))
        for name in "ridge", "sd", "left":
            self.register_buffer(name, torch.ones(()))

    def forward(self, x: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return `fit` and `guess` for items x, (B, ...), from their `known` values alone."""
        basis, counts = self.components, known.flatten(1).sum(1)[:, None, None]
        ridge = self.ridge * counts.clamp(min=1) * torch.eye(len(basis), device=x.device)
        gram = (basis * known.flatten(1)[:, None]) @ basis.T + ridge
        projected = (x - self.mean).where(known, 0).flatten(1) @ basis.T
        device = "cpu" if x.is_mps else x.device
        weights = torch.linalg.solve_ex(gram.to(device), projected.to(device))[0].to(x.device)
        fit = self.mean + (weights @ basis).reshape(x.shape)
        return fit, fit + spread(x - fit, known)

    def learn(self, items: Tensor, known: Tensor) -> None:
        """Fit the mean and the components to the `known` values of items, (N, ...)."""
        seen = known.any(0, keepdim=True)
        self.mean.copy_(spread(items.nanmean(0, keepdim=True), seen)[0])
        self.components.zero_()
        rank = min(len(self.components), len(items) // ITEMS_PER_COMPONENT)
        for _ in range(ROUNDS):
            whole = self(items, known)[1]
            self.mean.copy_(spread(whole.mean(0, keepdim=True), seen)[0])
            if rank:
                rows = ((whole - self.mean) * seen).flatten(1) / len(items) ** 0.5
                _, strengths, directions = torch.svd_lowrank(rows, rank, niter=2)
                self.components[:rank] = (directions * strengths).T

    @staticmethod
    def fit(items: Tensor, holes: Tensor) -> "LowRankGuess":
        """Fit a first guess to items, (N, ...), that have NaN at their gaps.

        The ridge is chosen by validation: every fifth item is left out, and its `holes` guessed.
        """
        result, known = LowRankGuess(tuple(items.shape[1:])), ~items.isnan()
        validation = torch.arange(len(items)) % 5 == 4
        hidden, errors = (known & holes)[validation], {}
        result.ridge.fill_(RIDGES[1])
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            if hidden.any():
                result.learn(items[~validation], known[~validation])
                for ridge in RIDGES:
                    result.ridge.fill_(ridge)
                    guess = result(items[validation], (known & ~holes)[validation])[1]
                    error = (guess - items[validation])[hidden]
                    errors[ridge] = float(error.square().mean().sqrt())
                result.ridge.fill_(min(errors, key=errors.__getitem__))
            result.learn(items, known)
        sd = float((items - result.mean).square().nanmean().sqrt())
        result.sd.fill_(sd if sd > 1e-3 else 1.0)
        result.left.fill_(max(1e-3, min(errors.values(), default=float(result.sd))))
        return result
