"""An adaptive ODE solver in which each item takes its own steps.

Solvers that share one step across a batch make an item's result, and its error, depend on its
neighbours. Here an item that has arrived also stops costing anything.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.errors import InputError

MOST_STEPS = 10_000


def integrate(
    field: Callable[[Tensor, Tensor, Tensor], Tensor],
    y: Tensor,
    start: float,
    stop: float,
    tolerance: float,
    split: int | None = None,
) -> Tensor:
    """Solve dy/dt = field(t, y, rows) for y: (B, D), by Dormand and Prince's 5(4) pair.

    `field` sees the items still under way: their times (N,), states (N, D) and rows in y (N,).
    Each step's root mean square error is held below tolerance * (1 + |y|): apart for the
    columns before `split` and those after it, so that the many do not hide the few.
    """
    from scipy.integrate import RK45 as tableau

    def blend(weights: list[float], slopes: list[Tensor]) -> Tensor:
        return torch.stack([w * slope for w, slope in zip(weights, slopes, strict=False)]).sum(0)

    rows, length = torch.arange(len(y), device=y.device), stop - start
    done, step = y.new_zeros(len(y)), y.new_full((len(y),), 0.05)  # As shares of the way.
    slope, result = field(start + done, y, rows), y
    for _ in range(MOST_STEPS):
        last, step = step >= 1 - done, torch.minimum(step, 1 - done)
        h, slopes = length * step[:, None], [slope]
        for node, weights in zip([*tableau.C[1:], 1], [*tableau.A[1:], tableau.B], strict=True):
            trial = y + h * blend(weights.tolist(), slopes)
            slopes.append(field(start + length * (done + node * step), trial, rows))
        error = (h * blend(tableau.E.tolist(), slopes) / (tolerance * (1 + trial.abs()))).detach()
        parts = [part.square().mean(1) for part in error.tensor_split([split] if split else [], 1)]
        error = torch.stack(parts).amax(0).sqrt().nan_to_num(torch.inf)
        good = error <= 1
        y, slope = trial.where(good[:, None], y), slopes[-1].where(good[:, None], slope)
        done, step = done + step * good, step * (0.9 * error**-0.2).clamp(0.2, 5)
        result, going = result.index_copy(0, rows, y), ~(good & last)
        rows, y, slope, done, step = (each[going] for each in (rows, y, slope, done, step))
        if not len(rows):
            return result
        if step.min() < torch.finfo(y.dtype).eps:
            break
    raise InputError(f"The ODE cannot be solved to --tolerance {tolerance:g}: raise it.")
