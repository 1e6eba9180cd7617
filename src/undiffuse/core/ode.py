"""An adaptive ODE solver in which each item takes its own steps.

Solvers that share one step across a batch make an item's result, and its error, depend on its
neighbours. Here an item that has arrived also stops costing anything.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.errors import InputError

MOST_STEPS = 50_000  # Hand-set, to end a solve that makes no headway.

# Past slopes in a prediction. The correction has one more, and that is the order. It is hand-set:
# a higher order takes longer steps on a smooth field, and is less stable.
MEMORY = 4

# The nodes and weights of three-point Gauss-Legendre quadrature from 0 to 1, exact to degree 5.
GAUSS = ((0.5 - 0.15**0.5, 5 / 18), (0.5, 8 / 18), (0.5 + 0.15**0.5, 5 / 18))

# The usual controller, h <- h SAFETY error^(-1 / order), with hand-set values. They trade rejected
# steps against short ones.
FIRST_STEP = 0.01  # As a share of the interval.
SAFETY = 0.8
STEP_FACTORS = (0.2, 2)  # The least and the most that a step is multiplied by.


def _polynomial_mean(times: Tensor, slopes: Tensor) -> Tensor:
    """Average, from 0 to 1, the polynomial through slopes (B, K, D) at times (B, K): (B, D)."""
    diagonal = torch.eye(times.shape[1], dtype=torch.bool, device=times.device)
    gaps = times[:, :, None] - times[:, None]
    lagrange = [
        weight * ((node - times[:, None]) / gaps).masked_fill(diagonal, 1).prod(2)
        for node, weight in GAUSS
    ]
    return (torch.stack(lagrange).sum(0)[:, :, None] * slopes).sum(1)


def integrate(
    field: Callable[[Tensor, Tensor, Tensor], Tensor],
    y: Tensor,
    start: float,
    stop: float,
    tolerance: float,
    split: int | None = None,
) -> Tensor:
    """Solve dy/dt = field(t, y, rows) by Adams's predictor and corrector.

        predicted = y + h mean(polynomial through the last 4 slopes)
        corrected = y + h mean(polynomial through those and the slope at `predicted`)
        error     = rms((corrected - predicted) / (tolerance (1 + |corrected|)))

    The means are over the step h, which is kept if its error is at most 1. Kept or not, it costs
    one call. See Hairer, Nørsett and Wanner 1993, Solving Ordinary Differential Equations I,
    chapter III, on multistep methods with variable steps.

    Args:
        field: Gives the slopes, (N, D), of the N items still under way, from their times, (N,),
            their states, (N, D), and their rows in `y`, (N,).
        y: The states at `start`: (B, D).
        start: The first time.
        stop: The last time, on either side of `start`.
        tolerance: The relative and absolute tolerance of a step.
        split: If given, the columns before it and the rest each meet the tolerance, so that the
            many do not hide the few.

    Returns:
        The states at `stop`: (B, D).

    Raises:
        InputError: If a step shrinks to rounding error, or `MOST_STEPS` are not enough.
    """
    rows = torch.arange(len(y), device=y.device)
    length = stop - start
    result = y
    # Times are shares of the way, the latest first. A past so distant has no weight at the start.
    times = -1e3 * torch.arange(MEMORY).to(y).expand(len(y), -1)
    slopes = field(start + times[:, 0], y, rows)[:, None].expand(-1, MEMORY, -1)
    step = y.new_full((len(y), 1), FIRST_STEP)
    for _ in range(MOST_STEPS):
        now = times[:, :1]
        last = step >= 1 - now
        step = torch.minimum(step, 1 - now)

        predicted = y + length * step * _polynomial_mean((times - now) / step, slopes)
        new_times = torch.cat([now + step, times], 1)
        slope = field(start + length * new_times[:, 0], predicted, rows)
        new_slopes = torch.cat([slope[:, None], slopes], 1)
        corrected = y + length * step * _polynomial_mean((new_times - now) / step, new_slopes)

        error = ((corrected - predicted) / (tolerance * (1 + corrected.abs()))).detach()
        parts = [part.square().mean(1) for part in error.tensor_split([split] if split else [], 1)]
        error = torch.stack(parts).amax(0).sqrt().nan_to_num(torch.inf)[:, None]
        accepted = error <= 1
        y = corrected.where(accepted, y)
        times = new_times[:, :-1].where(accepted, times)
        slopes = new_slopes[:, :-1].where(accepted[:, None], slopes)
        step = step * (SAFETY * error ** (-1 / (MEMORY + 1))).clamp(*STEP_FACTORS)

        result = result.index_put((rows,), y)
        active = (times[:, 0] < 1) & ~(accepted & last)[:, 0]
        rows, y, times, slopes, step = (state[active] for state in (rows, y, times, slopes, step))
        if not len(rows):
            return result
        if step.min() < torch.finfo(y.dtype).eps:
            break
    raise InputError(f"The ODE cannot be solved to `tolerance={tolerance:g}`: raise it.")
