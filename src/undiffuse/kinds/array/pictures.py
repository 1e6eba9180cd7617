"""The defaults for many whole images, whose samples start from a mixture that is fitted to them.

All constants here are hand-set, on Fashion-MNIST and CIFAR-10.
"""

from dataclasses import replace

import torch
from torch import nn

from undiffuse.core import Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.distillation.components import Components
from undiffuse.kinds.array.training_set import ArraySet
from undiffuse.kinds.plan import Plan
from undiffuse.objectives.levels import Levels, LogNormal
from undiffuse.parts.generation.mixture import Mixture
from undiffuse.recipes import Recipe
from undiffuse.recipes.edm import RECIPE as USUAL
from undiffuse.recipes.levels import centre
from undiffuse.recipes.starting import MOST_VALUES, fit_starting_prior, items_to_fit
from undiffuse.settings import Training
from undiffuse.training.muon import optimisers

FEWEST_ITEMS = 2000  # With fewer, the mixture is hardly better than one Gaussian.
DIRECTIONS, RESOLVED = 64, 0.6  # See `fit_starting_prior`.
SHORTER = 4  # The mixture gets as many items as that of a student's run so many times shorter.
ITEMS_A_SECOND = 10_000  # About so many are fitted to in a second.
LOWER, SPREAD = 0.35, 1.1  # Of log(sigma / alpha).
WEIGHT_DECAY = 0.07


class BelowMixture(Recipe):
    """EDM's recipe, with weight decay, and less training at the levels that the mixture skips."""

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        return LogNormal(span, centre(prior) - LOWER, SPREAD)

    def optimisers(
        self, objective: nn.Module, rate: float | None, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        return optimisers(objective, rate, precision, weight_decay=WEIGHT_DECAY)


def suits_a_mixture(items: ArraySet) -> bool:
    """Return whether the items are enough whole and small images, with no condition but a label."""
    many = len(items.split.trained) >= FEWEST_ITEMS
    small = FEWEST_ITEMS * items.codec.layout.size <= MOST_VALUES  # They are all held at once.
    return many and small and items.chooses_guidance and not items.codec.incomplete


def recipe_for(items: ArraySet, recipe: Recipe, settings: Training) -> Recipe:
    """Return `BelowMixture` in place of the usual recipe for a new model, if the items suit it."""
    is_usual = recipe == USUAL and not settings.stated("levels", "init")
    return BelowMixture(**vars(USUAL)) if is_usual and suits_a_mixture(items) else recipe


def with_mixture(plan: Plan, items: ArraySet, seconds: float) -> Plan:
    """End a run of so many `seconds` with the fitting of a mixture, if the items suit one."""
    if not (suits_a_mixture(items) and plan.config.fitted_prior and plan.config.sampler.has_score):
        return plan
    wanted = max(FEWEST_ITEMS, items_to_fit(seconds / SHORTER, items.codec.layout.size))
    count, span = min(wanted, len(items.split.trained)), plan.config.sampler.span

    def fit() -> Mixture | None:
        clean, condition, _ = items.batches(count, items.seed)(0)
        found = fit_starting_prior(clean, condition, len(items.classes), span, RESOLVED, DIRECTIONS)
        if not (found and found.ratio and found.ratio < span[1]):
            return None
        assert isinstance(found.prior, Components)
        return Mixture(found.prior, found.ratio)

    return replace(plan, mixture=fit, finish_seconds=plan.finish_seconds + count / ITEMS_A_SECOND)
