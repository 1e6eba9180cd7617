"""Training on items with gaps, even if none is complete."""

import math

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws, Part
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.core.spreading import doubled
from undiffuse.objectives.denoising import Denoising

# The shares of the items that get holes to sample, and holes to estimate. Both are hand-set.
SAMPLED, ESTIMATED = 0.2, 0.4
HIDDEN_WEIGHT = 4.0


def _blobs(like: Tensor, draws: Draws) -> Tensor:
    """Standard normal fields, each smooth at a random scale. Mostly, the channels share one."""
    sizes = [tuple(like.shape[2:])]
    while max(sizes[-1], default=1) > 4:
        sizes.append(tuple(math.ceil(side / 2) for side in sizes[-1]))
    if not sizes[0]:
        return draws.normal(like)
    finest = per_item(draws.uniform().to(like) * len(sizes), like)
    field = torch.zeros_like(like[:, :, *map(slice, sizes[-1])])
    for scale, size in reversed(list(enumerate(sizes))):
        field = field if size == sizes[-1] else doubled(field, size)
        field = field + draws.normal(field) * 4.0 ** -(scale - finest).abs()
    field = field.where(per_item(draws.uniform().to(like), like) < 0.2, field[:, :1])
    variance, mean = torch.var_mean(field.flatten(1), 1, correction=0)
    return (field - per_item(mean, like)) / per_item(variance.sqrt() + 1e-12, like)


class Gapped(Denoising):
    """`Denoising` for a `core.Incomplete` head, on items with NaN at their gaps.

    A gap is hidden from the network and counts in no loss. Some items also get random holes, and
    all else of them is known. The holes of some stay noisy, which teaches to sample gaps; those of
    others are hidden, which teaches their mean:

        loss = mean over the values that are present and not known of
               the weighted error of `Denoising`    where noisy
               (predicted clean - clean)^2          where hidden

    The network cannot tell a hole from a true gap, so what it learns of one holds for the other, if
    gaps do not depend on the values (Daras et al. 2023, arXiv:2305.19256). It takes the arguments
    of `Denoising`.

    Attributes:
        holes: Whether items get holes. Without, the loss suits any denoiser.
    """

    holes = True

    def forward(
        self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float = 0.0
    ) -> Tensor:
        """The loss of each item of `clean`, (B, ...), as (B,). Arguments are as in `Denoising`."""
        level, mixture = self._draw(clean, draws)
        noise, present = draws.normal(clean), ~clean.isnan()
        clean = clean.where(present, self.denoiser.prior.mean)
        role = per_item(draws.uniform().to(clean), clean) + (not self.holes)
        share = per_item(0.05 + 0.5 * draws.uniform().to(clean), clean)
        holes = torch.special.ndtr(_blobs(clean, draws)) < share
        known = present & ~holes & (role < SAMPLED + ESTIMATED)
        hidden = ~present | (holes & (role < ESTIMATED))
        given = Condition.read(condition) | Condition.of(gaps=hidden)
        given |= Condition(cells=Part(clean, known))
        predicted = self.denoiser(level.mix(clean, noise), level, given)
        offset = predicted.clean - clean
        error = (HIDDEN_WEIGHT**0.5 * offset).where(
            hidden, mixture.mix(offset, predicted.noise - noise)
        )
        counted = (present & ~known).flatten(1)
        return (error.square().flatten(1) * counted).sum(1) / counted.sum(1).clamp(min=1)
