"""Training a diffusion model on noisy items."""

from bisect import bisect_left

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Draws, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.conditioning import select
from undiffuse.core.divergence import probes
from undiffuse.core.level import per_item
from undiffuse.objectives.base import Objective
from undiffuse.objectives.levels import Levels
from undiffuse.objectives.stein import sure

# The share of a batch's noisy items that get SURE. In trials on noisy Fashion-MNIST, 0.75 denoised
# better than 0.5, and 0.5 gave better samples.
SURE_SHARE = 0.75


class Noisy(Objective):
    """A loss that learns the clean data's denoiser from noisy items, y = clean + own noise.

    At the level `own`, SURE stands in for the true error. Above it, x = y + extra z has the level
    r = sqrt(own^2 + extra^2), and `E[z | x] = (extra / r) E[noise | x]`. So regressing on the added
    noise z alone is exact:

        at own:  loss = (1 + 1 / own^2) sure(y)
        above:   loss = (1 + r^2) |(extra / r) predicted noise - z|^2 / D

    The factors are EDM's weight. The regression is that of Daras, Dimakis and Daskalakis 2024,
    arXiv:2404.10177, written for the noise. Its signal fades as r nears `own`, where SURE takes
    over; dividing each batch between the two is this library's own choice. Nothing is known below
    `own`, except from clean items, for which r = extra.

    Args:
        denoiser: The denoiser to train.
        own: The standard deviation of the noise that the items already have.
        above: The quantile function of `extra` for noisy items.
        below: The quantile function of `extra` for clean items.
        clean: How many items at the end of each whole batch are clean.
    """

    def __init__(
        self, denoiser: Denoiser, own: float, above: Levels, below: Levels, clean: int = 0
    ) -> None:
        super().__init__()
        self.denoiser, self.own, self.clean = denoiser, own, clean
        self.above, self.below = above, below

    def loss(self, items: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Return SURE for the first items, and the regression for the rest. Clean ones are last."""
        # `items` may be part of a batch, so an item's role goes by its place in the whole.
        all_noisy = len(draws.items) - self.clean
        all_sure = max(1, round(SURE_SHARE * all_noisy))
        noisy = torch.arange(len(items), device=items.device) < bisect_left(draws.places, all_noisy)
        split = bisect_left(draws.places, all_sure)
        first, rest = (select(condition, s, len(items)) for s in (slice(split), slice(split, None)))

        # SURE, at the data's level.
        level = Level.of(1.0, self.own)
        signs = probes(items, 1, draws)[:, :split]
        risk = sure(lambda y: self.denoiser(y, level, first).clean, items[:split], self.own, signs)

        # The regression on added noise.
        quantile = draws.uniform().to(items)
        z = draws.normal(items)[split:]
        extra = self.above(quantile).where(noisy, self.below(quantile))[split:]
        ratio = (self.own**2 * noisy[split:] + extra**2).sqrt()
        x = items[split:] + per_item(extra, z) * z
        predicted = self.denoiser(x, Level(torch.ones_like(ratio), ratio), rest).noise
        squares = (per_item(extra / ratio, z) * predicted - z).square().flatten(1).mean(1)
        return torch.cat([(1 + self.own**-2) * risk, (1 + ratio**2) * squares])
