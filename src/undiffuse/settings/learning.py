"""The settings of the jobs that make a model."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any

from undiffuse.errors import InputError
from undiffuse.settings.declaring import Limits, count, positive, setting
from undiffuse.settings.shared import (
    Avoiding,
    Batching,
    Conditioned,
    Guiding,
    Placing,
    Reading,
    Sizing,
    Writing,
)
from undiffuse.settings.types import Data, ModelSource, PathName, PerChannel

DEFAULT_MINUTES = 2.0
MINUTES, SIDES = positive(10**7), count(2**22)


@dataclass(frozen=True, kw_only=True)
class Running(Conditioned, Batching, Placing, Writing, Reading):
    """What `train` and `distill` share."""

    minutes: float | None = setting(
        None, f"Wall-clock time; {DEFAULT_MINUTES:g} without `iterations`.", MINUTES
    )
    iterations: int | None = setting(None, "Updates; reproducible with `seed`.", positive(10**10))
    labels: Data | None = setting(
        None,
        "Each item's class: an array or a file, the name of an array in the data, or none.",
        recorded=False,
        particular=True,
    )
    init: ModelSource | None = setting(None, "A model to start from: to fine-tune it, or to go on.")
    resume: bool = setting(False, "Go on with the run in the output folder.", recorded=False)
    checkpoint_seconds: float = setting(60.0, "The time between checkpoints.", positive(1e18))
    accumulate: int = setting(1, "Passes that share each batch, to save memory.", count(10**6))
    tensorboard: bool = setting(False, "Also log to tensorboard/ in the output folder.")
    learning_rate: float | None = setting(None, "Adam's rate; Muon's follows.", positive(10**6))
    precision: str = setting("auto", "The network's arithmetic: auto, float32 or bfloat16.")

    def summary(self) -> dict[str, Any]:
        """For a model folder to keep. A model or an array is only said to be given."""
        summary = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata["recorded"]}
        for name in summary.keys() & {"init", "guide", "schedule", "condition"}:
            if not isinstance(summary[name], str | os.PathLike | None):
                summary[name] = "given"
        return summary

    @property
    def seconds(self) -> float | None:
        """The time allowed, if there is a limit."""
        minutes = self.minutes or (None if self.iterations else DEFAULT_MINUTES)
        return None if minutes is None else 60 * minutes


@dataclass(frozen=True, kw_only=True)
class Training(Running):
    """The keywords of `undiffuse.train`."""

    size: int | None = setting(
        None, "Resize each item's centre to this side.", SIDES, particular=True
    )
    crop: int | str | tuple[int, ...] | None = setting(
        None,
        "Train on random crops of this side, or with a size for each axis, as 8x64x64.",
        particular=True,
    )
    condition_key: str | None = setting(
        None,
        "Which variables of `condition` to take, such as a,b; by default those of `key`.",
        particular=True,
    )
    augment: bool | None = setting(
        None,
        "Also learn from mirrored or reframed items, without making such; on for photographs "
        "and for crops of noisy data.",
        particular=True,
    )
    perceptual: bool | None = setting(
        None,
        "Learn with the help of a pretrained network's features; on for photographs.",
        particular=True,
    )
    autoencoder: PathName | None = setting(
        None,
        "Train in the latents of this diffusers AutoencoderKL: a Hub id or a folder.",
        particular=True,
    )
    upscale: int | None = setting(
        None,
        "Learn to enlarge pictures by this factor.",
        Limits(2, 16, whole=True),
        particular=True,
    )
    channel_axis: int | str = setting("auto", "The axis of the data that holds channels, or none.")
    transform: str | None = setting(
        None,
        "For heavy tails: log, asinh or none. By default the data decides.",
        choices=("log", "asinh", "none"),
        particular=True,
    )
    floor: float | str | None = setting(
        None, "The least possible value, or none. By default the data decides.", particular=True
    )
    ceiling: float | str | None = setting(None, "The greatest, likewise.", particular=True)
    alpha: bool = setting(
        False, "Keep the images' transparency as a channel, not laid over white.", particular=True
    )
    clip: bool | None = setting(
        None, "Keep samples in the data's range; on for unsigned integers.", particular=True
    )
    holdout: float | None = setting(
        None, "The share kept for validation; by default a tenth, up to 1,000 items.", Limits(0, 1)
    )
    noise_std: PerChannel = setting(
        None,
        "The data is noisy: a deviation, one for each channel (3,5,4), or auto, which also finds "
        "any gain and correlation.",
        particular=True,
    )
    noise_gain: PerChannel = setting(
        None, "A camera's noise: the variance gained per unit of value, or auto.", particular=True
    )
    noise_offset: float = setting(
        0.0, "A camera's dark value, at which `noise_std` holds.", Limits(-1e30, 1e30)
    )
    clean: Data | None = setting(
        None, "A few clean items, to teach what the noise hides.", recorded=False, particular=True
    )
    types: Mapping[Any, str] | None = setting(
        None,
        "The kinds of a table's columns: number, integer, date, duration, category, identifier, "
        "or text, which is left out.",
        particular=True,
    )
    rule: list[str] | str | None = setting(
        None, 'A rule that every row of a table keeps, such as "end >= start".', particular=True
    )
    rules: bool | None = setting(
        None, "Find the rules that a table's rows keep; on by default.", particular=True
    )
    person: str | int | None = setting(
        None,
        "The column that says whose a table's row is, or none. By default the values decide.",
        particular=True,
    )
    pool: int | None = setting(
        None,
        "The fewest people who must share a table's value for it to be kept; 5 by default. Rarer "
        "categories become (other).",
        count(10**9),
        particular=True,
    )
    keep_outliers: bool | None = setting(
        None, "Learn from a table's rows that look like errors, too.", particular=True
    )
    time: str | int | None = setting(
        None, "A table's column of times: its rows are a series to forecast.", particular=True
    )
    horizon: int | None = setting(
        None, "How many steps to forecast; by default one season.", count(2048), particular=True
    )
    context: int | None = setting(
        None,
        "How many steps a forecast looks back; by default the frequency decides.",
        Limits(2, 2048, whole=True),
        particular=True,
    )
    id: str | Sequence[str] | None = setting(
        None, "The column that tells many series apart, or several as a,b.", particular=True
    )
    known: str | Sequence[str] | None = setting(
        None, "A series' columns whose future is given, such as a,b.", particular=True
    )
    absent: str | None = setting(
        None,
        "What a time without a row means in a series of counts: zero or gap.",
        choices=("zero", "gap"),
        particular=True,
    )
    encoder: str | None = setting(
        None,
        "What a vector's `condition` is: a vector, a grid (a series or an image), or trials in no "
        "order. By default the data decides.",
        choices=("vector", "grid", "trials"),
        particular=True,
    )
    objective: str | None = setting(
        None,
        "The recipe: edm (the default), ddpm, score, flow, elbo or hyvarinen. For a few-step "
        "generator: consistency, continuous or meanflow.",
    )
    head: str | None = setting(
        None,
        "What the network predicts: edm, bounded, wiener, direct, noise, clean, score, velocity "
        "or v.",
        particular=True,
    )
    schedule: str | Sequence[float] | None = setting(
        None,
        "The schedule: ve, vp, cosine, linear, ddpm, ddpm-cosine, or DDPM's betas or their file.",
        particular=True,
    )
    levels: str | None = setting(None, "The training levels: log-normal, log-uniform or uniform.")
    weighting: str | None = setting(
        None, "Whose error counts: noise, clean, score, velocity or v.", particular=True
    )
    network: str | Callable[..., Any] = setting(
        "auto",
        "The backbone: auto, unet, mlp, transformer, unet-patches, unet-fine, unet-frames, "
        "unet-large or transformer-large. In Python, also a module that is called as "
        "network(x, time).",
        recorded=False,
    )
    periodic: bool = setting(False, "The grid wraps around at its edges.", particular=True)
    width: int | None = setting(None, "The network's width.", count(2**14))
    compile: bool | None = setting(None, "Compile the network; by default for long runs on CUDA.")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "crop", self.cropping)
        if self.rule is not None:
            rules = [*self.rule] if isinstance(self.rule, list | tuple) else [self.rule]
            if not all(isinstance(rule, str) for rule in rules):
                raise InputError('`rule` must be text, such as "end >= start", or a list of such.')
            object.__setattr__(self, "rule", rules or None)
        if self.holdout == 1:
            raise InputError("`holdout` must be below 1, or no item is left to train on.")
        if self.size and self.crop:
            raise InputError("`size` and `crop` exclude each other: give one.")
        if self.periodic and self.crop:
            raise InputError(
                "`crop` and `periodic` exclude each other: a crop does not wrap around."
            )
        if self.condition is None:
            self.refuse(["condition_key", "encoder"], "needs `condition`")
        if self.noise_offset and self.noise_gain is None:
            raise InputError("`noise_offset` needs `noise_gain`.")

    @property
    def cropping(self) -> int | tuple[int, ...] | None:
        """`crop` in numbers: a side for all axes, or a size for each."""
        if self.crop is None:
            return None
        parts = self.crop.lower().split("x") if isinstance(self.crop, str) else self.crop
        try:
            sizes = [*map(float, parts if isinstance(parts, Iterable) else [parts])]
        except (TypeError, ValueError):
            sizes = []
        if not (1 <= len(sizes) <= 3 and all(size in SIDES and size % 1 == 0 for size in sizes)):
            raise InputError(
                f"`crop` must be a whole number {SIDES}, or up to three such as 8x64x64, not "
                f"{self.crop}."
            )
        return tuple(map(int, sizes)) if sizes[1:] else int(sizes[0])


@dataclass(frozen=True, kw_only=True)
class Distilling(Guiding, Running):
    """The keywords of `undiffuse.distill`."""

    method: str = setting(
        "vsd", "The recipe: vsd, kd, progressive, consistency, continuous, ctm or meanflow."
    )
    steps: int | None = setting(None, "For vsd and progressive: the calls to train for.", count(8))


@dataclass(frozen=True, kw_only=True)
class Calibrating(Avoiding, Sizing, Guiding, Conditioned, Batching):
    """The keywords of `undiffuse.calibrate`."""

    steps: int = setting(MISSING, "Network calls for each sample.", count(32))
    minutes: float = setting(14.0, "The most time to take.", MINUTES)
    jump: bool = setting(
        False,
        "For a diffusers checkpoint: fit the first call's input too, as for our own models. That "
        "gives a little less error, and costs a diffusers pipeline one more call.",
    )
    prompts: PathName | Sequence[str] | None = setting(
        None, "For a model of text: a file of typical prompts, one a line.", particular=True
    )
