"""The levels at which a calibrated solver calls the denoiser."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from undiffuse.core.denoiser import Span
from undiffuse.sampling.calibration.regression import Fit

# The search's five numbers in the order that they are tried, and each one's share of a stride.
SAG, TOP, BOTTOM, FIRST, LAST = range(5)
STRIDES = torch.tensor([1, 1, 1, 0.3, 0.3], dtype=torch.float64)


def _levels(shape: Tensor, calls: int, span: Span) -> tuple[Tensor, Tensor]:
    """Return the states' values of sigma / alpha, and those that the denoiser is told."""
    share = torch.linspace(0, 1, calls, dtype=torch.float64)
    sag, top, bottom, first, last = shape
    ratios = (top + (bottom - top) * share - 4 * sag * share * (1 - share)).exp().clamp(*span)
    return ratios, (ratios * (first * (share == 0) + last * (share == 1)).exp()).clamp(*span)


def _falling(levels: tuple[Tensor, Tensor]) -> bool:
    return bool((torch.stack(levels).diff() < 0).all())


def search(
    fit: Callable[[Tensor, Tensor], Fit], calls: int, span: Span, strongest: float, spread: float
) -> Iterator[Fit]:
    """Choose the levels by a compass search over five numbers.

        log r(u) = top + (bottom - top) u - 4 sag u (1 - u),    for u evenly from 0 to 1.

    The other two shift the log r that the first and the last call are told. Told of less noise than
    there is, a denoiser commits to more detail, as a long step needs. The calls between are best
    told nearly the truth, and are left to `Refinement`.

    The search starts with no sag and shifts of -0.12, from r = strongest calls^0.6 / 1.5 down to
    3.5 spread / calls^1.3. It moves one number at a time, by 0.4, then 0.2, then 0.1, while that
    lowers the error by 0.2%. All these constants are set by hand. They trade the number of trials
    against how near the best levels it ends.

    Args:
        fit: Fits a solver to the states' values of r = sigma / alpha and to the told ones, each
            (calls,).
        calls: How many levels to choose.
        span: The lowest and highest r allowed.
        strongest: The standard deviation of the data's strongest component.
        spread: The standard deviation of a typical value.

    Yields:
        The best fit so far, after each trial.
    """
    top = min(strongest * calls**0.6 / 1.5, span[1])
    bottom = max(spread * 3.5 / calls**1.3, span[0])
    shape = torch.tensor([0, math.log(top), math.log(bottom), -0.12, -0.12], dtype=torch.float64)
    best = fit(*_levels(shape, calls, span))
    yield best
    fewest_calls = {SAG: 3, TOP: 1, BOTTOM: 2, FIRST: 1, LAST: 2}
    axes = [axis for axis, fewest in fewest_calls.items() if calls >= fewest]
    for stride in (0.4, 0.2, 0.1):
        for move in (stride * STRIDES).diag()[axes]:
            for direction in (move, -move):
                before = best
                while _falling(levels := _levels(shape + direction, calls, span)):
                    trial = fit(*levels)
                    better = trial.error < 0.998 * best.error
                    best, shape = (trial, shape + direction) if better else (best, shape)
                    yield best
                    if not better:
                        break
                if best is not before:
                    break
