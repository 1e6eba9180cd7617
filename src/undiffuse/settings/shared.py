"""The settings that several jobs share."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from undiffuse.errors import InputError
from undiffuse.settings.declaring import Limits, Settings, count, setting
from undiffuse.settings.types import Data, ModelSource, PathName

MOST_STEPS = 100_000
UNGUIDED = "needs a `guidance` other than 1"


@dataclass(frozen=True, kw_only=True)
class Placing(Settings):
    """The setting of the device that runs the network."""

    device: str = setting(
        "auto", "The device that runs the network: auto, cpu, cuda, cuda:1 or mps."
    )


@dataclass(frozen=True, kw_only=True)
class Writing(Settings):
    """The setting of whether an output may be overwritten."""

    force: bool = setting(False, "Overwrite the output if it exists.", recorded=False)


@dataclass(frozen=True, kw_only=True)
class Reporting(Settings):
    """The settings of how a long call reports its progress.

    These keywords are kept apart from a job's other settings, so that no folder records them.
    """

    progress: bool = setting(True, "Show a progress bar on standard error during a long call.")
    callback: Callable[[Any], object] | None = setting(
        None,
        "A function to call after each step of the work. It is given an `undiffuse.Progress`, "
        "which for train and distill is a `TrainingProgress`.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.progress not in (True, False):
            raise InputError("`progress` must be True or False. A function goes in `callback`.")
        if not (self.callback is None or callable(self.callback)):
            raise InputError("`callback` must be a function that takes one argument.")

    @classmethod
    def pop(cls, keywords: dict[str, Any]) -> Self:
        """Remove these settings from a call's `keywords`, and return them."""
        return cls(**{f.name: keywords.pop(f.name) for f in fields(cls) if f.name in keywords})


@dataclass(frozen=True, kw_only=True)
class Seeding(Settings):
    """The setting of the random seed."""

    seed: int = setting(
        0, "The random seed, which decides every random draw.", Limits(0, 2**63 - 1, whole=True)
    )


@dataclass(frozen=True, kw_only=True)
class Batching(Seeding):
    """The settings of the seed and the batch size."""

    batch_size: int | None = setting(
        None,
        "The number of items in a batch. By default it is chosen to suit the items and the device.",
        count(10**9),
    )


@dataclass(frozen=True, kw_only=True)
class Conditioned(Settings):
    """The setting of a vector or a grid that items are conditioned on."""

    condition: Data | float | None = setting(
        None,
        "The input that each item is conditioned on: a number, a vector, or an image or grid that "
        "is aligned with the item.",
        particular=True,
    )


@dataclass(frozen=True, kw_only=True)
class Labelled(Settings):
    """The setting of the items' class."""

    label: str | int | None = setting(
        None, "The class of the items, for a model that was trained with labels."
    )


@dataclass(frozen=True, kw_only=True)
class Avoiding(Settings):
    """The setting of a negative prompt."""

    negative_prompt: str | None = setting(
        None, "The text that guidance steers away from, for a text-to-image model.", particular=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.negative_prompt, str | None):
            raise InputError("`negative_prompt` must be one text.")


def texts(value: Any, name: str) -> list[str]:
    """Return one text, or several, as a list. Errors call the setting `name`."""
    found = [value] if isinstance(value, str) or not isinstance(value, Iterable) else [*value]
    if not (found and all(isinstance(each, str) for each in found)):
        raise InputError(f"`{name}` must be a text, or a list of them.")
    return found


@dataclass(frozen=True, kw_only=True)
class Prompting(Avoiding):
    """The settings of a text-to-image model: a prompt, a negative prompt and LoRAs."""

    prompt: str | Sequence[str] | None = setting(
        None,
        "The text that describes the image, for a text-to-image model. Python also takes a list "
        "of texts.",
        particular=True,
    )

    lora: list[str] | PathName | None = setting(
        None,
        "A LoRA for a published pipeline: its file, folder or Hub id, and any scale after a colon, "
        "as style.safetensors:0.8.",
        particular=True,
    )

    @property
    def loras(self) -> list[str]:
        """The LoRAs as a list, which is empty if there are none."""
        given = self.lora if isinstance(self.lora, list | tuple) else [self.lora] * bool(self.lora)
        if not all(isinstance(each, str | os.PathLike) for each in given):
            raise InputError('`lora` must be a path or a Hub id, as "owner/name:0.8", or a list.')
        return [os.fspath(each) for each in given if each]

    @property
    def prompts(self) -> list[str]:
        """The prompts as a list, which is empty if there are none."""
        return [] if self.prompt is None else texts(self.prompt, "prompt")


@dataclass(frozen=True, kw_only=True)
class Sizing(Settings):
    """The setting of a pretrained pipeline's image size."""

    size: str | int | tuple[int, int] | None = setting(
        None,
        "The image size, for a pretrained latent pipeline: height and width, as 512x768, or one "
        "side.",
    )


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """The settings of how a file is read.

    All but `key`, `axes` and `missing` are only for tables. `missing` is stored as text.
    """

    key: str | None = setting(
        None,
        "The name of the array, variable or sheet to read from a file, or of the entry in a "
        "Dataset's dicts. Several variables, as a,b, become channels.",
    )
    axes: str | None = setting(
        None,
        "The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By default the "
        "file's own is used.",
        particular=True,
    )
    encoding: str | None = setting(
        None, "The text encoding of a table, such as cp1252. The default is UTF-8."
    )
    delimiter: str | None = setting(
        None, "The character between a table's cells, such as ; or tab."
    )
    decimal: str | None = setting(
        None,
        "The decimal mark of a table's numbers: a point (.) or a comma (,).",
        choices=(".", ","),
    )
    dates: str | None = setting(
        None,
        "The order of day and month in dates such as 01/02/2024: dmy or mdy.",
        choices=("dmy", "mdy"),
    )
    missing: str | float | None = setting(
        None, "The value that marks missing data, such as -999. NaN and empty cells always do."
    )
    header: int | None = setting(
        None, "The number of the line that holds a table's column names.", count(10**6)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.missing is not None and not isinstance(self.missing, str):
            object.__setattr__(self, "missing", str(self.missing).removesuffix(".0"))


@dataclass(frozen=True, kw_only=True)
class Guiding(Settings):
    """The settings of guidance, weak + guidance (strong - weak), and of where sampling starts."""

    guidance: float | None = setting(
        None,
        "The guidance scale. 1 is unguided, and higher values give more typical and less varied "
        "samples. By default the model's own is used.",
        Limits(-(10**6), 10**6),
    )
    guide: ModelSource | None = setting(None, "A weaker model to guide away from (autoguidance).")
    guidance_interval: tuple[float, float] | None = setting(
        None, "Apply guidance only between these two noise levels, sigma / alpha."
    )
    start: str | None = setting(
        None,
        "What sampling starts from: the gaussian at the highest noise level, or the mixture that "
        "a model of small images has fitted, at a lower one. By default the mixture, if there is "
        "one.",
        choices=("gaussian", "mixture"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.guidance in (None, 1):
            self.refuse(["guide"], UNGUIDED)
        if self.guidance == 1:
            self.refuse(["guidance_interval"], UNGUIDED)
        try:
            low, high = (0, 1) if self.guidance_interval is None else self.guidance_interval
        except (TypeError, ValueError):
            raise InputError("`guidance_interval` must be two numbers.") from None
        if not 0 <= low < high:
            raise InputError(f"`guidance_interval` needs 0 <= low < high, not {low} and {high}.")
