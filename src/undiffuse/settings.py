"""Settings and their defaults, shared by Python and the command line. None means "work it out"."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from undiffuse.errors import InputError

DEFAULT_MINUTES = 2.0
ENCODING_STEPS = 100
PerChannel = float | Sequence[float] | str | None  # A number, one for each channel, or "auto".


def _positive(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")


def _seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed must be from 0 to 2^63 - 1, not {seed}.")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file. `key` names an array or a sheet, and the rest are for tables."""

    key: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: str | None = None
    header: int | None = None

    def __post_init__(self) -> None:
        _positive(self, "header")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is a point or a comma, not {self.decimal!r}.")
        if self.dates not in (None, "dmy", "mdy"):
            raise InputError(f"--dates is dmy or mdy, not {self.dates!r}.")


@dataclass(frozen=True, kw_only=True)
class Running(Reading):
    """What `train` and `distill` share. `init` is a model to start from, or its path."""

    minutes: float | None = None
    iterations: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    precision: str = "auto"
    seed: int = 0
    device: str = "auto"
    init: Any = None
    condition: Any = None
    accumulate: int = 1
    checkpoint_seconds: float = 60.0
    tensorboard: bool = False

    def __post_init__(self) -> None:
        Reading.__post_init__(self)
        _positive(self, "accumulate", "checkpoint_seconds")
        _positive(self, "minutes", "iterations", "batch_size", "learning_rate")
        _seed(self.seed)

    def summary(self) -> dict[str, Any]:
        """For a model folder to keep. A model or a list of betas is only said to be given."""
        bulky = ("init", "guide", "schedule", "condition")
        plain = (str, os.PathLike, type(None))
        return {
            k: "given" if k in bulky and not isinstance(v, plain) else v
            for k, v in vars(self).items()
        }

    @property
    def seconds(self) -> float | None:
        """The time allowed, if there is a limit."""
        minutes = self.minutes or (None if self.iterations else DEFAULT_MINUTES)
        return None if minutes is None else 60 * minutes


@dataclass(frozen=True, kw_only=True)
class Training(Running):
    """The keyword arguments of `undiffuse.train`, which are also the command's flags."""

    objective: str | None = None
    head: str | None = None
    schedule: str | Sequence[float] | None = None
    levels: str | None = None
    weighting: str | None = None
    channel_axis: int | str = "auto"
    size: int | None = None
    crop: int | None = None
    clip: bool | None = None
    holdout: float | None = None
    noise_std: PerChannel = None
    noise_gain: PerChannel = None
    noise_offset: float = 0.0
    types: Mapping[str, str] | None = None
    width: int | None = None
    periodic: bool = False
    compile: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive(self, "size", "crop", "width")
        if self.holdout is not None and not 0 <= self.holdout < 1:
            raise InputError(f"--holdout is a share, from 0 to below 1, not {self.holdout}.")
        if self.size and self.crop:
            raise InputError("--size and --crop exclude each other: give one.")
        if self.periodic and self.crop:
            raise InputError("A crop of a periodic field is not periodic: give one of the two.")
        if self.size and self.noisy:
            raise InputError("--size would change the noise: train noisy data with --crop.")
        if not math.isfinite(self.noise_offset) or (self.noise_offset and self.noise_gain is None):
            raise InputError("--noise-offset must be a finite number, and needs --noise-gain.")

    @property
    def noisy(self) -> bool:
        return self.noise_std is not None or self.noise_gain is not None


@dataclass(frozen=True, kw_only=True)
class _Generating:
    """`guide` is a weaker model or its path. `guidance_interval` bounds sigma / alpha."""

    guidance: float = 1.0
    guide: Any = None
    guidance_interval: tuple[float, float] | None = None
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        _positive(self, "steps", "batch_size")
        _seed(self.seed)
        if not math.isfinite(self.guidance):
            raise InputError(f"--guidance must be a finite number, not {self.guidance}.")
        if self.guidance == 1 and (self.guide is not None or self.guidance_interval):
            raise InputError("--guide and --guidance-interval need a --guidance other than 1.")
        low, high = self.guidance_interval or (0, 1)
        if not 0 <= low < high:
            raise InputError(f"--guidance-interval needs 0 <= low < high, not {low} and {high}.")


@dataclass(frozen=True, kw_only=True)
class Sampling(_Generating):
    """The keyword arguments of `Model.sample`. None takes the model's own default."""

    steps: int | None = None
    solver: str | None = None
    grid: str | Sequence[float] | None = None
    eta: float | None = None
    gamma: float | None = None
    variance: str | None = None
    tolerance: float | None = None
    clip: bool | None = None
    label: str | int | None = None
    condition: Any = None
    given: Mapping[str, Any] | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive(self, "tolerance")
        if not 0 <= (self.eta or 0) < math.inf:
            raise InputError(f"--eta must be 0 or more, not {self.eta}.")


@dataclass(frozen=True, kw_only=True)
class Scoring(Reading):
    """The keyword arguments of `Model.likelihood`."""

    method: str | None = None
    steps: int | None = None
    variance: str | None = None
    probes: int | None = None
    tolerance: float | None = None
    label: str | int | None = None
    condition: Any = None
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive(self, "steps", "probes", "tolerance", "batch_size")
        _seed(self.seed)
        if self.steps == 1:
            raise InputError("--steps must be at least 2, to give a standard error.")


@dataclass(frozen=True, kw_only=True)
class _Restoring(Reading):
    """With `draws`, results gain a second axis that counts them."""

    draws: int | None = None
    label: str | int | None = None
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive(self, *vars(self).keys() & {"draws", "steps", "batch_size"})
        _seed(self.seed)


@dataclass(frozen=True, kw_only=True)
class Denoising(_Restoring):
    """The keyword arguments of `Model.denoise` and `Model.denoising`."""

    noise_std: PerChannel = None
    uncertainty: bool = False


@dataclass(frozen=True, kw_only=True)
class Filling(_Restoring):
    """The keyword arguments of `Model.fill` and `Model.restore`."""

    steps: int | None = None


@dataclass(frozen=True, kw_only=True)
class Calibrating(_Generating):
    """The keyword arguments of `undiffuse.calibrate`."""

    steps: int
    minutes: float = 14.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive(self, "minutes")


@dataclass(frozen=True, kw_only=True)
class Distilling(Running, _Generating):
    """The keyword arguments of `undiffuse.distill`. `steps` is for methods that fix the count."""

    method: str = "vsd"
    steps: int | None = None

    def __post_init__(self) -> None:
        Running.__post_init__(self)
        _Generating.__post_init__(self)


@dataclass(frozen=True, kw_only=True)
class Evaluating(Reading):
    """The keyword arguments of `undiffuse.evaluate`."""

    n: int | None = None
    steps: int | None = None
    target: str | None = None
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _positive(self, "n", "steps", "batch_size")
        _seed(self.seed)

    def sampling(self) -> dict[str, Any]:
        return {"steps": self.steps, "batch_size": self.batch_size, "seed": self.seed}
