"""The one training loop."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from undiffuse.core import Condition, Draws
from undiffuse.core.conditioning import select
from undiffuse.errors import InputError
from undiffuse.runtime import processes
from undiffuse.runtime.processes import team
from undiffuse.training.ema import EMA

# Both are hand-set. The warm-up lets the optimisers' moments settle, and is short because runs are.
# The limit on skips lets a few bad batches pass, and soon ends a run that has diverged.
WARM_UP = 50
MOST_SKIPS_IN_A_ROW = 20


class Batch(NamedTuple):
    """The first three arguments of an objective.

    Attributes:
        clean: The encoded items: (B, ...).
        condition: What is given for each.
        draws: The source of their levels and noise.
    """

    clean: Tensor
    condition: Condition
    draws: Draws


class Share(Batch):
    """A batch that holds only this process's items: every `team.size`th, from `team.rank` on."""


@dataclass
class Budget:
    """The length of a run: a count of iterations or a time, whichever ends first.

    Attributes:
        iterations: The most iterations, or None for no limit.
        seconds: The most seconds, or None for no limit.
        started: When the clock started, by `time.monotonic`.
        halt: Set it above 0, in any process, to stop all of them after the present iteration.
    """

    iterations: int | None = None
    seconds: float | None = None
    started: float = field(default_factory=time.monotonic)
    halt: int = 0

    @property
    def elapsed(self) -> float:
        """The seconds since `started`."""
        return time.monotonic() - self.started

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock within a context."""
        before = time.monotonic()
        yield
        self.started += time.monotonic() - before

    def progress(self, iteration: int) -> float:
        """Return the share of the run that is over after `iteration` iterations, from 0 to 1."""
        by_count = iteration / self.iterations if self.iterations else 0.0
        by_time = 0.0 if self.seconds is None else self.elapsed / max(self.seconds, 1e-9)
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


def _part(batch: tuple[Any, ...], index: int, count: int) -> tuple[Any, ...]:
    """Return every `count`th item, each with its condition and its draws in the whole batch."""
    if count == 1:
        return batch
    (items, *rest), rows = batch, slice(index, None, count)
    parts = (x[rows] if isinstance(x, Draws) else select(x, rows, len(items)) for x in rest)
    return items[rows], *parts


def _gradients(objective: nn.Module, batch: tuple[Any, ...], progress: float, parts: int) -> Tensor:
    """Backpropagate the whole batch's mean loss, in `parts` passes a process, and return it."""
    losses, shared = [], isinstance(batch, Share)
    count = len(batch[2].items if shared else batch[0])
    share = batch if shared else _part(batch, team.rank, team.size)
    for index in range(parts):
        waiting = isinstance(objective, DistributedDataParallel) and index < parts - 1
        with objective.no_sync() if waiting else nullcontext():  # type: ignore[operator]
            loss = objective(*_part(share, index, parts), progress=progress).sum() / count
            (team.size * loss).backward()  # The processes' gradients are averaged, not summed.
        losses.append(loss.detach())
    return processes.total(torch.stack(losses).sum())


def _guard(weights: list[Tensor], loss: Tensor) -> Tensor:
    """Clip the gradients to norm 1 and return 0, or zero non-finite ones and return 1."""
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    norm = nn.utils.get_total_norm(gradients)
    finite = torch.isfinite(loss + norm)
    if norm.device.type != "cpu" or not finite:
        for gradient in gradients:
            gradient.nan_to_num_(0, 0, 0)
    torch._foreach_mul_(gradients, (1 / (norm + 1e-6)).clamp(max=1).where(finite, 0))
    return (~finite).float()


def _update(optimiser: torch.optim.Optimizer, warmth: float, left: float, bad: Tensor) -> None:
    """Step at the rates `peak warmth left`, unless `bad` is 1. The peaks are put back."""
    # On MPS, the fused Adam of PyTorch 2.6 takes no `found_inf`.
    fused = optimiser.defaults.get("fused") and bad.device.type != "mps"
    if not fused and bad:
        return
    peaks = [group["lr"] for group in optimiser.param_groups]
    try:
        for group in optimiser.param_groups:
            group["lr"] = group["lr"] * warmth * left
        if fused:  # It skips the step without asking the host.
            optimiser.found_inf = bad  # type: ignore[attr-defined]
        optimiser.step()
    finally:
        vars(optimiser).pop("found_inf", None)
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak


def fit(
    objective: nn.Module,
    batches: Callable[[int], tuple[Any, ...]],
    optimisers: Sequence[torch.optim.Optimizer],
    average: EMA | None,
    budget: Budget,
    step: Step = Step(),  # noqa: B008
    parts: int = 1,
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

    Yields:
        The state after each iteration. Nothing is trained unless the iterator is consumed.

    Raises:
        InputError: If `MOST_SKIPS_IN_A_ROW` batches in a row are skipped.
    """
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    weights = [weight for group in groups for weight in group["params"]]
    warm_up = min(WARM_UP, budget.iterations / 10) if budget.iterations else WARM_UP
    begin = getattr(objective, "begin", None)
    device = weights[0].device
    # The search for weights without a gradient makes a GPU wait, and a built-in network has none.
    built_in = any(hasattr(part, "hidden_matrices") for part in objective.modules())
    if team.size > 1:  # Around the objective: a JVP cannot pass through it.
        objective = DistributedDataParallel(
            objective, find_unused_parameters=bool(begin) or not built_in
        )
        objective.broadcast_buffers = False  # As an argument, its name depends on the version.
    skipped, in_a_row = torch.tensor([step.skipped, 0.0], device=device)
    for iteration in itertools.count(step.iteration + 1):
        for optimiser in optimisers:
            optimiser.zero_grad()
        if begin:
            begin(iteration - 1, step.progress)
        loss = _gradients(objective, batches(iteration - 1), step.progress, parts)
        bad = _guard(weights, loss)
        for optimiser in optimisers:
            _update(optimiser, min(1, iteration / warm_up), 1 - step.progress, bad)
        if average is not None:
            average.update()
        skipped = skipped + bad
        in_a_row = (in_a_row + 1) * bad
        progress, halt = processes.largest(budget.progress(iteration), budget.halt)
        step = step._replace(iteration=iteration, progress=progress, halt=int(halt))
        if device.type == "cpu" or iteration % MOST_SKIPS_IN_A_ROW == 0 or progress >= 1 or halt:
            step = step._replace(loss=loss.item(), skipped=int(skipped))
            if in_a_row >= MOST_SKIPS_IN_A_ROW:
                raise InputError(
                    f"The loss was not finite for {int(in_a_row)} batches in a row, up to "
                    f'iteration {iteration}: lower `learning_rate`, or use `precision="float32"`.'
                )
        yield step
        if progress >= 1 or halt:
            return
