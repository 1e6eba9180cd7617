"""Choosing a calibrated solver's shortcuts, by their measured error for their measured time.

A fitted solver's error falls as a power p of its count of calls. So a shortcut pays if it lowers

    cost = error time^p,

as the time that it saves would otherwise have to come from fewer calls. The solver's weights are
fitted anew with each shortcut in place, and so make up for a part of its error.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from undiffuse.sampling.calibration.regression import Fit
from undiffuse.sampling.shortcuts import Shortcuts

LEAST_GAIN = 0.95  # Hand-set. A cost must fall by this factor, as timings are noisy.
POWER = 1.4  # The p of DDPM's CIFAR-10 network, from 5 to 12 calls.
# The arithmetic is chosen first. The fitting that follows lowers all error but that of rounding, so
# a rise in error counts twice.
ROUNDING_POWER = POWER / 2


class Trial(NamedTuple):
    """A solver that was fitted with `shortcuts`, and the `seconds` that its calls took."""

    shortcuts: Shortcuts
    fit: Fit
    seconds: float

    def cost(self, power: float) -> float:
        """Return the error times that power of the time."""
        return self.fit.error * self.seconds**power

    def beats(self, other: "Trial", power: float = POWER) -> bool:
        """Return whether this is faster at a lower cost. The same error means the same calls."""
        faster = self.seconds < other.seconds and self.fit.error != other.fit.error
        return faster and self.cost(power) < LEAST_GAIN * other.cost(power)


Attempt = Callable[[Shortcuts], Trial]


def choose_arithmetic(attempt: Attempt) -> Iterator[Trial]:
    """Try bfloat16 and int8, together and alone, and yield the best trial so far after each."""
    yield (best := attempt(Shortcuts()))
    exact = best
    for bfloat16, int8 in ((True, True), (True, False), (False, True)):
        trial = attempt(Shortcuts(bfloat16, int8))
        if trial.beats(exact, ROUNDING_POWER):
            best = min(best, trial, key=lambda each: each.cost(ROUNDING_POWER))
        yield best
        if bfloat16 and int8 and trial.fit.error == exact.fit.error:
            return  # The network or the hardware has neither.


def choose_interval(attempt: Attempt, start: Shortcuts) -> Iterator[Trial]:
    """Leave guidance out of one more call while that pays, and yield the best after each trial.

    This begins at the last call. After an earlier one, later calls would be fitted to undo its
    error, and so be wrong in a diffusers pipeline, which guides every call.
    """
    yield (best := attempt(start))
    ratios = best.fit.calibration.ratios
    for border in reversed((ratios[1:] * ratios[:-1]).sqrt().tolist()):
        if not (trial := attempt(replace(start, unguided_below=border))).beats(best):
            return
        yield (best := trial)
