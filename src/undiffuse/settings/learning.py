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
    """The settings that `train` and `distill` share."""

    minutes: float | None = setting(
        None,
        f"The wall-clock time of the whole run. The default is {DEFAULT_MINUTES:g}, unless "
        "`iterations` is given.",
        MINUTES,
    )
    iterations: int | None = setting(
        None,
        "The number of optimiser updates. With the same `seed`, such a run is reproducible.",
        positive(10**10),
    )
    labels: Data | None = setting(
        None,
        "The class of each item: an array, a file, or the name of an array in the data. Give none "
        "to ignore the data's own labels.",
        recorded=False,
        particular=True,
    )
    init: ModelSource | None = setting(
        None, "A model whose weights to start from, to fine-tune it or to train it for longer."
    )
    resume: bool = setting(
        False, "Continue from the checkpoint in the output folder, if there is one.", recorded=False
    )
    checkpoint_seconds: float = setting(60.0, "The seconds between checkpoints.", positive(1e18))
    accumulate: int = setting(
        1,
        "Split each batch into this many passes, to save memory (gradient accumulation).",
        count(10**6),
    )
    tensorboard: bool = setting(
        False, "Also write TensorBoard logs, to tensorboard/ in the output folder."
    )
    learning_rate: float | None = setting(
        None, "Adam's learning rate. Muon's rate is scaled in proportion.", positive(10**6)
    )
    precision: str = setting(
        "auto", "The precision that the network computes in: auto, float32, bfloat16 or float16."
    )

    def summary(self) -> dict[str, Any]:
        """Return the settings that a model folder records. A model or an array becomes "given"."""
        summary = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata["recorded"]}
        for name in summary.keys() & {"init", "guide", "schedule", "condition"}:
            if not isinstance(summary[name], str | os.PathLike | None):
                summary[name] = "given"
        return summary

    @property
    def seconds(self) -> float | None:
        """The time budget in seconds, or None if only `iterations` limits the run."""
        minutes = self.minutes or (None if self.iterations else DEFAULT_MINUTES)
        return None if minutes is None else 60 * minutes


@dataclass(frozen=True, kw_only=True)
class Training(Running):
    """The keywords of `undiffuse.train`."""

    size: int | None = setting(
        None,
        "Crop each item to its central square, and resize that to this side.",
        SIDES,
        particular=True,
    )
    crop: int | str | tuple[int, ...] | None = setting(
        None,
        "Train on random crops with this side, or with a size for each axis, as 8x64x64.",
        particular=True,
    )
    condition_key: str | None = setting(
        None,
        "The variables to read from `condition`, such as a,b. By default they are those of `key`.",
        particular=True,
    )
    augment: bool | None = setting(
        None,
        "Augment the data with flips, turns or zooms, which do not leak into samples. It is on by "
        "default for photographs and for crops of noisy data.",
        particular=True,
    )
    perceptual: bool | None = setting(
        None,
        "Train with the help of a pretrained network's features. It is on by default for "
        "photographs.",
        particular=True,
    )
    autoencoder: PathName | None = setting(
        None,
        "The Hub id or the folder of the autoencoder in whose latents to train, or none for "
        "pixels. Photographs of 96 pixels or more get madebyollin/taef2 by default.",
        particular=True,
    )
    captions: bool | None = setting(
        None,
        "Learn from the captions in a folder's NAME.txt files or its metadata.jsonl. It is on by "
        "default if there are any.",
        particular=True,
    )
    prompt: str | None = setting(
        None, "The caption of the images that have none of their own.", particular=True
    )
    lora: int | None = setting(
        None,
        "Train a LoRA adapter of this rank for the published model in `init`, and leave its own "
        "weights as they are.",
        count(1024),
    )
    upscale: int | None = setting(
        None,
        "Train a super-resolution model that enlarges images by this factor.",
        Limits(2, 16, whole=True),
        particular=True,
    )
    channel_axis: int | str = setting(
        "auto", "The axis of the data that holds the channels, or none."
    )
    transform: str | None = setting(
        None,
        "The transform for heavy-tailed values: log, asinh or none. By default it is chosen from "
        "the data.",
        choices=("log", "asinh", "none"),
        particular=True,
    )
    floor: float | str | None = setting(
        None,
        "The lowest possible value, such as 0 for rain, or none. By default it is inferred from "
        "the data.",
        particular=True,
    )
    ceiling: float | str | None = setting(
        None,
        "The highest possible value, or none. By default it is inferred from the data.",
        particular=True,
    )
    alpha: bool = setting(
        False,
        "Keep the images' transparency as a channel. Otherwise they are laid over white.",
        particular=True,
    )
    clip: bool | None = setting(
        None,
        "Clip samples to the range of the data. It is on by default for unsigned integers.",
        particular=True,
    )
    holdout: float | None = setting(
        None,
        "The fraction of the items held out for validation. The default is a tenth, and at most "
        "1,000 items.",
        Limits(0, 1),
    )
    noise_std: PerChannel = setting(
        None,
        "Train on noisy data, whose noise has this standard deviation: one number, one for each "
        "channel (3,5,4), or auto, which also estimates any gain and correlation.",
        particular=True,
    )
    noise_gain: PerChannel = setting(
        None,
        "The gain of a camera's shot noise, which is the variance added per unit of value, or "
        "auto.",
        particular=True,
    )
    noise_offset: float = setting(
        0.0,
        "A camera's dark level: the value at which the noise is just `noise_std`.",
        Limits(-1e30, 1e30),
    )
    clean: Data | None = setting(
        None,
        "A few clean items, from which a model of noisy data learns the detail that the noise "
        "hides.",
        recorded=False,
        particular=True,
    )
    types: Mapping[Any, str] | None = setting(
        None,
        "The types of a table's columns: number, integer, date, duration, category, identifier, "
        "or text, which is left out.",
        particular=True,
    )
    rule: list[str] | str | None = setting(
        None,
        'A constraint that every row of a table satisfies, such as "end >= start".',
        particular=True,
    )
    rules: bool | None = setting(
        None,
        "Discover the constraints that a table's rows satisfy. It is on by default.",
        particular=True,
    )
    person: str | int | None = setting(
        None,
        "The column that identifies the person behind each row of a table, or none. By default it "
        "is inferred from the values.",
        particular=True,
    )
    pool: int | None = setting(
        None,
        "The fewest people who must share a value of a table for it to be kept. Rarer categories "
        "become (other). The default is 5.",
        count(10**9),
        particular=True,
    )
    keep_outliers: bool | None = setting(
        None, "Also train on the rows of a table that look like errors.", particular=True
    )
    time: str | int | None = setting(
        None,
        "The time column of a table. With it, the rows are a time series to forecast.",
        particular=True,
    )
    horizon: int | None = setting(
        None,
        "The number of time steps to forecast. The default is one season.",
        count(2048),
        particular=True,
    )
    context: int | None = setting(
        None,
        "The number of past time steps that a forecast sees. The default depends on the frequency.",
        Limits(2, 2048, whole=True),
        particular=True,
    )
    id: str | Sequence[str] | None = setting(
        None,
        "The column that identifies each of many series, or several columns, as a,b.",
        particular=True,
    )
    known: str | Sequence[str] | None = setting(
        None,
        "The columns of a series whose future values are known (covariates), as a,b.",
        particular=True,
    )
    absent: str | None = setting(
        None,
        "The meaning of a time that has no row in a series of counts: zero, or gap for a missing "
        "value.",
        choices=("zero", "gap"),
        particular=True,
    )
    encoder: str | None = setting(
        None,
        "How the network reads the `condition` of a vector: as a vector, as a grid (a series or "
        "an image), or as trials in no order. By default it is inferred from the data.",
        choices=("vector", "grid", "trials"),
        particular=True,
    )
    objective: str | None = setting(
        None,
        "The training objective: edm (the default), ddpm, score, flow, elbo or hyvarinen. To "
        "train a few-step generator without a teacher: consistency, continuous or meanflow.",
    )
    head: str | None = setting(
        None,
        "The parameterisation, or what the network predicts: edm, bounded, wiener, direct, noise, "
        "clean, score, velocity or v.",
        particular=True,
    )
    schedule: str | Sequence[float] | None = setting(
        None,
        "The noise schedule: ve, vp, cosine, linear, ddpm, ddpm-cosine, or DDPM's betas, as "
        "numbers or a file.",
        particular=True,
    )
    levels: str | None = setting(
        None, "The distribution of noise levels in training: log-normal, log-uniform or uniform."
    )
    weighting: str | None = setting(
        None,
        "The loss weighting, named by the target whose squared error counts: noise, clean, score, "
        "velocity or v.",
        particular=True,
    )
    network: str | Callable[..., Any] = setting(
        "auto",
        "The network architecture: auto, unet, mlp, transformer, unet-inverted, unet-patches, "
        "unet-fine, unet-frames, unet-large or transformer-large. Python also takes a module that "
        "is called as network(x, time).",
        recorded=False,
    )
    periodic: bool = setting(
        False, "Treat the grid as periodic, so that it wraps around at its edges.", particular=True
    )
    width: int | None = setting(
        None,
        "The width of the network. By default it suits the time and the amount of data.",
        count(2**14),
    )
    compile: bool | None = setting(
        None,
        "Compile the network with torch.compile. It is on by default for long runs on CUDA. "
        "Switching it off also switches off CUDA graphs.",
    )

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
        if not isinstance(self.prompt, str | None):
            raise InputError("`prompt` must be one text. Captions of their own go in the folder.")
        if self.init is None:
            self.refuse(["lora"], "needs `init`, the published model to adapt")
        if self.condition is None:
            self.refuse(["condition_key", "encoder"], "needs `condition`")
        if self.noise_offset and self.noise_gain is None:
            raise InputError("`noise_offset` needs `noise_gain`.")

    @property
    def cropping(self) -> int | tuple[int, ...] | None:
        """The setting `crop` as numbers: one side for all axes, or a size for each."""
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
        "vsd",
        "The distillation method: vsd, kd, progressive, consistency, continuous, ctm or meanflow.",
    )
    steps: int | None = setting(
        None,
        "The number of network calls (NFE) to train a vsd or progressive student for.",
        count(8),
    )


@dataclass(frozen=True, kw_only=True)
class Calibrating(Avoiding, Sizing, Guiding, Conditioned, Batching):
    """The keywords of `undiffuse.calibrate`."""

    steps: int = setting(MISSING, "The number of network calls (NFE) for each sample.", count(32))
    minutes: float = setting(10.0, "The time limit, in minutes.", MINUTES)
    jump: bool = setting(
        False,
        "Also fit the input of the first network call for a diffusers checkpoint, as is always "
        "done for undiffuse's own models. The error is a little lower, and a diffusers pipeline "
        "makes one more call.",
    )
    shortcuts: bool = setting(
        True,
        "Also try bfloat16, int8 and a guidance interval, and keep those that "
        "save more time than they add error.",
    )
    prompts: PathName | Sequence[str] | None = setting(
        None,
        "A file of typical prompts, one on each line, for a text-to-image model.",
        particular=True,
    )
