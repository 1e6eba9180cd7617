"""Settings that several jobs have."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from undiffuse.errors import InputError
from undiffuse.settings.declaring import Limits, Settings, count, setting
from undiffuse.settings.types import Data, ModelSource

MOST_STEPS = 100_000
UNGUIDED = "needs a `guidance` other than 1"


@dataclass(frozen=True, kw_only=True)
class Placing(Settings):
    """Where the network runs."""

    device: str = setting("auto", "Where the network runs: auto, cpu, cuda, cuda:1 or mps.")


@dataclass(frozen=True, kw_only=True)
class Writing(Settings):
    """How an output is written."""

    force: bool = setting(False, "Overwrite the output if it exists.", recorded=False)


@dataclass(frozen=True, kw_only=True)
class Reporting(Settings):
    """How a long call reports its progress.

    These keywords are kept apart from a job's other settings, so that no folder records them.
    """

    progress: bool = setting(True, "Show a progress bar on standard error, if the call is long.")
    callback: Callable[[Any], object] | None = setting(
        None,
        "A function to call after each step of the work. It gets an `undiffuse.Progress`, or from "
        "train and distill a `TrainingProgress`.",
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
    seed: int = setting(0, "Decides every random draw.", Limits(0, 2**63 - 1, whole=True))


@dataclass(frozen=True, kw_only=True)
class Batching(Seeding):
    batch_size: int | None = setting(None, "Items in one network call.", count(10**9))


@dataclass(frozen=True, kw_only=True)
class Conditioned(Settings):
    condition: Data | float | None = setting(
        None,
        "What each item is conditioned on: a number, a vector or an aligned grid.",
        particular=True,
    )


@dataclass(frozen=True, kw_only=True)
class Labelled(Settings):
    label: str | int | None = setting(None, "The class that the items belong to.")


@dataclass(frozen=True, kw_only=True)
class Avoiding(Settings):
    negative_prompt: str | None = setting(
        None, "For a model of text: what guidance pushes away from.", particular=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.negative_prompt, str | None):
            raise InputError("`negative_prompt` must be one text.")


def texts(value: Any, name: str) -> list[str]:
    """From a text, or several."""
    found = [value] if isinstance(value, str) or not isinstance(value, Iterable) else [*value]
    if not (found and all(isinstance(each, str) for each in found)):
        raise InputError(f"`{name}` must be a text, or a list of them.")
    return found


@dataclass(frozen=True, kw_only=True)
class Prompting(Avoiding):
    prompt: str | Sequence[str] | None = setting(
        None, "For a model of text: what to show. In Python, also a list.", particular=True
    )

    @property
    def prompts(self) -> list[str]:
        """Those that `prompt` states."""
        return [] if self.prompt is None else texts(self.prompt, "prompt")


@dataclass(frozen=True, kw_only=True)
class Sizing(Settings):
    size: str | int | tuple[int, int] | None = setting(
        None, "For a published latent pipeline: the height and width, as 512x768, or one side."
    )


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """How to read a file. All but `key`, `axes` and `missing` are for tables. `missing` is text."""

    key: str | None = setting(
        None, "Which array, variable or sheet of a file. Several variables, a,b, become channels."
    )
    axes: str | None = setting(
        None,
        "The data's axes, as TZCYX or as names such as time,lat,lon; by default the file's own.",
        particular=True,
    )
    encoding: str | None = setting(None, "A table's encoding, such as cp1252; by default UTF-8.")
    delimiter: str | None = setting(None, "What parts a table's cells, such as ; or tab.")
    decimal: str | None = setting(None, "A table's decimal mark: . or ,", choices=(".", ","))
    dates: str | None = setting(
        None, "The order in dates such as 01/02/2024: dmy or mdy.", choices=("dmy", "mdy")
    )
    missing: str | float | None = setting(
        None, "What marks a gap, such as -999, besides NaN or an empty cell."
    )
    header: int | None = setting(None, "The line with a table's column names.", count(10**6))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.missing is not None and not isinstance(self.missing, str):
            object.__setattr__(self, "missing", str(self.missing).removesuffix(".0"))


@dataclass(frozen=True, kw_only=True)
class Guiding(Settings):
    """Guidance: weak + guidance (strong - weak)."""

    guidance: float | None = setting(
        None,
        "Above 1 trades variety for typicality; 1 is unguided. By default, the model's own.",
        Limits(-(10**6), 10**6),
    )
    guide: ModelSource | None = setting(None, "A weaker model to guide away from.")
    guidance_interval: tuple[float, float] | None = setting(
        None, "Guide only between these two values of sigma / alpha."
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
