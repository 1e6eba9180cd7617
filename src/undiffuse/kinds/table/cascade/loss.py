"""The loss of a `Cascade`: the chain's cross-entropy, and the numbers' squared error."""

from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.core import Condition, Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.kinds.table.cascade.head import Cascade, normal_cdf
from undiffuse.kinds.table.cascade.made import BLOCKS, MADE
from undiffuse.objectives.levels import Levels

# All constants were chosen by the held-out likelihood of public tables of 200 to 30,000 rows.
TOLD_SHARE = 0.35  # The share of rows for which the chain is told some states.
# The shares of earlier states, and of hidden units, that training drops.
STATE_DROPOUT, UNIT_DROPOUT = 0.03, 0.15
LASSO, SMALL_LASSO, RIDGE = 0.009, 10.0, 0.04
FREE, PRUNED, PRUNING = 0.15, 0.35, 10.0  # Two shares of the run, and the blocks' lasso.
ACTIVE = 0.05  # A smaller weight is zero but for the optimiser's jitter.
BUDGET, STRONGEST = 0.35, 10.0  # The degrees of freedom per row, and the lasso's greatest factor.
NUMBER_WEIGHT = 0.1  # The weight of the numbers' squared error, relative to nats.


class CascadeLoss(nn.Module):
    """The negative log-posterior of the weights w, for each of a row's V variables.

        V loss = -log p(states | some told) + |error|^2 (alpha^2 + sigma^2) / sigma^2 + prior / N
        prior = (LASSO sqrt(N) + SMALL_LASSO / sqrt(N)) |w|_1 + RIDGE sqrt(N) |w|^2 / 2

    A table has few rows for what a network can learn, and this elastic net (Zou and Hastie 2005)
    keeps it from learning them by heart. The prior and the dropout apply only in training mode.

    The chain's blocks hold the effects that depend on two states at once. They multiply weights, so
    under any lasso zero is a minimum that they never leave, and once they have left it the usual
    lasso is too weak for them. So theirs is 0 until FREE, and rises to PRUNING at PRUNED.

    A model favours its training rows by about its degrees of freedom for each row, in nats (Akaike
    1974), and that is what gives them away. A lasso's degrees of freedom are its nonzero weights
    (Zou, Hastie and Tibshirani 2007, arXiv:0712.0881), to which the stored states add. So a
    `private` loss raises the chain's lasso, from PRUNED on, by the factor

        clip((d / BUDGET)^4, 1, STRONGEST),    d = (active weights + 2 states) / N,

    and the blocks' by its root. In evaluation mode it adds max(0, d - BUDGET) to V loss, so that
    early stopping does not go back to the weights from before.

    Args:
        denoiser: The head to train, with a `MADE` for its chain.
        levels: The quantile function of sigma / alpha.
        items: The number of independent rows, N.
        private: Whether the degrees of freedom are held near their budget.
    """

    def __init__(
        self, denoiser: Cascade, levels: Levels, items: int, private: bool = False
    ) -> None:
        super().__init__()
        self.denoiser, self.levels, self.items = denoiser, levels, items
        self.private = private

    def _cross_entropy(self, clean: Tensor, condition: Conditioning, draws: Draws) -> Tensor:
        head, chain = self.denoiser, self.denoiser.chain
        cells = Condition.read(condition).cells
        assert isinstance(chain, MADE) and cells is not None
        states, usable = head.states_of(clean), cells.given[:, head.layout.numbers :]
        chance, order = draws.uniform().to(clean), normal_cdf(draws.normal(usable.to(clean)))
        share = (1 - chance / TOLD_SHARE)[:, None]
        told, seen, kept = (order < share) & usable, usable, None
        if head.training:
            seen = usable & (told | (order < 1 - STATE_DROPOUT))
            noise = draws.normal(clean.new_empty(len(clean), BLOCKS, len(chain.degree)))
            kept = (noise > NormalDist().inv_cdf(UNIT_DROPOUT)) / (1 - UNIT_DROPOUT)
        scores = chain(states, seen, told, kept).gather(1, states + chain.starts)
        return -(scores.clamp(min=-30) * (usable & ~told)).sum(1)

    @torch.no_grad()
    def freedom(self) -> Tensor:
        """Return the chain's degrees of freedom for each row, d."""
        weights = (w for w in self.denoiser.chain.parameters() if w.ndim > 1)
        active = torch.stack([(w.abs() > ACTIVE).sum() for w in weights]).sum()
        return (active + 2 * sum(self.denoiser.layout.states)) / self.items

    def _prior(self, progress: float) -> Tensor:
        parts: dict[str, list[Tensor]] = {"chain.blocks.": [], "chain.": [], "": []}
        for name, weight in self.denoiser.named_parameters():
            if weight.ndim > 1:
                parts[next(filter(name.startswith, parts))].append(weight)
        root, ramp = self.items**0.5, float(np.interp(progress, (FREE, PRUNED), (0, 1)))
        factor: Tensor | float = 1.0
        if self.private:
            factor = 1 + ramp * (((self.freedom() / BUDGET) ** 4).clamp(1, STRONGEST) - 1)
        usual = LASSO * root + SMALL_LASSO / root
        lassos = ramp * PRUNING * factor**0.5, usual * factor, usual
        terms = zip(lassos, parts.values(), strict=True)
        return torch.stack([ElasticNet.apply(k, RIDGE * root, *own) for k, own in terms]).sum()

    def forward(
        self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """Return the loss of each row of `clean`, (B, D), as (B,).

        The condition holds its states.
        """
        head, n = self.denoiser, self.denoiser.layout.numbers
        level = Level.unit(self.levels(draws.stratified().to(clean)))
        estimate = head(level.mix(clean, draws.normal(clean)), level, condition).clean
        error = (estimate - clean)[:, :n] * per_item(level.norm / level.sigma, clean)
        loss = NUMBER_WEIGHT * (error.square() * head.open(condition)).sum(1)
        loss = loss + self._cross_entropy(clean, condition, draws)
        if head.training:
            loss = loss + self._prior(progress) / self.items
        elif self.private:
            loss = loss + (self.freedom() - BUDGET).clamp(min=0)
        return loss / len(head.layout.states)


class ElasticNet(torch.autograd.Function):
    """A penalty whose value is 0, and whose gradient is that of lasso |w|_1 + ridge |w|^2 / 2.

    The reported loss thus still measures only the fit, and the penalty takes half the work.
    """

    @staticmethod
    def forward(context: Any, lasso: Tensor | float, ridge: float, *weights: Tensor) -> Tensor:
        context.save_for_backward(*weights)
        context.strengths = lasso, ridge
        return weights[0].new_zeros(())

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        lasso, ridge = context.strengths
        lasso, ridge = lasso * scale, ridge * scale
        return None, None, *(w.sign().mul_(lasso).addcmul_(w, ridge) for w in context.saved_tensors)
