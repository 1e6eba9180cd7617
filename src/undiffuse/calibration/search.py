"""The levels at which a calibrated solver calls the denoiser."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from undiffuse.calibration.regression import Fit
from undiffuse.core.denoiser import Span


def _ratios(shape: Tensor, calls: int, span: Span) -> Tensor:
    """log(sigma / alpha) is a parabola, with `shape` its top, its bottom and its sag."""
    share = torch.linspace(0, 1, calls, dtype=torch.float64)
    top, bottom, sag = shape
    return (top + (bottom - top) * share - 4 * sag * share * (1 - share)).exp().clamp(*span)


def search(
    fit: Callable[[Tensor], Fit], calls: int, span: Span, strongest: float, spread: float
) -> Iterator[Fit]:
    """Compass search over the parabola: yields the best fit so far after each trial.

    It starts from the deviations of the data's `strongest` component and of a typical value.
    """
    top, bottom = (
        min(strongest * calls**0.6 / 1.5, span[1]),
        max(spread * 3.5 / calls**1.3, span[0]),
    )
    shape = torch.tensor([math.log(top), math.log(bottom), 0.0], dtype=torch.float64)
    best = fit(_ratios(shape, calls, span))
    yield best
    for stride in (0.4, 0.2, 0.1):
        for move in (stride * torch.eye(3, dtype=torch.float64))[
            [2, 0, 1] if calls > 2 else range(calls)
        ]:
            for direction in (move, -move):
                before = best
                while (ratios := _ratios(shape + direction, calls, span)).diff().lt(0).all():
                    trial = fit(ratios)
                    better = trial.error < 0.998 * best.error
                    best, shape = (trial, shape + direction) if better else (best, shape)
                    yield best
                    if not better:
                        break
                if best is not before:
                    break
