"""Foreseeing any reward from noisy items, with its gradient or without."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.errors import InputError
from undiffuse.sampling.krylov import TINY, dot, scaled
from undiffuse.sampling.linearising import with_gradient
from undiffuse.sampling.tweedie import RIDGE, moments, standard_variance
from undiffuse.sampling.twist import Outlook, Twist

# All are hand-set: the most trials of the line search, how many deviations away the first may lie,
# and the gain in nats that is worth another.
TRIALS, FIRST_REACH, WORTHWHILE = 8, 3.0, 0.1


class Reward(Twist):
    """The twist of a function r, from Tweedie's mean m and covariance V of the clean item.

    Without a gradient, the value is r(m), as in Singhal et al. 2025, arXiv:2501.06848. With the
    gradient g at m, it is Laplace's approximation along one line:

        guided = m + a V g,    log value = r(guided) - a^2 g^T V g / 2,

    at the a from 0 to 1 that maximises it. Classifier guidance has a = 1, and overshoots where r is
    sharp. For Gaussian data, this is exact for a linear r, and for a Gaussian likelihood of one
    number up to a constant.

    Args:
        function: Maps items, (N, ...), to their rewards, (N,), as a tensor or an array. Minus
            infinity rules an item out.

    Attributes:
        differentiable: Whether the function has a gradient, once it has been called.
    """

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        if not callable(function):
            raise InputError("`reward` must be a function from a batch to a number for each item.")
        self.function = function
        self.differentiable: bool | None = None

    @property
    def caution(self) -> float:
        """Three times the usual without a gradient, as r(m) then ignores V. It is hand-set."""
        return 1.0 if self.differentiable else 3.0

    def _rewards(self, clean: Tensor) -> Tensor:
        """Call the function, and check that it gives a log weight for each item."""
        if (given := self.function(clean)) is None:
            raise InputError("`reward` must return one number for each item, and returned None.")
        found = torch.as_tensor(given, device=clean.device)
        if found.shape not in ((len(clean),), (len(clean), 1)):
            raise InputError(
                f"`reward` must return one number for each item. For a batch of {len(clean)} it "
                f"returned shape {tuple(found.shape)}."
            )
        if found.dtype == torch.bool:  # A constraint.
            found = found.to(clean.dtype).log()
        if not (found < torch.inf).all():
            raise InputError(
                "`reward` returned NaN or infinity. It is also called on blurred estimates of "
                "items: make it finite for those, or minus infinity to rule one out."
            )
        return found.reshape(-1).to(clean.dtype)

    @torch.enable_grad()
    def _has_gradient(self, clean: Tensor) -> bool:
        point = clean.detach().requires_grad_()
        if (rewards := with_gradient(self._rewards, point)) is None:
            return False
        return torch.autograd.grad(rewards.sum(), point, allow_unused=True)[0] is not None

    def look_ahead(
        self, denoiser: Denoiser, x: Tensor, level: Level, condition: Conditioning, weigh: bool
    ) -> Outlook:
        """Estimate the reward of the clean items behind x, (N, ...), and guide them towards it."""
        if not self.differentiable:
            mean = denoiser(x, level, condition).clean
            if self.differentiable is None:
                self.differentiable = self._has_gradient(mean)
            if not (self.differentiable or weigh):
                raise InputError("`reward` has no gradient, so it needs several `particles`.")
            if not self.differentiable:
                return Outlook(mean, mean, self._rewards(mean.clone()))
        mean, covariance = moments(denoiser, x, level, condition)
        with torch.enable_grad():
            point = mean.detach().requires_grad_()
            rewards = self._rewards(point.clone())
            (slope,) = torch.autograd.grad(rewards.sum(), point, materialize_grads=True)
        slope, rewards = slope.nan_to_num(0, 0, 0), rewards.detach()
        ridge = RIDGE * per_item(standard_variance(level), x) * slope
        direction = covariance(slope) + ridge
        direction = direction.where(per_item(dot(slope, direction), x) > 0, ridge)
        share, value = self._search(mean, rewards, direction, dot(slope, direction))
        return Outlook(mean, mean + scaled(share, direction), value)

    def _search(
        self, mean: Tensor, rewards: Tensor, direction: Tensor, rise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the best a found, and its value. Each trial is the top of a fitted parabola."""
        best, value, going = torch.zeros_like(rise), rewards, torch.ones_like(rise).bool()
        share = (FIRST_REACH * (rise + TINY).rsqrt()).clamp(max=1)
        for _ in range(TRIALS):
            reached = self._rewards(mean + scaled(share, direction))
            trial = reached - share**2 * rise / 2
            better = going & (trial > value)
            best, value = share.where(better, best), trial.where(better, value)
            bend = (2 * (rewards + share * rise - reached) / share**2).clamp(min=0)
            share, last = ((rise + TINY) / (rise + bend + TINY)).fmax(share / 100), share
            going = going & ((rise + bend) * (share - last) ** 2 / 2 > WORTHWHILE)
            if not going.any():
                break
        return best, value
