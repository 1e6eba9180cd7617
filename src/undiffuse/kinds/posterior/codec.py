"""The codec of parameters, which keeps them within their bounds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from undiffuse.kinds.array.codec import ArrayCodec

Bounds = tuple[float | None, float | None]
ABRUPT = (
    2.2  # For a uniform the ratio is about 1, and for a Gaussian about 4, or less in few draws.
)


def _lower_bound(values: np.ndarray) -> float | None:
    """Of sorted values: the least, if their density ends abruptly there; or 0, if they keep to it.

    An end is abrupt if the outermost values take up little more room than as many beside them.
    """
    count = min(50, len(values) // 5)
    outer, inner = np.diff(values[[0, count, 2 * count]])
    if count >= 8 and outer <= min(ABRUPT, 1.5 + count / 70) * inner:
        return float(values[0])
    return 0.0 if count >= 8 and 0 <= values[0] < values.std() else None


def bounds_of(values: np.ndarray) -> Bounds:
    """Those of one parameter's prior, as far as its draws show them. A share stays below 1."""
    values = np.sort(values[~np.isnan(values)].astype(np.float64))
    if len(values) < 2:
        return None, None
    low, high = _lower_bound(values), _lower_bound(-values[::-1])
    if high is None and values[0] >= 0 and 0 <= 1 - values[-1] < values.std():
        high = -1.0
    return low, None if high is None else 0.0 - high


@dataclass(frozen=True)
class ParameterCodec(ArrayCodec):
    """A sample that passes a bound is reflected in it.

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
