"""The presets of the denoising loss, and the noise levels that suit the data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from undiffuse.core import Discrete, Schedule, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.data.arrays import READERS
from undiffuse.data.codec import Codec
from undiffuse.data.sources import as_array
from undiffuse.errors import choose
from undiffuse.objectives.levels import Levels, LogNormal, LogUniform, UniformTime
from undiffuse.settings import Training
from undiffuse.storage.config import Sampler


@dataclass(frozen=True)
class Recipe:
    head: str
    schedule: str | list[float]
    levels: str
    weighting: str


OBJECTIVES = {
    "edm": Recipe("edm", "ve", "log-normal", "v"),
    "ddpm": Recipe("noise", "ddpm", "uniform", "noise"),
    "score": Recipe("score", "ve", "log-uniform", "noise"),
    "flow": Recipe("velocity", "linear", "uniform", "velocity"),
}


def recipe(settings: Training) -> Recipe:
    """The preset, with whichever of its parts the settings choose for themselves."""
    preset = choose(OBJECTIVES, settings.objective, "objective")
    schedule: str | Sequence[float] | None = settings.schedule
    if schedule is not None and (
        not isinstance(schedule, str) or schedule.endswith(tuple(READERS))
    ):
        schedule = as_array(schedule).astype(float).tolist()
    chosen = {part: getattr(settings, part) for part in vars(preset)} | {"schedule": schedule}
    return replace(preset, **{part: value for part, value in chosen.items() if value is not None})


def span(spectrum: Spectrum, schedule: Schedule) -> Span:
    """The levels to train on: a discrete schedule's own, or from fine detail to drowned data."""
    drowned = max(20.0, 3 * spectrum.largest)
    return schedule.span if isinstance(schedule, Discrete) else (0.002, drowned)


def _log_normal(span: Span, schedule: Schedule, spectrum: Spectrum) -> Levels:
    """Redundant data is settled at higher noise, so the centre follows its strong components."""
    share = spectrum.variance / spectrum.variance.sum()
    strength = float((share * spectrum.variance.log()).sum()) / 2
    return LogNormal(span, mean=-0.8 + 0.75 * math.sqrt(max(0, strength)), std=1.3)


LEVELS: dict[str, Callable[[Span, Schedule, Spectrum], Levels]] = {
    "log-normal": _log_normal,
    "log-uniform": lambda span, schedule, spectrum: LogUniform(span),
    "uniform": lambda span, schedule, spectrum: UniformTime(span, schedule),
}


def sampler(recipe: Recipe, span: Span, spectrum: Spectrum, codec: Codec) -> Sampler:
    """The default way to sample. It starts below the top of the span, which training seldom sees.

    A noise or score head's error grows with the level, and only those gain from clipping each step.
    """
    highest = min(span[1], max(10.0, 1.5 * spectrum.largest, 2 * span[0]))
    clip = codec.clip and recipe.head in ("noise", "score")
    steps = 18 if codec.layout.spatial else 50  # A vector's finest structure is plain to see.
    return Sampler("dpm++2m-sde", steps, "auto", (span[0], highest), clip)
