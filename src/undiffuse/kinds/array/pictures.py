"""The defaults for many whole images, whose samples start from a mixture that is fitted to them.

All constants here are hand-set, on Fashion-MNIST and CIFAR-10.
"""

import numpy as np
import torch
from torch import Tensor

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.distillation.components import Components
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.parts.generation.mixture import Mixture
from undiffuse.recipes import Recipe
from undiffuse.recipes.edm import RECIPE as USUAL
from undiffuse.recipes.levels import centre
from undiffuse.recipes.starting import MOST_VALUES, fit_starting_prior, items_to_fit
from undiffuse.settings import Training

FEWEST_ITEMS = 2000  # With fewer, the mixture is hardly better than one Gaussian.
DIRECTIONS, RESOLVED = 64, 0.6  # See `fit_starting_prior`.
SHORTER = 4  # The mixture gets as many items as that of a student's run so many times shorter.
PUREST = 0.5  # The least share that a class must have of the components that it starts from.
LOWER, SPREAD = 0.35, 1.1  # Of log(sigma / alpha).


class BelowMixture(Recipe):
    """EDM's recipe, with weight decay, and less training at the levels that the mixture skips."""

    weight_decay = 0.07

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        return LogNormal(span, centre(prior) - LOWER, SPREAD)


def below_mixture(recipe: Recipe, settings: Training) -> Recipe:
    """Return `BelowMixture` in place of the usual recipe, unless the model is being fine-tuned."""
    is_usual = recipe == USUAL and not settings.stated("levels", "init")
    return BelowMixture(**vars(USUAL)) if is_usual else recipe


def _distinct(items: Tensor) -> Tensor:
    """Index the first of each set of equal items. Copies could make up a whole component."""
    hashes = [hash(item.tobytes()) for item in items.cpu().numpy()]
    return torch.from_numpy(np.sort(np.unique(hashes, return_index=True)[1]))


def _keeps_classes_apart(prior: Components) -> bool:
    """Return whether each class would start mostly among its own items."""
    of_class = prior.labels[1:].exp()
    drawn = prior.shares * of_class
    return bool(((drawn * of_class).sum(1) >= PUREST * drawn.sum(1)).all())


def fit_mixture(items: ArraySet, recipe: Recipe, seconds: float) -> Mixture | None:
    """Fit a mixture for a run of so many `seconds`, or return None if none suits the items.

    They must be many, whole and small images, with no condition but a label. A few-step generator
    has a mixture of its own.
    """
    size, whole = items.codec.layout.size, items.chooses_guidance and not items.codec.incomplete
    count = min(len(items.split.trained), max(FEWEST_ITEMS, items_to_fit(seconds / SHORTER, size)))
    if not (whole and recipe.judged_by_loss) or not FEWEST_ITEMS <= count <= MOST_VALUES / size:
        return None
    span = recipe.sampler(items.profile).span
    clean, condition, _ = items.batches(count, items.seed)(0)
    rows, classes = _distinct(clean).to(clean.device), len(items.classes)
    found = fit_starting_prior(clean[rows], condition[rows], classes, span, RESOLVED, DIRECTIONS)
    if not (found and found.ratio and found.ratio < span[1]):
        return None
    assert isinstance(found.prior, Components)
    return Mixture(found.prior, found.ratio) if _keeps_classes_apart(found.prior) else None
