"""The distributions of training levels by name, placed to suit the data."""

import math
from collections.abc import Callable

from undiffuse.core import Schedule, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.objectives.levels import Levels, LogNormal, LogUniform, UniformTime

SPREAD = 1.3  # Of log(sigma / alpha). EDM's is 1.2 (Karras et al. 2022, arXiv:2206.00364, table 1).


def centre(spectrum: Spectrum) -> float:
    """Return the log of the level at which most is decided, which redundancy raises.

    `strength` is the mean log deviation of the data's components, each weighted by its variance. It
    is 0 for white data. The line through it is a hand-set default.
    """
    share = spectrum.variance / spectrum.variance.sum()
    strength = float((share * spectrum.variance.log()).sum()) / 2
    return -0.8 + 0.75 * math.sqrt(max(0, strength))


def sampled_span(span: Span, spectrum: Spectrum) -> Span:
    """Return the range that sampling covers. It starts below the seldom trained top."""
    low, high = span
    return low, min(high, max(10.0, 1.5 * spectrum.largest, 5 * low))


LEVELS: dict[str, Callable[[Span, Schedule, Spectrum], Levels]] = {
    "log-normal": lambda span, schedule, spectrum: LogNormal(span, centre(spectrum), SPREAD),
    "log-uniform": lambda span, schedule, spectrum: LogUniform(span),
    "uniform": lambda span, schedule, spectrum: UniformTime(span, schedule),
}
