"""The invertible map of one channel's values, for floors, ceilings and heavy tails."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

Knots = tuple[tuple[float, float], ...]  # The corners (a, b) of an increasing polyline.


def _piecewise_linear(t: Tensor, knots: Knots) -> Tensor:
    """Map t along straight lines from knot to knot, and with a slope of 1 beyond them."""
    moved = t + (knots[0][1] - knots[0][0]) if knots else t
    for (a, b), (next_a, next_b) in pairwise(knots):
        moved = moved + ((next_b - b) / (next_a - a) - 1) * (t - a).clamp(0, next_a - a)
    return moved


class Curve(NamedTuple):
    """An increasing function, its inverse and its derivative."""

    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor], Tensor]


CURVES = {
    "none": Curve(lambda u: u, lambda t: t, torch.ones_like),
    "log": Curve(torch.log1p, lambda t: t.exp() - 1, lambda u: 1 / (1 + u)),
    "asinh": Curve(torch.asinh, torch.sinh, lambda u: (1 + u**2).rsqrt()),
}


@dataclass(frozen=True)
class Limit:
    """A floor or a ceiling: the least or the greatest value that a channel can have.

    Attributes:
        value: The limit, in the data's units.
        share: The fraction of the data that lies exactly at `value`.
        reach: Samples between `value` and `reach` are set to `value`.
    """

    value: float
    share: float
    reach: float


@dataclass(frozen=True)
class Transform:
    """The map from one channel's values y to the values t that the model learns.

        t = curve((y - origin) / width),    for the curve log(1 + u), asinh(u) or u.

    Outside `bent`, the range of the training data, t goes on along its tangent, so that a sample
    that overshoots does not grow exponentially. asinh is as in Burbidge, Magee and Robb 1988,
    doi:10.1080/01621459.1988.10478575.

    Once a model is trained, t also goes through `knots`, each of which pairs a quantile of the data
    with that of the model's samples.
    """

    curve: str = "none"
    origin: float = 0.0
    width: float = 1.0
    bent: tuple[float, float] = (0.0, 0.0)
    floor: Limit | None = None
    ceiling: Limit | None = None
    knots: Knots = ()

    @property
    def point_masses(self) -> list[Limit]:
        """The limits at which a fraction of the data lies exactly."""
        return [limit for limit in (self.floor, self.ceiling) if limit and limit.share]

    def _ends(self, like: Tensor) -> list[Tensor]:
        """Return the ends of the training data's range, as values of u."""
        return [like.new_tensor((end - self.origin) / self.width) for end in self.bent]

    def _curved(self, y: Tensor) -> Tensor:
        """Map y through the curve and its tangents, but not through the knots."""
        u, curve = (y - self.origin) / self.width, CURVES[self.curve]
        inside = u.clamp(*self._ends(y))
        return curve.forward(inside) + curve.slope(inside) * (u - inside)

    def forward(self, y: Tensor) -> Tensor:
        """Map values y in the data's units to t."""
        return _piecewise_linear(self._curved(y), self.knots)

    def slope(self, y: Tensor) -> Tensor:
        """Return dt / dy at each value of y."""
        inside = ((y - self.origin) / self.width).clamp(*self._ends(y))
        slope, t = CURVES[self.curve].slope(inside) / self.width, self._curved(y)
        for (a, b), (next_a, next_b) in pairwise(self.knots):
            slope = slope.where((t < a) | (t >= next_a), slope * (next_b - b) / (next_a - a))
        return slope

    def inverse(self, t: Tensor) -> Tensor:
        """Map values t back to the data's units."""
        curve, t = CURVES[self.curve], _piecewise_linear(t, tuple((b, a) for a, b in self.knots))
        inside = t.clamp(*map(curve.forward, self._ends(t)))
        u = curve.inverse(inside)
        return self.origin + self.width * (u + (t - inside) / curve.slope(u))

    def apply_limits(self, y: Tensor) -> Tensor:
        """Set each value that lies beyond a limit, or within its reach, to that limit."""
        if self.floor:
            y = y.masked_fill(y < self.floor.reach, self.floor.value)
        if self.ceiling:
            y = y.masked_fill(y > self.ceiling.reach, self.ceiling.value)
        return y

    def without_curve(self) -> "Transform":
        """Return a linear transform whose limits only clamp, and attract no nearby values."""
        floor, ceiling = (x and Limit(x.value, 0.0, x.value) for x in (self.floor, self.ceiling))
        return Transform(floor=floor, ceiling=ceiling)

    def snap_to_limits(self, y: Tensor) -> Tensor:
        """Set each value that differs from a limit only by float32 rounding to that limit."""
        for limit in filter(None, (self.floor, self.ceiling)):
            y = y.masked_fill((y - limit.value).abs() <= 2e-7 * abs(limit.value), limit.value)
        return y

    def excludes(self, y: Tensor) -> Tensor:
        """Return a mask of the values of y that lie beyond a limit."""
        low = self.floor.value if self.floor else -math.inf
        return (y < low) | (y > (self.ceiling.value if self.ceiling else math.inf))

    def for_fine_tuning(self, low: float, high: float) -> "Transform":
        """Return a copy without knots, and without a limit that `low` or `high` passes."""
        floor = self.floor if self.floor and self.floor.value <= low else None
        ceiling = self.ceiling if self.ceiling and self.ceiling.value >= high else None
        return replace(self, floor=floor, ceiling=ceiling, knots=())

    def __str__(self) -> str:
        parts = [
            f"a {name} of {limit.value:g}" + f" that holds {limit.share:.0%}" * bool(limit.share)
            for name, limit in {"floor": self.floor, "ceiling": self.ceiling}.items()
            if limit
        ]
        moved = f"(y {'-+'[self.origin < 0]} {math.fabs(self.origin):.4g})" if self.origin else "y"
        if self.curve != "none":
            inner = f"{'1 + ' * (self.curve == 'log')}{moved} / {self.width:.3g}"
            parts.append(f"the transform {self.curve}({inner})")
        return " and ".join(parts)
