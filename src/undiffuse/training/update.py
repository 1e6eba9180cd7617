"""One update: the loss and its gradient, clipping, the optimisers' steps and the EMA.

With fused optimisers it never waits for the device, and every number that changes over a run may be
a tensor. So it compiles to one graph, and a CUDA graph can hold it.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from undiffuse.core import Condition, Draws
from undiffuse.core.conditioning import select
from undiffuse.runtime import processes
from undiffuse.runtime.processes import team
from undiffuse.training.ema import EMA
from undiffuse.training.scaling import LossScale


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


class Pace(NamedTuple):
    """The numbers that change from one update to the next, as floats or as tensors.

    Attributes:
        progress: The share of the run that is over.
        warmth: The share of the learning rates' warm-up that is over.
        novelty: The share of the new weights in the EMA, which is 1 minus its decay.
    """

    progress: float | Tensor
    warmth: float | Tensor
    novelty: float | Tensor


def _part(batch: tuple[Any, ...], index: int, count: int) -> tuple[Any, ...]:
    """Return every `count`th item, each with its condition and its draws in the whole batch."""
    if count == 1:
        return batch
    (items, *rest), rows = batch, slice(index, None, count)
    parts = (x[rows] if isinstance(x, Draws) else select(x, rows, len(items)) for x in rest)
    return items[rows], *parts


def _step(optimiser: torch.optim.Optimizer, pace: Pace, bad: Tensor) -> None:
    """Step at the rates `peak warmth (1 - progress)`, unless `bad` is 1. The peaks are put back."""
    # On MPS, the fused Adam of PyTorch 2.6 takes no `found_inf`.
    fused = optimiser.defaults.get("fused") and bad.device.type != "mps"
    if not fused and bad:
        return
    peaks, left = [group["lr"] for group in optimiser.param_groups], 1 - pace.progress
    try:
        for group in optimiser.param_groups:
            group["lr"] = group["lr"] * pace.warmth * left
        if fused:  # It skips the step without asking the host.
            optimiser.found_inf = bad  # type: ignore[attr-defined]
        optimiser.step()
    finally:
        if fused:
            del optimiser.found_inf  # type: ignore[attr-defined]
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak


class Update:
    """A function that trains on one batch. Its arguments are those of `fit`.

    Attributes:
        device: The device of the weights.
        skipped: The number of batches whose loss or gradient was not finite. An overflow that a
            lower loss scale mends is not counted.
        in_a_row: The number of such batches since the last good one.
    """

    def __init__(
        self,
        objective: nn.Module,
        optimisers: Sequence[torch.optim.Optimizer],
        average: EMA | None,
        parts: int = 1,
        scale: LossScale | None = None,
    ) -> None:
        self._objective, self._optimisers, self._average = objective, optimisers, average
        self._trained = [
            [weight for group in optimiser.param_groups for weight in group["params"]]
            for optimiser in optimisers
        ]
        self._weights = [weight for weights in self._trained for weight in weights]
        self.device = self._weights[0].device
        self._parts, self._scale = parts, scale and scale.to(self.device)
        self.skipped, self.in_a_row = (torch.zeros((), device=self.device) for _ in range(2))

    def __call__(self, batch: tuple[Any, ...], pace: Pace) -> Tensor:
        """Update the weights and their EMA, and return the batch's mean loss."""
        for weight in self._weights:
            weight.grad = None
        loss = self._backpropagate(batch, pace.progress)
        bad = self._clip(loss)
        for optimiser in self._optimisers:
            _step(optimiser, pace, bad)
        if self._average is not None:
            self._average.blend(pace.novelty)
        return loss

    def _backpropagate(self, batch: tuple[Any, ...], progress: float | Tensor) -> Tensor:
        """Backpropagate the whole batch's mean loss, in `parts` passes a process, and return it."""
        objective, parts, losses = self._objective, self._parts, []
        shared = isinstance(batch, Share)
        count = len(batch[2].items if shared else batch[0])
        share = batch if shared else _part(batch, team.rank, team.size)
        # The processes' gradients are averaged, not summed.
        factor = team.size * self._scale.factor if self._scale else team.size
        leaves = self._weights if torch.compiler.is_compiling() else None  # It cannot find them.
        for index in range(parts):
            waiting = isinstance(objective, DistributedDataParallel) and index < parts - 1
            with objective.no_sync() if waiting else nullcontext():  # type: ignore[operator]
                loss = objective(*_part(share, index, parts), progress=progress).sum() / count
                (factor * loss).backward(inputs=leaves)
            losses.append(loss.detach())
        return processes.total(torch.stack(losses).sum())

    def _clip(self, loss: Tensor) -> Tensor:
        """Unscale the gradients and clip them to norm 1. Return 1 if they are not finite, or 0."""
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        if self._scale:
            torch._foreach_mul_(gradients, 1 / self._scale.factor)
        norm = nn.utils.get_total_norm(gradients)
        torch._foreach_mul_(gradients, (1 / (norm + 1e-6)).clamp(max=1))
        bad = ~torch.isfinite(loss + norm)
        counted = bad & ~self._scale.adapt(loss, norm) if self._scale else bad
        self.skipped.add_(counted)
        self.in_a_row.add_(counted).mul_(bad)
        return bad.float()

    def state(self) -> dict[str, list[Tensor]]:
        """Return the tensors that an update may change, in named groups of one sort."""
        groups = defaultdict(list, skips=[self.skipped, self.in_a_row])
        groups["buffers"] += self._objective.buffers()
        for number, optimiser in enumerate(self._optimisers):
            groups[f"weights {number}"] += self._trained[number]
            for moments in optimiser.state.values():
                for name, moment in moments.items():
                    groups[f"{name} {number}"].append(moment)
        if self._average is not None:
            groups["EMA"] += [*self._average.parameters(), *self._average.buffers()]
        if self._scale:
            groups["loss scale"] += self._scale.buffers()
        return {name: tensors for name, tensors in groups.items() if tensors}
