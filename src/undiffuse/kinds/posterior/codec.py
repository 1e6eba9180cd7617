"""The codec of a simulator's parameters, which keeps samples within the prior's bounds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.kinds.array.codec import ArrayCodec

Bounds = tuple[float | None, float | None]
# The most room that the outermost values take up at an abrupt end, over that of as many beside
# them. For a uniform the ratio is about 1, and for a Gaussian about 4, or less in few draws.
ABRUPT = 2.2


def _lower_bound(values: np.ndarray) -> float | None:
    """Return the lower bound of sorted values, or None if they show none.

    It is their least value if their density ends abruptly there, or else 0 if they keep just above.
    """
    count = min(50, len(values) // 5)
    outer, inner = np.diff(values[[0, count, 2 * count]])
    if count >= 8 and outer <= min(ABRUPT, 1.5 + count / 70) * inner:
        return float(values[0])
    return 0.0 if count >= 8 and 0 <= values[0] < values.std() else None


def bounds_of(values: np.ndarray) -> Bounds:
    """Return the lower and the upper bound of a parameter's prior, as its draws show them.

    Either is None if there is no sign of it. Values that keep just below 1 get that as their bound.
    """
    values = np.sort(values[~np.isnan(values)].astype(np.float64))
    if len(values) < 2:
        return None, None
    low, high = _lower_bound(values), _lower_bound(-values[::-1])
    if high is None and values[0] >= 0 and 0 <= 1 - values[-1] < values.std():
        high = -1.0
    return low, None if high is None else 0.0 - high


@dataclass(frozen=True)
class ParameterCodec(ArrayCodec):
    """An array codec that reflects samples at the bounds of the prior.

    A model smooths the prior's edge, and what it moves out is what it lacks inside. So this is the
    boundary correction of Schuster 1985, doi:10.1080/03610928508828965.

    Attributes:
        limits: Each parameter's bounds, or None for no bound.
        widening: The factor by which a diffusion model's posteriors are widened in sampling.
    """

    limits: list[Bounds] = field(default_factory=list, kw_only=True)
    widening: float = field(default=1.0, kw_only=True)

    def apply_limits(self, y: Tensor) -> Tensor:
        if self.limits:
            ends = np.array(self.limits, float)
            low = y.new_tensor(np.nan_to_num(ends[:, 0], nan=-np.inf))
            high = y.new_tensor(np.nan_to_num(ends[:, 1], nan=np.inf))
            y = torch.where(y < low, 2 * low - y, torch.where(y > high, 2 * high - y, y))
            y = y.clamp(low, high)
        return super().apply_limits(y)

    def remarks(self) -> list[str]:
        count = sum(limits != (None, None) for limits in self.limits)
        return super().remarks() + [f"bounds on {count} of {len(self.limits)} values"] * bool(count)

    def describe(self) -> dict[str, Any]:
        bounds = [list(limits) for limits in self.limits]
        return super().describe() | {"bounds": bounds, "widening": self.widening}
