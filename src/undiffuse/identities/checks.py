"""The list of checks. Each measures an identity's error, and that of a wrong control."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

Errors = tuple[Tensor, Tensor]
Measure = Callable[[], Errors]
CHECKS: list[tuple[int, float, Measure]] = []


@dataclass(frozen=True)
class Outcome:
    """`number` is the result's place in the theory map. It passes only if its control fails."""

    number: int
    name: str
    identity: str
    error: float
    tolerance: float
    control_error: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance < self.control_error


def check(number: int, tolerance: float) -> Callable[[Measure], Measure]:
    """Register a function whose docstring states the identity, and then names the control."""

    def register(measure: Measure) -> Measure:
        CHECKS.append((number, tolerance, measure))
        return measure

    return register


def verify(seed: int = 0) -> Iterator[Outcome]:
    """Run every check, in the order of the theory map."""
    for number, tolerance, measure in sorted(CHECKS, key=lambda entry: entry[0]):
        with torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            error, control = (float(each.abs().max()) for each in measure())
        identity = (measure.__doc__ or "").partition("\n")[0]
        yield Outcome(number, measure.__name__, identity, error, tolerance, control)
