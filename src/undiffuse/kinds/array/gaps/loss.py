"""The losses for training on items with missing values, even if no item is complete."""

import math

import torch
from torch import Tensor

from undiffuse.core import Condition, Draws, Part
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.objectives.denoising import Denoising
from undiffuse.parts.batches.spreading import doubled

ESTIMATE, SAMPLE, MARGINAL = 0.3, 0.5, 0.65  # Where each task's share of the items ends. Hand-set.


def _masked_mean_square(error: Tensor, counted: Tensor) -> Tensor:
    """Return each item's mean squared `error` over the values that are `counted`: (B,)."""
    return (error.square() * counted).flatten(1).sum(1) / counted.flatten(1).sum(1).clamp(min=1)


def _smooth_fields(like: Tensor, draws: Draws) -> Tensor:
    """Draw standard normal fields, each smooth at a random scale. Most channels share a field."""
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


def random_holes(like: Tensor, draws: Draws) -> Tensor:
    """Draw a mask of random blobs that cover 5 to 55% of each item of `like`, (B, ...)."""
    share = per_item(0.05 + 0.5 * draws.uniform().to(like), like)
    return torch.special.ndtr(_smooth_fields(like, draws)) < share


class IncompleteDenoising(Denoising):
    """The `Denoising` loss for an `IncompleteHead`, on items with NaN at their gaps.

    A gap stays NaN all the way to this loss, so cropping and augmentation need no separate mask.
    Gaps add nothing to the loss. Each item is given one of four tasks:

        estimate    random holes and the gaps are hidden, and the rest is known
        sample      the gaps are hidden, random holes are noisy, and the rest is known
        marginal    the gaps are hidden, and the rest is noisy
        whole       all is noisy, and in the gaps the head's first guess stands in for the truth

    The last shows the network complete items, as sampling will. The loss is the mean over the
    values that are present and not known, of

        the weighted error of `Denoising`                    where noisy
        ((predicted - clean) / 2)^2 / the guess's variance   where hidden

    The network cannot tell a hole from a true gap, so what it learns of one holds for the other, if
    gaps do not depend on the values (Daras et al. 2023, arXiv:2305.19256). It takes the arguments
    of `Denoising`.
    """

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Return the loss of each item of `clean`, (B, ...), as (B,)."""
        first_guess = self.denoiser.get_submodule("gaussian")
        left, present = first_guess.get_buffer("left"), ~clean.isnan()
        clean = clean.where(
            present, first_guess(clean, present)[1] + left * _smooth_fields(clean, draws)
        )
        task, cut = per_item(draws.uniform().to(clean), clean), random_holes(clean, draws)
        known = present & ~cut & (task < SAMPLE)
        hidden = (~present & (task < MARGINAL)) | (cut & (task < ESTIMATE))
        given = Condition.read(condition) | Condition(cells=Part(clean, known))
        offset, error = self._errors(clean, given | Condition.of(gaps=hidden), draws)
        return _masked_mean_square((offset / (2 * left)).where(hidden, error), present & ~known)

    def _errors(self, clean: Tensor, given: Condition, draws: Draws) -> tuple[Tensor, Tensor]:
        """Return each value's error in the clean estimate, and its weighted error."""
        (level, mixture), noise = self._draw(clean, draws), draws.normal(clean)
        predicted = self.denoiser(level.mix(clean, noise), level, given)
        offset = predicted.clean - clean
        return offset, mixture.mix(offset, predicted.noise - noise)


class MarginalDenoising(IncompleteDenoising):
    """The denoising loss of the values that are present, for validating any denoiser.

    This is the marginal task of `IncompleteDenoising`. A denoiser that cannot be told of gaps sees
    the data's mean in them.
    """

    def loss(self, clean: Tensor, condition: Conditioning, draws: Draws, progress: float) -> Tensor:
        """Return the loss of each item of `clean`, (B, ...), as (B,)."""
        gaps = clean.isnan()
        given = Condition.read(condition) | Condition.of(gaps=gaps)
        _, error = self._errors(clean.where(~gaps, self.denoiser.gaussian_prior.mean), given, draws)
        return _masked_mean_square(error, ~gaps)
