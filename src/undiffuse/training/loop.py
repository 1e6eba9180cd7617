"""The one training loop."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.training.average import PowerAverage

Batch = tuple[Tensor, Tensor | None, Draws]
WARM_UP = 50
MOST_SKIPS_IN_A_ROW = 20


@dataclass
class Budget:
    """Ends a run after `iterations`, or `seconds` from `started`, whichever comes first."""

    iterations: int | None = None
    seconds: float | None = None
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def progress(self, iteration: int) -> float:
        """The share of the run that is over."""
        by_count = iteration / self.iterations if self.iterations else 0.0
        by_time = 0.0 if self.seconds is None else self.elapsed / max(self.seconds, 1e-9)
        return min(1.0, max(by_count, by_time))


class Step(NamedTuple):
    """The run so far. `skipped` counts the batches whose loss or gradient was not finite."""

    iteration: int
    progress: float
    loss: float
    skipped: int


def fit(
    objective: nn.Module,
    batches: Callable[[int], tuple[Any, ...]],
    optimisers: Sequence[torch.optim.Optimizer],
    average: PowerAverage | None,
    budget: Budget,
) -> Iterator[Step]:
    """Minimise the mean of `objective(*batches(i), progress)`, and yield after each iteration.

    Learning rates warm up, and then fall linearly to zero at the end of the budget. An objective
    with stages or turns has a method `begin(iteration, progress)`, which is called first. Weights
    that get no gradient in an iteration rest, so that two networks can take turns.
    """
    groups = [(group, group["lr"]) for each in optimisers for group in each.param_groups]
    weights = [weight for group, _ in groups for weight in group["params"]]
    warm_up = min(WARM_UP, budget.iterations / 10) if budget.iterations else WARM_UP
    progress, skipped, in_a_row = 0.0, 0, 0
    for iteration in itertools.count(1):
        for group, peak in groups:
            group["lr"] = peak * min(1, iteration / warm_up) * (1 - progress)
        for optimiser in optimisers:
            optimiser.zero_grad()
        if begin := getattr(objective, "begin", None):
            begin(iteration - 1, progress)
        loss = objective(*batches(iteration - 1), progress).mean()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        if torch.isfinite(loss + norm):
            in_a_row = 0
            for optimiser in optimisers:
                optimiser.step()
            if average:
                average.update()
        else:
            skipped, in_a_row = skipped + 1, in_a_row + 1
        if in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise InputError(
                f"The loss was not finite for {in_a_row} batches in a row, up to iteration "
                f"{iteration}: lower --learning-rate, or use --precision float32."
            )
        progress = budget.progress(iteration)
        yield Step(iteration, progress, loss.item(), skipped)
        if progress >= 1:
            return
