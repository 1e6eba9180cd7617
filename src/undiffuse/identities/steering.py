"""Weighted particles converge to a posterior, and guidance alone does not.

Wu et al. 2023, arXiv:2306.17775, theorem 1.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from undiffuse.identities.bench import double, mixture, plane
from undiffuse.identities.checks import Errors, check
from undiffuse.sampling import Measurement, Steered

STEPS = 40


def errors_in_weights(
    reward: Any, exact: Callable[[Tensor], Tensor], particles: int, count: int, steps: int = STEPS
) -> Tensor:
    """Return the error in each mode's weight, (count, 3), of `count` runs on the usual mixture.

    Args:
        reward: What `Steered` is given.
        exact: The same reward as a function, which is integrated over the plane.
    """
    prior, points = mixture(), plane(6.0, 401)
    truth = (prior.log_density(points) + exact(points)).softmax(0) @ prior.responsibilities(points)
    found = Steered(prior, reward, particles).sample((count, 2), steps=steps)
    shares = prior.responsibilities(found.values.flatten(0, 1)).unflatten(0, (count, particles))
    return (found.weights[..., None] * shares).sum(1) - truth


@check(21, 0.02)
def steered_posterior() -> Errors:
    """Particles that are weighted by Tweedie's twist give each mode of a posterior its weight.

    One measurement is linear, and one is not. Control: one particle, which is plain guidance.
    """

    def slanted(x: Tensor) -> Tensor:
        return x[:, :1] + 0.3 * x[:, 1:]

    def linear(x: Tensor) -> Tensor:
        return -(((slanted(x)[:, 0] - 0.2) / 0.1) ** 2) / 2

    def folded(x: Tensor) -> Tensor:
        return -(((x[:, 1].abs() - 1.2) / 0.1) ** 2) / 2

    problems = (Measurement(slanted, double([[0.2]]), 0.1), linear, 96), (folded, folded, 24)
    many = [errors_in_weights(given, exact, 256, runs).mean(0) for given, exact, runs in problems]
    one = [errors_in_weights(given, exact, 1, 200).mean(0) for given, exact, _ in problems]
    return torch.cat(many), torch.stack(one).abs().amax(1).amin()
