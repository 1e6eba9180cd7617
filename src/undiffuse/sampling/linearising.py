"""Replacing an operator by an affine one, around items that are known only roughly."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.sampling.krylov import TINY, scaled
from undiffuse.sampling.operators import Operator

# All are hand-set, for data of about unit variance.
NONLINEARITY, ROUNDING = 0.005, 1e-6  # An affine operator's errors, in its slope and its constant.
DIFFERENCE = 0.01  # The largest step of a central difference.
# The probes' distances in deviations, and the weight of each far one. Real items scatter less than
# standard normal ones, but a value that has strayed into saturation needs a slope to come back by.
NEAR, FAR, FAR_WEIGHT = 0.7, 3.0, 0.01


class Linearised(NamedTuple):
    """An operator A near a batch m, as A(x) ~ value + J (x - m).

    Attributes:
        value: The measurement that is expected at m.
        push: Multiplies by J.
        pull: Multiplies by its adjoint.
        error: The mean squared error of each value, over the items that m stands for.
    """

    value: Tensor
    push: Operator
    pull: Operator
    error: Tensor | float = 0.0


def is_affine(operator: Operator, like: Tensor) -> bool:
    """Tell whether A(u - 2 v) - 2 A(0) = A(u) - 2 A(v), for fixed random u and v like `like`."""
    u, v = torch.randn(2, *like.shape, generator=torch.Generator().manual_seed(0)).to(like)
    zero = operator(torch.zeros_like(u))
    first, second, mixed = (operator(x) - zero for x in (u, v, u - 2 * v))
    allowed = NONLINEARITY * mixed.norm() + ROUNDING * zero.norm()
    return bool((mixed - first + 2 * second).norm() <= allowed < math.inf)


def signs(like: Tensor) -> Tensor:
    """Return a fixed random pattern of 1 and -1, in the shape of one item of `like`."""
    bits = torch.randint(2, like.shape[1:], generator=torch.Generator().manual_seed(0))
    return (2 * bits - 1).to(like)


def with_gradient(function: Operator, leaf: Tensor) -> Tensor | None:
    """Call a function on a tensor that requires a gradient. Return None if it passes none on."""
    try:
        values = function(leaf.clone())
    except RuntimeError as error:
        if "requires grad" not in str(error):  # PyTorch's words for a conversion to NumPy.
            raise
        return None
    return values if values.requires_grad else None


def _with_adjoint(operator: Operator, points: Tensor) -> tuple[Tensor, Operator]:
    """Return the operator's values at `points`, and the adjoint of its Jacobian there."""
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        values = with_gradient(operator, points)
    if values is None:
        raise InputError(
            "The operator must be differentiable: write it with PyTorch's functions, and not "
            "NumPy's. Without a gradient, sample with its log-likelihood as the `reward`."
        )
    return values.detach(), lambda u: torch.autograd.grad(values, points, u, retain_graph=True)[0]


def exactly(operator: Operator, mean: Tensor) -> Linearised:
    """Split an affine operator into its value at `mean` and its linear part."""
    (value, pull), constant = _with_adjoint(operator, mean), operator(torch.zeros_like(mean))

    def push(v: Tensor) -> Tensor:
        size = v.abs().flatten(1).amax(1) + TINY  # The constant would swamp a small v.
        return scaled(size, operator(scaled(1 / size, v)) - constant)

    return Linearised(value, push, pull)


def on_average(
    operator: Operator, mean: Tensor, deviation: Tensor, inside: Callable[[Tensor], Tensor]
) -> Linearised:
    """Linearise any operator by its mean Jacobian at six probes around `mean`.

    This is statistical linearisation: García-Fernández et al. 2015, doi:10.1109/TSP.2015.2454485.
    Unlike the tangent, it still has a slope where a sensor saturates, until the `deviation` of the
    items is small. Products with J are central differences, so one backward pass is all that the
    operator must have.

    Args:
        inside: Moves items to where the operator may be called.
    """
    centre, pattern = inside(mean), signs(mean)
    steps = [side * deviation * each for each in (NEAR, NEAR * pattern, FAR) for side in (1, -1)]
    weights = mean.new_tensor([0.25 - FAR_WEIGHT / 2] * 4 + [FAR_WEIGHT] * 2)
    probes = torch.cat([inside(centre + step) for step in steps])
    value, (values, adjoint) = operator(centre), _with_adjoint(operator, probes)
    if not value.isfinite().all() and mean.isfinite().all():
        raise InputError("The operator gives NaN or infinity for items like the model's.")

    def average(parts: Tensor) -> Tensor:
        return torch.tensordot(weights, parts.nan_to_num(0, 0, 0).unflatten(0, (len(steps), -1)), 1)

    def push(v: Tensor) -> Tensor:
        size = v.abs().flatten(1).amax(1) + TINY
        step = torch.cat([scaled(DIFFERENCE / size, v)] * len(steps))
        change = average(operator(probes + step) - operator(probes - step))
        return scaled(size / (2 * DIFFERENCE), change)

    def pull(u: Tensor) -> Tensor:
        return average(adjoint(torch.cat([u] * len(steps))))

    errors = values - torch.cat([value + push(each - centre) for each in probes.split(len(mean))])
    return Linearised(value + push(mean - centre), push, pull, average(errors**2))
