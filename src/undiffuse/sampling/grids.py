"""Grids: the levels at which a solver calls the denoiser. They are float64, on the CPU."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from undiffuse.core import CLEAN, Level, Schedule
from undiffuse.core.denoiser import Span
from undiffuse.errors import InputError, choose

FEW = 10  # Fewer calls than this take steps so long that other defaults do better.


def _time(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    return schedule.level(torch.lerp(schedule.time(high), schedule.time(low), share)).ratio


def _log_snr(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    return high * (low / high) ** share


def _power(share: Tensor, low: float, high: float, rho: float) -> Tensor:
    return (high ** (1 / rho) * (1 - share) + low ** (1 / rho) * share) ** rho


def _karras(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Even in (sigma / alpha)^(1/7) (Karras et al., 2022)."""
    return _power(share, low, high, 7)


def _auto(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Karras's, ending where a further call would gain less than it does higher up.

    A few levels start lower and crowd towards the data's own scale, where most happens.
    """
    count = len(share)
    top, bottom, rho = (
        (min(high, max(12 * count, 2 * low)), 10, -7) if count < FEW else (high, 7, 7)
    )
    return _power(share, max(low, min(bottom / count**1.8, top / 2)), top, rho)


SPACINGS: dict[str, Callable[[Tensor, float, float, Schedule], Tensor]] = {
    "auto": _auto,
    "karras": _karras,
    "log-snr": _log_snr,
    "time": _time,
}


def given(ratios: Sequence[float] | Tensor, schedule: Schedule) -> list[Level]:
    """The levels with these falling values of sigma / alpha, and then the clean one."""
    ratios = torch.as_tensor(ratios, dtype=torch.float64)
    if not (len(ratios) and ratios[-1] > 0 and ratios[0] < math.inf and (ratios.diff() < 0).all()):
        raise InputError("A grid's values of sigma / alpha must be finite, above 0, and falling.")
    return [*map(schedule.at, ratios), CLEAN]


def grid(spacing: str, count: int, span: Span, schedule: Schedule) -> list[Level]:
    """`count` levels from the top of `span` to its bottom, and then the clean one."""
    share = torch.linspace(0, 1, count, dtype=torch.float64)
    return given(choose(SPACINGS, spacing, "grid")(share, *span, schedule), schedule)
