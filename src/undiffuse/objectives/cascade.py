"""The loss of a `Cascade`: the chain's cross-entropy, and the numbers' squared error."""

from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from undiffuse.core import Condition, Draws, Level
from undiffuse.core.cascade import Cascade, normal_cdf
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.nets.made import BLOCKS, MADE
from undiffuse.objectives.levels import Levels

# All are hand-set, by the held-out likelihood of public tables of 200 to 30,000 rows.
TOLD = 0.35  # The share of rows of which the chain is told some states.
UNSEEN, DROPPED = 0.03, 0.15  # The shares of earlier states, and of units, that training hides.
LASSO, SMALL_LASSO, RIDGE = 0.009, 10.0, 0.04
FREE, PRUNED, PRUNING = 0.15, 0.35, 10.0  # Two shares of the run, and the blocks' lasso.
PLACING = 0.1  # The weight of the numbers' squared error, beside nats.


class CascadeLoss(nn.Module):
    """The negative log-posterior of the weights w, for each of a row's V variables.

        V loss = -log p(states | some told) + |error|^2 (alpha^2 + sigma^2) / sigma^2 + prior / N
        prior = (LASSO sqrt(N) + SMALL_LASSO / sqrt(N)) |w|_1 + RIDGE sqrt(N) |w|^2 / 2

    A table has few rows for what a network can learn, and this elastic net (Zou and Hastie 2005)
    keeps it from learning them by heart. The prior and the dropout apply only in training mode.

    The chain's blocks hold the effects that depend on two states at once. They multiply weights, so
    under any lasso zero is a minimum that they never leave, and once they have left it the usual
    lasso is too weak for them. So theirs is 0 until FREE, and rises to PRUNING at PRUNED.

    Args:
        denoiser: The head to train, with a `MADE` for its chain.
        levels: The quantile function of sigma / alpha.
        items: The number of independent rows, N.
    """

    def __init__(self, denoiser: Cascade, levels: Levels, items: float) -> None:
        super().__init__()
        self.denoiser, self.levels, self.items = denoiser, levels, items

    def _cross_entropy(self, clean: Tensor, condition: Conditioning, draws: Draws) -> Tensor:
        head, chain = self.denoiser, self.denoiser.chain
        cells = Condition.read(condition).cells
        assert isinstance(chain, MADE) and cells is not None
        states, usable = head.states_of(clean), cells.given[:, head.layout.numbers :]
        chance, order = draws.uniform().to(clean), normal_cdf(draws.normal(usable.to(clean)))
        share = (1 - chance / TOLD)[:, None]
        told, seen, kept = (order < share) & usable, usable, None
        if head.training:
            seen = usable & (told | (order < 1 - UNSEEN))
            noise = draws.normal(clean.new_empty(len(clean), BLOCKS, len(chain.degree)))
            kept = (noise > NormalDist().inv_cdf(DROPPED)) / (1 - DROPPED)
        scores = chain(states, seen, told, kept).gather(1, states + chain.starts)
        return -(scores.clamp(min=-30) * (usable & ~told)).sum(1)

    def _prior(self, progress: float) -> Tensor:
        named = [(name, w) for name, w in self.denoiser.named_parameters() if w.ndim > 1]
        blocks = [w for name, w in named if name.startswith("chain.blocks.")]
        others = [w for name, w in named if not name.startswith("chain.blocks.")]
        root, pruning = self.items**0.5, float(np.interp(progress, (FREE, PRUNED), (0, PRUNING)))
        usual = ElasticNet.apply(LASSO * root + SMALL_LASSO / root, RIDGE * root, *others)
        return usual + ElasticNet.apply(pruning, RIDGE * root, *blocks)

    def forward(
        self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """The loss of each row of `clean`, (B, D), as (B,). The condition holds its states."""
        head, n = self.denoiser, self.denoiser.layout.numbers
        level = Level.unit(self.levels(draws.stratified().to(clean)))
        estimate = head(level.mix(clean, draws.normal(clean)), level, condition).clean
        error = (estimate - clean)[:, :n] * per_item(level.norm / level.sigma, clean)
        loss = PLACING * (error.square() * head.open(condition)).sum(1)
        loss = loss + self._cross_entropy(clean, condition, draws)
        if head.training:
            loss = loss + self._prior(progress) / self.items
        return loss / len(head.layout.states)


class ElasticNet(torch.autograd.Function):
    """A term of value 0, whose gradient is that of lasso |w|_1 + ridge |w|^2 / 2.

    It leaves the loss that is shown a measure of the fit, and takes half the work.
    """

    @staticmethod
    def forward(context: Any, lasso: float, ridge: float, *weights: Tensor) -> Tensor:
        context.save_for_backward(*weights)
        context.strengths = lasso, ridge
        return weights[0].new_zeros(())

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        lasso, ridge = context.strengths
        slopes = (w.add(w.sign(), alpha=lasso / ridge) for w in context.saved_tensors)
        return None, None, *(slope.mul_(ridge * scale) for slope in slopes)
