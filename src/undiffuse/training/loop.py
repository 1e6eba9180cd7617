"""The one training loop."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from undiffuse.errors import InputError
from undiffuse.runtime import processes
from undiffuse.runtime.processes import team
from undiffuse.training.ema import EMA
from undiffuse.training.graphs import Graphed
from undiffuse.training.scaling import LossScale
from undiffuse.training.update import Pace, Update

# Both are hand-set. The warm-up lets the optimisers' moments settle, and is short because runs are.
# The limit on skips lets a few bad batches pass, and soon ends a run that has diverged.
WARM_UP = 50
MOST_SKIPS_IN_A_ROW = 20


@dataclass
class Budget:
    """The length of a run: a count of iterations or a time, whichever ends first.

    Attributes:
        iterations: The most iterations, or None for no limit.
        seconds: The most seconds, or None for no limit.
        started: When the clock started, by `time.monotonic`.
        halt: Set it above 0, in any process, to stop all of them after the present iteration.
        set_up: The seconds that passed before training began. They count towards `seconds`, but
            progress is 0 after them.
    """

    iterations: int | None = None
    seconds: float | None = None
    started: float = field(default_factory=time.monotonic)
    halt: int = 0
    set_up: float = 0.0

    @property
    def elapsed(self) -> float:
        """The seconds since `started`."""
        return time.monotonic() - self.started

    def progress(self, iteration: int) -> float:
        """Return the share of the run that is over after `iteration` iterations, from 0 to 1."""
        by_count = iteration / self.iterations if self.iterations else 0.0
        by_time = 0.0
        if self.seconds is not None:
            by_time = (self.elapsed - self.set_up) / max(self.seconds - self.set_up, 1e-9)
        return min(1.0, max(by_count, by_time))


class Step(NamedTuple):
    """The state of a run after an iteration.

    On an accelerator, `loss` and `skipped` are read only now and then, as reading waits for it.

    Attributes:
        iteration: The number of iterations done.
        progress: The share of the budget that is spent.
        loss: The mean loss of the latest batch that was read.
        skipped: The number of batches whose loss or gradient was not finite.
        halt: The budget's `halt`, the largest over the processes.
    """

    iteration: int = 0
    progress: float = 0.0
    loss: float = 0.0
    skipped: int = 0
    halt: int = 0


def fit(
    objective: nn.Module,
    batches: Callable[[int], tuple[Any, ...]],
    optimisers: Sequence[torch.optim.Optimizer],
    average: EMA | None,
    budget: Budget,
    step: Step = Step(),  # noqa: B008
    parts: int = 1,
    scale: LossScale | None = None,
    graph: bool = False,
) -> Iterator[Step]:
    """Minimise the mean of `objective(*batches(i), progress=progress)`, one iteration at a time.

    Learning rates warm up, and then fall linearly to zero at the end of the budget:

        rate = peak min(1, iteration / warm_up) (1 - progress)

    The warm-up is `WARM_UP` iterations, or a tenth of the budget's if that is fewer. Gradients are
    clipped to norm 1, and a batch whose loss or gradient is not finite is skipped. Weights that get
    no gradient in an iteration are not updated, so that two networks can take turns.

    Args:
        objective: A module that returns a loss for each item: (B,). If it has a method
            `begin(iteration, progress)`, that is called before each iteration.
        batches: Gives batch number i, from 0, as `(clean, condition, draws)`, or as a `Share`. The
            last two may be left out.
        optimisers: The optimisers. Their learning rates are the peaks. They are lowered only during
            a step, so the optimisers can serve another run.
        average: A weight average to update after each iteration, or None.
        budget: When to stop.
        step: The state to resume from.
        parts: The number of passes over which each process accumulates a batch's gradient.
        scale: The loss scale that a network in float16 needs. A batch whose gradient overflows is
            skipped, but is not counted as such.
        graph: Whether to run each update as one CUDA graph, within the limits of `Graphed`.

    Yields:
        The state after each iteration. Nothing is trained unless the iterator is consumed.

    Raises:
        InputError: If `MOST_SKIPS_IN_A_ROW` batches in a row are skipped.
    """
    warm_up = min(WARM_UP, budget.iterations / 10) if budget.iterations else WARM_UP
    begin = getattr(objective, "begin", None)
    # The search for weights without a gradient makes a GPU wait, and a built-in network has none.
    built_in = any(hasattr(part, "hidden_matrices") for part in objective.modules())
    if team.size > 1:  # Around the objective: a JVP cannot pass through it.
        objective = DistributedDataParallel(
            objective, find_unused_parameters=bool(begin) or not built_in
        )
        objective.broadcast_buffers = False  # As an argument, its name depends on the version.
    update = Update(objective, optimisers, average, parts, scale)
    update.skipped += step.skipped
    train = Graphed(update) if graph else update
    for iteration in itertools.count(step.iteration + 1):
        if begin:
            begin(iteration - 1, step.progress)
        novelty = 0.0 if average is None else average.advance()
        pace = Pace(step.progress, min(1, iteration / warm_up), novelty)
        loss = train(batches(iteration - 1), pace)
        progress, halt = processes.largest(budget.progress(iteration), budget.halt)
        step = step._replace(iteration=iteration, progress=progress, halt=int(halt))
        if loss.is_cpu or iteration % MOST_SKIPS_IN_A_ROW == 0 or progress >= 1 or halt:
            step = step._replace(loss=loss.item(), skipped=int(update.skipped))
            if (in_a_row := int(update.in_a_row)) >= MOST_SKIPS_IN_A_ROW:
                raise InputError(
                    f"The loss was not finite for {in_a_row} batches in a row, up to "
                    f'iteration {iteration}: lower `learning_rate`, or use `precision="float32"`.'
                )
        yield step
        if progress >= 1 or halt:
            return
