"""The two ways to train on arrays, for complete items and for items with missing values.

A training set chooses one of them once, and then asks it for whatever differs between the two.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from undiffuse.core import Draws
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.dispersion import Dispersion
from undiffuse.kinds.array.gaps.calibration.complete import calibrate_complete
from undiffuse.kinds.array.gaps.calibration.incomplete import calibrate_incomplete
from undiffuse.kinds.array.gaps.calibration.trial import Cases
from undiffuse.kinds.array.gaps.filling import first_guess_of
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess
from undiffuse.kinds.array.gaps.loss import random_holes
from undiffuse.kinds.array.gaps.recipe import HEAD, IncompleteRecipe
from undiffuse.parts import ModelParts
from undiffuse.recipes import Recipe
from undiffuse.settings import Training

FEWEST_FITTED, MOST_FITTED = 128, 2**18  # Items and values that the first guess is fitted to.


class Learning(Protocol):
    """The parts of training that depend on whether the items have missing values."""

    def adapt(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with a head and a loss that suit the items."""

    def complete(self, items: Tensor) -> Tensor:
        """Return encoded items, (N, ...), with a guess in place of any missing value."""

    def initialise(self, head: Head) -> None:
        """Fit the part of a new head that guesses missing values, if it has one."""

    def calibrate(
        self, model: ModelParts[ArrayCodec], cases: Callable[[int], Cases], held_out: bool
    ) -> Dispersion | None:
        """Return the correction that the trained model's fills need, if any.

        Args:
            model: The newly trained model.
            cases: A function that loads a given number of items to test on.
            held_out: Whether training left those items out.
        """


class FromComplete:
    """Training on items without missing values, which any recipe can do."""

    def __init__(self, settings: Training) -> None:
        if settings.head == HEAD:
            raise InputError("That `head` is for data with gaps, and this has none.")
        self._seed = settings.seed

    def adapt(self, recipe: Recipe) -> Recipe:
        return recipe

    def complete(self, items: Tensor) -> Tensor:
        return items

    def initialise(self, head: Head) -> None:
        pass

    def calibrate(
        self, model: ModelParts[ArrayCodec], cases: Callable[[int], Cases], held_out: bool
    ) -> Dispersion | None:
        return calibrate_complete(model, cases, held_out, self._seed)


class FromIncomplete:
    """Training on items with missing values, by a head that corrects a low-rank first guess.

    Args:
        examples: Some encoded training items, (N, ...), with NaN at their gaps.
        settings: The settings of the run.
    """

    def __init__(self, examples: Tensor, settings: Training) -> None:
        if settings.head not in (None, HEAD):
            raise InputError("Data with gaps has a head of its own: leave `head` out.")
        self._fitted = examples[: max(FEWEST_FITTED, MOST_FITTED // examples[0].numel())].clone()
        self._seed = settings.seed

    @cached_property
    def _first_guess(self) -> LowRankGuess:
        x = self._fitted
        return LowRankGuess.fit(x, random_holes(x, Draws([self._seed], range(len(x)), len(x))))

    def adapt(self, recipe: Recipe) -> Recipe:
        return IncompleteRecipe.of(recipe)

    def complete(self, items: Tensor) -> Tensor:
        parts = items.split(max(1, MOST_FITTED // items[0].numel()))
        return torch.cat([self._first_guess(part, ~part.isnan())[1] for part in parts])

    def initialise(self, head: Head) -> None:
        first_guess_of(head).load_state_dict(self._first_guess.state_dict())

    def calibrate(
        self, model: ModelParts[ArrayCodec], cases: Callable[[int], Cases], held_out: bool
    ) -> Dispersion | None:
        return calibrate_incomplete(model, self._fitted, cases, held_out, self._seed)
