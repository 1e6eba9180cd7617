"""Choosing a calibrated solver's shortcuts, by their measured error for their measured time.

A solver's error falls about as fast as its count of calls grows. So a shortcut pays if it lowers

    cost = error time,

as the time that it saves would otherwise have to come from fewer calls. The solver's weights are
fitted anew with each shortcut in place, and so make up for a part of its error.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from undiffuse.sampling.calibration.regression import Fit
from undiffuse.sampling.shortcuts import Shortcuts

LEAST_GAIN = 0.95  # Hand-set. A cost must fall by this factor, as timings are noisy.


class Trial(NamedTuple):
    """A solver that was fitted with `shortcuts`, and the `seconds` that its calls took."""

    shortcuts: Shortcuts
    fit: Fit
    seconds: float

    def beats(self, other: "Trial") -> bool:
        """Return whether this is faster at a lower cost. The same error means the same calls."""
        faster = self.seconds < other.seconds and self.fit.error != other.fit.error
        return (
            faster and self.fit.error * self.seconds < LEAST_GAIN * other.fit.error * other.seconds
        )


Attempt = Callable[[Shortcuts], Trial]


def choose_arithmetic(attempt: Attempt) -> Iterator[Trial]:
    """Try bfloat16 and int8, together and alone, and yield the best trial so far after each."""
    yield (best := attempt(Shortcuts()))
    exact = best
    for bfloat16, int8 in ((True, True), (True, False), (False, True)):
        trial = attempt(Shortcuts(bfloat16, int8))
        yield (best := trial if trial.beats(best) else best)
        if bfloat16 and int8 and trial.fit.error == exact.fit.error:
            return  # The network or the hardware has neither.


def choose_calls(attempt: Attempt, start: Shortcuts, guided: bool) -> Iterator[Trial]:
    """Spread each shortcut over one more call while that pays, and yield the best after each trial.

    Each begins at the last call. Reuse at an earlier one cost more error than it saved time. Later
    calls would also be fitted to undo its error, and so be wrong in a diffusers pipeline, which
    takes no shortcuts.
    """
    yield (best := attempt(start))
    ratios = best.fit.calibration.ratios
    between = (ratios[1:] * ratios[:-1]).sqrt().tolist()
    for name in ["unguided_below"] * guided + ["reuse_below"]:
        for border in reversed(between):
            shortcuts = replace(best.shortcuts, **{name: border})
            if not (trial := attempt(shortcuts)).beats(best):
                yield best
                break
            yield (best := trial)
