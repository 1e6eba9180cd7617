"""The interface of a kind of data, and the registry of kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds.abilities import ABILITIES, GENERAL
from undiffuse.kinds.plan import Plan
from undiffuse.parts import ChannelCodec, Codec, Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Generation
from undiffuse.recipes.heads import HEADS, HeadBuilder
from undiffuse.registry import Registry
from undiffuse.report.comparison import Comparison, Report
from undiffuse.report.general import Measure, usual_sections
from undiffuse.report.sets import Sets
from undiffuse.settings import Evaluating, Reading, Settings, Training


def _is_requested(value: Any) -> bool:
    """Return whether the value of a setting asks for anything."""
    if isinstance(value, str):
        return value != "none"
    return bool(value) if isinstance(value, bool | Mapping) else value is not None


class Kind(ABC):
    """A kind holds all that is particular to one sort of data, such as tables or photographs.

    With `claims`, `plan` and `read`, its models train, sample, distil and are evaluated. For any
    further ability, a kind names it in `abilities` and defines a method of that name.

    Attributes:
        name: The kind's name in `KINDS`, which a model folder stores.
        subject: The data as a message calls it, after "a model of".
        codec: The class of the codec that encodes its items.
        condition_codec: The class of the codec that encodes its conditions.
        generation: The class that draws its samples.
        heads: The heads that its models can have, by name.
        ending: The ending of the usual file for its samples.
        abilities: The names in `ABILITIES` of what its models can do. The rest is refused.
        accepts: The settings that it takes, among those that not every kind does.
        inherits: Further settings that a run takes over from the model in `init`.
        hints: Advice to add when the setting or the ability of that name is refused.
    """

    name: ClassVar[str]
    subject: ClassVar[str]
    codec: ClassVar[type[Codec]]
    condition_codec: ClassVar[type[ChannelCodec]] = ChannelCodec
    generation: ClassVar[type[Generation]] = Generation
    heads: ClassVar[Mapping[str, HeadBuilder]] = HEADS
    ending: ClassVar[str] = ".npy"
    abilities: ClassVar[frozenset[str]] = GENERAL
    accepts: ClassVar[frozenset[str]] = frozenset()
    inherits: ClassVar[tuple[str, ...]] = ()
    hints: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        for name in cls.abilities:
            if name not in ABILITIES:
                raise TypeError(f"{name!r} is no ability. Choose among {', '.join(ABILITIES)}.")
            if (method := ABILITIES[name].method) and not hasattr(cls, name):
                raise TypeError(f"{cls.__name__} declares {name!r}, and lacks {name}{method}.")

    @abstractmethod
    def claims(self, data: Any, settings: Training) -> bool:
        """Return whether `data` is of this kind. The kind registered last is asked first."""

    def continues(self, found: "Kind") -> bool:
        """Return whether its models can go on training on data that the kind `found` claims."""
        return found is self

    @abstractmethod
    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        """Read and split the data, fit a codec, and decide how to train. See `make_plan`.

        Args:
            data: The user's data, which `claims` has accepted.
            settings: The user's settings.
            allowance: The device, and the work that the run can afford on it.
            earlier: The model that is resumed or fine-tuned, if any. Its codec is to be kept.
        """

    @abstractmethod
    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        """Read `data` for a trained model, and check that its items fit that model."""

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        """Build the report of `evaluate`, which by default compares samples with real items."""
        sets = Sets(model, self.generation, self.read(model, data, settings), settings)
        return self._comparison(sets, usual_sections(sets))

    def _comparison(
        self, sets: Sets, sections: Sequence[Measure], advice: Sequence[str] = ()
    ) -> Comparison:
        return Comparison(sets, sections, advice, "distill" in self.abilities)

    # The rest is for jobs to call, and follows from the declarations above.

    def require(self, ability: str) -> None:
        """Raise an InputError, which names the kinds that have `ability`, if this one lacks it."""
        if ability not in self.abilities:
            able = [kind for kind in KINDS.values() if ability in kind.abilities]
            raise self._refusal(ABILITIES[ability].title, ability, able)

    def ability(self, name: str) -> Callable[..., Any]:
        """Return the kind's method for the ability `name`, or raise an InputError."""
        self.require(name)
        return getattr(self, name)

    def check(self, settings: Settings) -> None:
        """Raise an InputError for a setting that only other kinds take."""
        for name in (field.name for field in fields(settings) if field.metadata["particular"]):
            if name not in self.accepts and _is_requested(getattr(settings, name)):
                able = [kind for kind in KINDS.values() if name in kind.accepts]
                raise self._refusal(f"`{name}`", name, able)
        if getattr(settings, "guidance", None) not in (None, 1):
            self.require("guidance")

    def _refusal(self, what: str, name: str, able: Sequence["Kind"]) -> InputError:
        others = ", or of ".join(kind.subject for kind in able)
        hint = f": {self.hints[name]}" if name in self.hints else ""
        return InputError(f"{what} is for models of {others}. This one is of {self.subject}{hint}.")


_NAMES = "array photo latent posterior noisy table series upscaling downscaling"
KINDS: Registry[Kind] = Registry(
    "kind of data",
    "undiffuse.kinds",
    {name: f"undiffuse.kinds.{name}:KIND" for name in _NAMES.split()}
    | {"pipeline": "undiffuse.pretrained.pipelines:KIND"},
)
"""The kinds by name. `train` takes the last one that claims the data."""
_TABULAR = ("table", "series")  # These import pandas, so they are not asked about arrays.


def kind_for(data: Any, settings: Training, earlier: Config | None = None) -> Kind:
    """Return the kind that trains on `data`: the one that claims it, or that of `earlier`.

    Arrays come first in the registry, and claim whatever is left.
    """
    if earlier:
        KINDS.find(earlier.kind).require("train")
    passed_over = () if is_table(data) or settings.time is not None else _TABULAR
    kinds = (KINDS[name] for name in reversed(list(KINDS)) if name not in passed_over)
    found = next(kind for kind in kinds if kind.claims(data, settings))
    kind = KINDS.find(earlier.kind) if earlier else found
    if not kind.continues(found):
        raise InputError(f"`init` is a model of another kind of data than {found.subject}.")
    kind.check(settings)
    return kind


def kind_of(model: ModelParts, settings: Settings | None = None) -> Kind:
    """Return the model's kind, after checking that it takes the settings of a call."""
    kind = KINDS.find(model.config.kind)
    if settings:
        kind.check(settings)
    return kind
