"""The presets of the denoising loss, and the noise levels that suit the data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from torch import nn

from undiffuse.core import Denoiser, Discrete, Schedule, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.mixed import Mixed
from undiffuse.data.arrays import READERS
from undiffuse.data.codec import Codec
from undiffuse.data.sources import as_array
from undiffuse.errors import InputError, choose
from undiffuse.objectives import Denoising, Elbo, Hyvarinen, Noisy
from undiffuse.objectives.levels import Levels, LogNormal, LogUniform, UniformTime
from undiffuse.objectives.rows import RowDenoising
from undiffuse.settings import Training
from undiffuse.storage.config import Sampler, build_schedule


@dataclass(frozen=True)
class Recipe:
    head: str
    schedule: str | list[float]
    levels: str
    weighting: str
    loss: str = "denoising"


OBJECTIVES = {
    "edm": Recipe("edm", "ve", "log-normal", "v"),
    "ddpm": Recipe("noise", "ddpm", "uniform", "noise"),
    "score": Recipe("score", "ve", "log-uniform", "noise"),
    "flow": Recipe("velocity", "linear", "uniform", "velocity"),
    "elbo": Recipe("bounded", "ve", "importance", "noise", "elbo"),
    "hyvarinen": Recipe("edm", "ve", "log-normal", "noise", "hyvarinen"),
    "consistency": Recipe("edm", "ve", "ladder", "v", "consistency"),
    "continuous": Recipe("edm", "ve", "ladder", "v", "continuous"),
    "meanflow": Recipe("edm", "ve", "ladder", "v", "meanflow"),
}


def recipe(settings: Training) -> Recipe:
    """The preset, with whichever of its parts the settings choose for themselves."""
    preset = choose(OBJECTIVES, settings.objective or "edm", "objective")
    schedule: str | Sequence[float] | None = settings.schedule
    if schedule is not None and (
        not isinstance(schedule, str) or schedule.endswith(tuple(READERS))
    ):
        schedule = as_array(schedule).astype(float).tolist()
    if preset.levels not in LEVELS and (settings.levels or settings.weighting):
        raise InputError(
            f"--objective {preset.loss} has its own --levels and --weighting: leave them out."
        )
    if settings.noisy:
        if (
            settings.objective not in (None, "edm")
            or settings.weighting
            or schedule is not None
            or settings.head == "bounded"
        ):
            raise InputError(
                "Noisy data has a loss of its own: leave out --objective, --weighting, "
                "--schedule and --head bounded."
            )
        if (settings.batch_size or 4) < 4:
            raise InputError("Noisy data needs a --batch-size of at least 4.")
        preset = replace(preset, loss="noisy")
    chosen = {part: getattr(settings, part, None) for part in vars(preset)} | {"schedule": schedule}
    return replace(preset, **{part: value for part, value in chosen.items() if value is not None})


def suited(recipe: Recipe, settings: Training, codec: Codec, custom: bool) -> Recipe:
    """A preset's bounded head is for built-in networks on clipped integers. Others get EDM's."""
    if codec.tabular:
        if (
            custom
            or recipe.loss not in ("denoising", "consistency", "continuous", "meanflow")
            or recipe.head != "edm"
        ):
            raise InputError("A table has a network and a loss of its own: leave --objective out.")
        return replace(recipe, head="mixed")
    fits = codec.clip and codec.bins() and not custom
    unsuited = recipe.head == "bounded" and not (fits or settings.head)
    return replace(recipe, head="edm") if unsuited else recipe


def span(recipe: Recipe, spectrum: Spectrum, codec: Codec, clean: bool) -> Span:
    """The levels to train on: a discrete schedule's own, or from fine detail to drowned data.

    The bound of integer data gains nothing from levels that leave no doubt about the bin. Noisy
    data teaches none below its own, unless some `clean` items come with it.
    """
    schedule, lowest = build_schedule(recipe.schedule), 0.01 if codec.tabular else 0.002
    if isinstance(schedule, Discrete):
        return schedule.span
    if recipe.loss == "elbo" and (bins := codec.bins()):
        lowest = min(0.05, 0.45 * float(bins[0].min()))
    if own := codec.noise_level:
        lowest = min(lowest, own / 10) if clean else own
    return lowest, max(20.0, 3 * spectrum.largest, 10 * own)


def centre(spectrum: Spectrum) -> float:
    """The log of the level where most is settled. For redundant data that is at higher noise."""
    share = spectrum.variance / spectrum.variance.sum()
    strength = float((share * spectrum.variance.log()).sum()) / 2
    return -0.8 + 0.75 * math.sqrt(max(0, strength))


LEVELS: dict[str, Callable[[Span, Schedule, Spectrum], Levels]] = {
    "log-normal": lambda span, schedule, spectrum: LogNormal(span, centre(spectrum), 1.3),
    "log-uniform": lambda span, schedule, spectrum: LogUniform(span),
    "uniform": lambda span, schedule, spectrum: UniformTime(span, schedule),
}


def objective(recipe: Recipe, denoiser: Denoiser, own: float = 0.0, clean: int = 0) -> nn.Module:
    """The loss that trains `denoiser`. `own` and `clean` are as in `Noisy`."""
    if recipe.loss == "elbo":
        return Elbo(denoiser)
    schedule = build_schedule(recipe.schedule)
    levels, (low, high) = choose(LEVELS, recipe.levels, "levels"), denoiser.span
    if recipe.loss == "noisy":
        spans = (own / 2, high), (low, 1.5 * own)
        above, below = (levels(each, schedule, denoiser.prior) for each in spans)
        return Noisy(denoiser, own, above, below, clean)
    if isinstance(denoiser, Mixed):
        own_levels = LogNormal((low, high), -0.2, 1.3) if recipe.levels == "log-normal" else None
        return RowDenoising(denoiser, own_levels or levels((low, high), schedule, denoiser.prior))
    loss = Hyvarinen if recipe.loss == "hyvarinen" else Denoising
    return loss(denoiser, schedule, levels((low, high), schedule, denoiser.prior), recipe.weighting)


def sampler(recipe: Recipe, span: Span, spectrum: Spectrum, codec: Codec) -> Sampler:
    """The default way to sample. It starts below the top of the span, which training seldom sees.

    A noise or score head's error grows with the level, and only those gain from clipping each step.
    """
    highest = min(span[1], max(10.0, 1.5 * spectrum.largest, 5 * span[0]))
    clip = codec.clip and recipe.head in ("noise", "score")
    if codec.tabular:  # With few calls, fresh noise shifts the shares of categories.
        return Sampler("unipc", 16, "auto", (span[0], highest), clip=False)
    steps = 18 if codec.layout.spatial else 50  # A vector's finest structure is plain to see.
    return Sampler("dpm++2m-sde", steps, "auto", (span[0], highest), clip)
