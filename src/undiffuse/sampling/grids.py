"""Grids: the levels at which a solver calls the denoiser. They are float64, on the CPU."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from undiffuse.core import CLEAN, VE, Level, Schedule
from undiffuse.core.denoiser import USUAL_SPAN, Span
from undiffuse.errors import InputError, choose

# Below this many calls, the steps are so long that another grid and solver do better. The threshold
# is set by hand. At five calls on CIFAR-10, DEIS's error was three times UniPC's.
FEW = 10
_VE = VE()


def _time(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Space the levels evenly in the schedule's time."""
    return schedule.level(torch.lerp(schedule.time(high), schedule.time(low), share)).ratio


def _log_snr(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Space the levels evenly in log r."""
    return high * (low / high) ** share


def _power(share: Tensor, low: float, high: float, rho: float) -> Tensor:
    """Space the levels evenly in r^(1 / rho)."""
    return (high ** (1 / rho) * (1 - share) + low ** (1 / rho) * share) ** rho


def _karras(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Space the levels evenly in r^(1/7), as in Karras et al. 2022, arXiv:2206.00364, eq. 5."""
    return _power(share, low, high, 7)


def _auto(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Space the levels as Karras does, with a lowest level that falls as the count grows.

    A call very low down gains less than one higher up. A few levels also start lower, and a
    negative rho crowds them towards the data's own scale. The 7 of rho is Karras's. The other
    numbers (12, 10, 7, 1.8) come from no paper or derivation: they are hand-set defaults for data
    of unit variance, which trade the error of the first and last steps against that of the steps
    between.
    """
    count = len(share)
    if count < FEW:
        top, bottom, rho = min(high, max(12 * count, 2 * low)), 10 / count**1.8, -7
    else:
        top, bottom, rho = high, 7 / count**1.8, 7
    return _power(share, max(low, min(bottom, top / 2)), top, rho)


def _short(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Space the levels as Karras does, for a span that starts low. The numbers are hand-set."""
    count = len(share)
    return _power(share, max(low, min(7 / count**1.8, high / count**1.5)), high, 7)


def _angle(share: Tensor, low: float, high: float, schedule: Schedule) -> Tensor:
    """Space the levels evenly in a root of atan(r), counting the last step, to `low`, as one.

    The power is hand-set: at four calls, it best keeps Gaussians' deviations from 0.02 to 1.4.
    """
    left = 1 - share * (1 - 1 / len(share))
    return (math.atan(low) + (math.atan(high) - math.atan(low)) * left**1.8).tan()


SPACINGS: dict[str, Callable[[Tensor, float, float, Schedule], Tensor]] = {
    "angle": _angle,
    "auto": _auto,
    "karras": _karras,
    "log-snr": _log_snr,
    "short": _short,
    "time": _time,
}


def given(ratios: Sequence[float] | Tensor, schedule: Schedule = _VE) -> list[Level]:
    """Make a grid from chosen values of sigma / alpha.

    Args:
        ratios: Finite, positive and falling values, (N,).
        schedule: The schedule on which the levels lie.

    Returns:
        The N levels, and then the clean one.

    Raises:
        InputError: If `ratios` is empty, or not finite, positive and falling.
    """
    ratios = torch.as_tensor(ratios, dtype=torch.float64)
    if not (len(ratios) and ratios[-1] > 0 and ratios[0] < math.inf and (ratios.diff() < 0).all()):
        raise InputError("A grid's values of sigma / alpha must be finite, above 0, and falling.")
    return [*map(schedule.at, ratios), CLEAN]


def grid(
    spacing: str, count: int, span: Span = USUAL_SPAN, schedule: Schedule = _VE
) -> list[Level]:
    """Space `count` levels over a range of r = sigma / alpha.

        karras     even in r^(1/7)
        log-snr    even in log r
        time       even in the schedule's time
        angle      even in (atan(r) - atan(low))^(1/1.8), and one step short of low
        auto       karras, down to r = 7 / count^1.8; but below 10 levels,
                   even in r^(-1/7), from r = 12 count down to 10 / count^1.8
        short      karras, down to r = 7 / count^1.8 or high / count^1.5, whichever is lower

    `karras` is Karras et al. 2022, arXiv:2206.00364, eq. 5. `auto` is this library's variant of it,
    with hand-set numbers, and stays within `span`.

    Args:
        spacing: One of the names above.
        count: How many levels the denoiser is called at.
        span: The lowest and highest r.
        schedule: The schedule on which the levels lie.

    Returns:
        The `count` falling levels, and then the clean one.
    """
    share = torch.linspace(0, 1, count, dtype=torch.float64)
    return given(choose(SPACINGS, spacing, "grid")(share, *span, schedule), schedule)
