"""The start of a few-step generator: a mixture that is fitted to the data, at a low level.

In runs of minutes, this start gained several times what any choice of loss did. At equal time,
SiD's loss, a discriminator on the fake score's features, a consistency start and a wider student
gained nothing over VSD with a guided teacher and matched features.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.core.denoiser import Span
from undiffuse.distillation.clusters import Clusters
from undiffuse.distillation.components import Components

# All are hand-set. More directions gained more than more components did.
MOST_DIRECTIONS, MOST_COMPONENTS, SMALLEST_COMPONENT = 128, 512, 20
MOST_STORED = 2**22  # The most numbers in the directions, and in the centres.
MOST_ITEMS, MOST_VALUES = 2**15, 2**26  # The most to fit to, in ten minutes or more.
STRIDE = 2**0.25  # The ratio between successive levels that are tried.


class StartingPrior(NamedTuple):
    """A generator starts from `prior`, and at the sigma / alpha `ratio` if that is set."""

    prior: Clusters
    ratio: float | None = None


def items_to_fit(seconds: float, size: int) -> int:
    """Return how many items of `size` values a run can afford to fit a mixture to.

    The work grows with the square of their count.
    """
    return max(16, min(int(MOST_ITEMS * min(1, seconds / 600) ** 0.5), MOST_VALUES // size))


def _resolved(prior: Components, items: Tensor, labels: Tensor, ratio: float) -> float:
    """Count the dimensions that show through the noise: |clean - estimate|^2 / ratio^2."""
    noise = torch.randn(items.shape, generator=torch.Generator().manual_seed(2**31 - 1))
    error = prior.estimate(items + ratio * noise, ratio, labels) - items
    return float(error.square().sum()) / len(items) / ratio**2


def fit_starting_prior(
    items: Tensor,
    condition: Condition,
    classes: int,
    span: Span,
    share: float,
    most_directions: int = MOST_DIRECTIONS,
) -> StartingPrior | None:
    """Fit a mixture, and find the lowest level at which it can stand in for the data.

    That is where unseen items show no more dimensions than `share` of the mixture's directions.
    Where items have few dimensions in all, the count of components sets the limit.

    Args:
        items: Encoded items, in random order.
        condition: Their labels, if they have any.
        classes: The number of classes.
        span: The range of sigma / alpha to choose from.
        share: More suits a method that can mend the prior's faults.
        most_directions: The most principal directions. Fewer allow more components.

    Returns:
        None if a class cannot have a component of its own, as its items would start among others'.
    """
    labels = (condition.values("label") if classes else condition.labels(items)).cpu()
    items, held = items.float().cpu(), min(128, max(1, len(items) // 10))
    fitted = slice(held if len(items) > held else 0, None)
    count, size = len(items[fitted]), math.prod(items.shape[1:])
    rank = max(1, min(most_directions, size, count // 8, MOST_STORED // size))
    components = count // max(SMALLEST_COMPONENT, 7 * rank // 2)
    components = max(1, min(components, MOST_COMPONENTS, MOST_STORED // size))
    sizes = (labels + 1).bincount(minlength=classes + 1)[1:]
    if components < classes or (sizes < SMALLEST_COMPONENT).any():
        return None
    # The first items are the first centres, so one of each class goes to the front.
    later = torch.ones(count)
    later[np.unique(labels[fitted].numpy(), return_index=True)[1]] = 0
    order = later.argsort(stable=True)
    prior = Components.of(items[fitted][order], components, rank, labels[fitted][order], classes)
    ratio = max(2.5 * components**-0.25, 5 * span[0])
    while ratio < span[1] and _resolved(prior, items[:held], labels[:held], ratio) > share * rank:
        ratio *= STRIDE
    return StartingPrior(prior, min(ratio, span[1]))
