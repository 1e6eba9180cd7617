"""A noisy measurement of the clean items, and its likelihood given noisy ones."""

import math
from functools import partial

import torch
from torch import Tensor

from undiffuse.core import Denoiser, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.level import per_item
from undiffuse.core.precision import without_autocast
from undiffuse.errors import InputError
from undiffuse.sampling.krylov import (
    TINY,
    conjugate_gradients,
    conjugate_residuals,
    dot,
    minimal_residuals,
    scaled,
)
from undiffuse.sampling.linearising import DIFFERENCE, exactly, is_affine, on_average, signs
from undiffuse.sampling.operators import Operator
from undiffuse.sampling.tweedie import RIDGE, moments, standard_variance
from undiffuse.sampling.twist import Outlook, Twist

# All are hand-set.
ITERATIONS = 3  # Backward passes in each solve. Rozet et al. use one to three.
CHEAP_ITERATIONS = 6  # Calls of the operator and its adjoint, each time that it preconditions.
FEWEST_PHOTONS = 0.25  # No value is trusted more than a count with this mean would be.
HADAMARD = ((1, 1, 1, 1), (1, -1, 1, -1), (1, 1, -1, -1), (1, -1, -1, 1))


def _real(values: Tensor) -> Tensor:
    """Give complex values a last axis for their real and imaginary parts."""
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


def _diagonal(push: Operator, like: Tensor) -> Tensor:
    """Estimate the diagonal of J J^T from four probes. It is exact for items of four values."""
    places, pattern = torch.arange(like[0].numel()) % 4, signs(like)
    probes = (row[places].reshape(pattern.shape).to(like) for row in torch.tensor(HADAMARD))
    return torch.stack([push((pattern * each).expand_as(like)) ** 2 for each in probes]).mean(0)


class Measurement(Twist):
    """The likelihood of y = A(clean) + noise, for any differentiable A.

    The noise's variance is D = std^2 + gain A(clean): Gaussian noise, and that of counting photons.
    Given x, the clean item is taken to be Gaussian, with Tweedie's mean m and covariance V. With
    the Jacobian J of A at m,

        u = (J V J^T + D)^-1 (y - A(m)),    guided = m + V J^T u,
        log value = log N(y; A(m), J V J^T + D).

    Boys et al. 2023, arXiv:2310.06721; Rozet et al. 2024, arXiv:2405.13712, section 4.2. Each
    product with V is a backward pass, so the solve is preconditioned by one with a scalar for V,
    which calls only the operator.

    If A is not affine, J is averaged over a few probes around m, and the squared error of that
    linearisation is added to D. Both effects vanish with the level.

    Args:
        operator: The function A of a batch, (B, ...). Its values may be complex.
        observed: The measurement y, which broadcasts against A's output. NaN is unmeasured.
        std: The deviation of the Gaussian noise, which broadcasts against y. Real and imaginary
            parts each have this much.
        gain: The units of y that one photon makes, or 0 for no photon noise.
        within: The least and the greatest values at which a nonlinear A may be called. Beyond them
            it is continued along its tangent.
        clip: Whether guided estimates are also kept `within` those values.
        iterations: The most steps of the solve, each one backward pass.
        tolerance: If above 0, a noisy measurement is solved by conjugate gradients, until the
            squared residual has fallen by this factor. They are faster for a blur or a projection.
            Otherwise the residual is minimised, which is steadier for a mask, or without noise.

    Attributes:
        affine: Whether A is linear but for a constant, once it has been called.
    """

    def __init__(
        self,
        operator: Operator,
        observed: Tensor,
        std: Tensor | float = 0.0,
        *,
        gain: float = 0.0,
        within: tuple[Tensor, Tensor] | None = None,
        clip: bool = False,
        iterations: int = ITERATIONS,
        tolerance: float = 0.0,
    ) -> None:
        self.operator, self.observed, self.std, self.gain = operator, observed, std, gain
        self.within, self.clip, self.iterations = within, clip, iterations
        self.affine: bool | None = None
        self._batch: int | None = None  # The only size of batch that the operator takes, if any.
        is_fast = tolerance and (gain or torch.as_tensor(std).any())
        self._solve = (
            partial(conjugate_gradients, tolerance=tolerance) if is_fast else minimal_residuals
        )

    def _inside(self, x: Tensor) -> Tensor:
        if self.within is None:
            return x
        low, high = (end.to(x) for end in self.within)
        return x.clamp(low + 2 * DIFFERENCE, high - 2 * DIFFERENCE)

    def _measure(self, x: Tensor) -> Tensor:
        """Apply the operator. One that has a mask for each item needs one batch at a time."""
        return _real(torch.cat([*map(self.operator, x.split(self._batch or len(x)))]))

    def _inspect(self, mean: Tensor) -> None:
        """Find out how the operator takes batches, and whether it fits and is affine."""
        observed = self.observed
        try:
            count = len(self.operator(mean[:1]))
        except (RuntimeError, IndexError):  # It takes no other batch than the measured one.
            count = len(observed) if observed.ndim and len(observed) > 1 else len(mean)
        self._batch, batch = count if count > 1 else None, mean[:count]
        found = self.operator(batch)
        if not torch.is_tensor(found):
            raise InputError(f"The operator must return a tensor, not {type(found).__name__}.")
        shape = len(mean), *found.shape[1:]
        sides = zip(observed.shape[::-1], found.shape[:0:-1], strict=False)
        fits = observed.ndim <= found.ndim and all(y in (1, side) for y, side in sides)
        if not fits or (observed.ndim == found.ndim and len(mean) % len(observed)):
            raise InputError(
                f"The measurement has shape {tuple(observed.shape)}, and the operator gives "
                f"{shape} for this batch."
            )
        if observed.is_complex() != found.is_complex():
            raise InputError("The measurement and the operator's values must both be complex.")
        self.affine = is_affine(self._measure, batch)

    def _for_each(self, values: Tensor | float, like: Tensor) -> Tensor:
        """Lay out values that broadcast against y as the real measurements `like`."""
        values = torch.as_tensor(values, device=like.device)
        if self.observed.is_complex():
            values = _real(values) if values.is_complex() else values[..., None]
        if values.ndim == like.ndim:
            values = values.repeat(len(like) // len(values), *[1] * (like.ndim - 1))
        return values.to(like.dtype)

    def _variance(self, expected: Tensor) -> Tensor:
        """Return the noise's variance D, where the measurement's mean is `expected`."""
        variance = self._for_each(self.std, expected) ** 2 + self.gain * expected.clamp(min=0)
        return variance.clamp(min=FEWEST_PHOTONS * self.gain**2)

    def _photon_terms(self, y: Tensor, fitted: Tensor, noise: Tensor) -> Tensor:
        """Return what turns a Gaussian's log-density of y into a shifted Poisson one's.

        That is the law of (y + std^2 / gain) / gain, which has the right mean and variance: Snyder,
        Hammoud and White 1993, doi:10.1364/JOSAA.10.001014.
        """
        shift = self._for_each(self.std, y) ** 2 / self.gain
        count, mean = ((y + shift) / self.gain).clamp(min=0), (fitted + shift) / self.gain
        mean = mean.clamp(min=1e-3)
        poisson = count * mean.log() - mean - torch.lgamma(count + 1) - math.log(self.gain)
        return poisson + ((y - fitted) ** 2 / noise + (2 * math.pi * noise).log()) / 2

    def look_ahead(
        self, denoiser: Denoiser, x: Tensor, level: Level, condition: Conditioning, weigh: bool
    ) -> Outlook:
        """Condition the clean items behind x, (N, ...), on the measurement."""
        mean, covariance = moments(denoiser, x, level, condition)
        with without_autocast(x), torch.no_grad():
            if self.affine is None:
                self._inspect(mean)
            return self._condition(mean, covariance, standard_variance(level), weigh)

    def _condition(
        self, mean: Tensor, covariance: Operator, scalar: Tensor, weigh: bool
    ) -> Outlook:
        scalar = scalar.to(mean).expand(len(mean))
        variance = per_item(scalar, mean)
        expected, push, pull, error = (
            exactly(self._measure, mean)
            if self.affine
            else on_average(self._measure, mean, variance.sqrt(), self._inside)
        )
        y = self._for_each(self.observed, expected)
        known, noise = ~y.isnan(), self._variance(expected) + error
        residual = (y - expected).where(known, 0)

        def cheaply(u: Tensor) -> Tensor:
            return known * (scaled(scalar, push(pull(u))) + noise * u)

        def apply(u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            pulled = pull(u)
            change = covariance(pulled) + RIDGE * variance * pulled
            energy = scalar * dot(pulled, pulled) + dot(u, noise * u)
            return known * (push(change) + noise * u), change, energy

        def inverse(u: Tensor) -> Tensor:
            return conjugate_residuals(cheaply, u, CHEAP_ITERATIONS)

        u, change = self._solve(apply, inverse, residual, self.iterations)
        guided = mean + change
        if self.clip and self.within:
            guided = guided.clamp(*(end.to(mean) for end in self.within))
        if not weigh:
            return Outlook(mean, guided, torch.zeros_like(scalar))
        # The determinant of J V J^T + D is taken from its diagonal, with the scalar for V.
        spread = scaled(scalar, _diagonal(push, mean))
        terms = -(u * residual + (2 * math.pi * (noise + spread + TINY)).log()) / 2
        if self.gain:
            terms += self._photon_terms(y, y - noise * u, noise)
        return Outlook(mean, guided, terms.where(known, 0).reshape(len(u), -1).sum(1))
