"""What a kind of data is, and the table of their names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from undiffuse.backbones import BACKBONES, Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.kinds.results import DenoisingJob, FillingJob, ForecastJob, ScoreBatches
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import ChannelCodec, Codec, Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.generation import Generation
from undiffuse.parts.layout import Layout
from undiffuse.recipes import RECIPES, Recipe
from undiffuse.recipes.heads import HEADS, HeadBuilder
from undiffuse.registry import Registry
from undiffuse.report.comparison import Comparison, Report
from undiffuse.report.general import Measure, usual_sections
from undiffuse.report.sets import Sets
from undiffuse.runtime.progress import Track
from undiffuse.sampling.operators import Operator
from undiffuse.settings import (
    Denoising,
    Encoding,
    Evaluating,
    Exporting,
    Filling,
    Forecasting,
    Reading,
    Restoring,
    Scoring,
    Settings,
    Training,
)
from undiffuse.training import Budget

ABILITIES = {
    "score": "A likelihood",
    "denoise": "Denoising",
    "fill": "Filling",
    "forecast": "A forecast",
    "restore": "Restoring",
    "encode": "Encoding to noise",
    "film": "A film",
    "export": "An export",
}


def _asks(value: Any) -> bool:
    """Whether the value of a setting asks for anything."""
    if isinstance(value, str):
        return value != "none"
    return bool(value) if isinstance(value, bool | Mapping) else value is not None


class Kind(ABC):
    """One sort of data. With its three abstract methods, a kind trains, samples and distils.

    Attributes:
        name: Its name in `KINDS`, which a model's folder keeps.
        subject: What a message says that such a model is of.
        codec: The class of its codec.
        condition_codec: That of its conditions'.
        accepts: Those of the settings that not every kind has which this one takes.
        inherits: Further settings that a run takes from that of its `init`.
        hints: What to say besides, when a setting or an ability of that name is refused.
        generation: How its samples are drawn, handed out and written.
        heads: The heads that its models can have.
        ending: Of the usual file for its samples.
        advice: What every report on it should say first.
        distils: Whether a report may advise that.
    """

    name: ClassVar[str]
    subject: ClassVar[str]
    codec: ClassVar[type[Codec]]
    condition_codec: ClassVar[type[ChannelCodec]] = ChannelCodec
    accepts: ClassVar[frozenset[str]] = frozenset()
    inherits: ClassVar[tuple[str, ...]] = ()
    hints: ClassVar[Mapping[str, str]] = {}
    generation: ClassVar[type[Generation]] = Generation
    heads: ClassVar[Mapping[str, HeadBuilder]] = HEADS
    ending: ClassVar[str] = ".npy"
    advice: ClassVar[tuple[str, ...]] = ()
    distils: ClassVar[bool] = True

    # Reading.

    @abstractmethod
    def claims(self, data: Any, settings: Training) -> bool:
        """Whether `data` is of this kind. The kinds that were registered last are asked first."""

    def continues(self, found: "Kind") -> bool:
        """Whether its models can go on training with data that `found` claims."""
        return found is self

    def prepare(
        self,
        data: Any,
        settings: Training,
        allowance: Allowance,
        earlier: Config | None,
        track: Track,
    ) -> Any:
        """What `training_set` is given. It is for work that is cached, and is not timed."""
        return data

    @abstractmethod
    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> TrainingSet:
        """Read and split the data, and fit a codec. With `init`, an earlier model, keep its own."""

    @abstractmethod
    def read(self, model: ModelParts, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        """The items of `data`, checked and ready to be gathered at the model's own shape."""

    def load(self, model: ModelParts) -> None:  # noqa: B027
        """Load whatever a model keeps outside its folder, which is otherwise done at first use."""

    def check_trainable(self) -> None:  # noqa: B027
        """Refuse to go on training one of its models, or to distil it, if that cannot be done."""

    # Defaults.

    def recipe(self, settings: Training) -> Recipe:
        return RECIPES.find(settings.objective or "edm")

    def backbone(self, name: str, layout: Layout) -> Backbone:
        """The backbone of that name, or for "auto" the one that suits the layout."""
        if name == "auto":
            name = "unet" if layout.spatial else "mlp"
        return BACKBONES.find(name)

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        return allowance.batch_size(data.codec.layout)

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        """The budget, less what `polish` needs and what would do no good."""
        return budget

    def polish(self, model: ModelParts, seen: int, settings: Training) -> None:  # noqa: B027
        """Last changes to the weights of a new model, whose batches held `seen` items."""

    def caveat(self, model: ModelParts) -> str | None:
        """What the user should know of the model's samples."""
        return None

    def sets(self, model: ModelParts, data: Any, settings: Evaluating) -> Sets:
        """What the report compares."""
        return Sets(model, self.generation, self.read(model, data, settings), settings)

    def sections(self, sets: Sets) -> list[Measure]:
        """Of the report."""
        return usual_sections(sets)

    def report(self, model: ModelParts, data: Any, settings: Evaluating) -> Report:
        """What `evaluate` measures: as a rule, the `sections` of the `sets`."""
        sets = self.sets(model, data, settings)
        return Comparison(sets, self.sections(sets), self.advice, self.distils)

    # Abilities. A kind lacks those that it does not override.

    def score(self, model: ModelParts, data: Any, settings: Scoring) -> ScoreBatches:
        raise self._lacks("score")

    def denoise(self, model: ModelParts, data: Any, settings: Denoising) -> DenoisingJob:
        raise self._lacks("denoise")

    def fill(self, model: ModelParts, data: Any, settings: Filling) -> FillingJob:
        raise self._lacks("fill")

    def forecast(self, model: ModelParts, data: Any, settings: Forecasting) -> ForecastJob:
        raise self._lacks("forecast")

    def restore(
        self, model: ModelParts, observed: Any, operator: Operator, std: float, settings: Restoring
    ) -> np.ndarray:
        raise self._lacks("restore")

    def encode(self, model: ModelParts, items: Any, settings: Encoding) -> np.ndarray:
        raise self._lacks("encode")

    def film(self, generation: Generation) -> np.ndarray:
        raise self._lacks("film")

    def export(self, model: ModelParts, path: Path, settings: Exporting) -> dict[str, list[int]]:
        raise self._lacks("export")

    # Refusals.

    def _refusal(self, what: str, name: str, has: Callable[["Kind"], bool]) -> InputError:
        others = ", or of ".join(kind.subject for kind in KINDS.values() if has(kind))
        hint = f": {self.hints[name]}" if name in self.hints else ""
        return InputError(f"{what} is for models of {others}. This one is of {self.subject}{hint}.")

    def _lacks(self, ability: str) -> InputError:
        return self._refusal(ABILITIES[ability], ability, lambda kind: kind.can(ability))

    def can(self, ability: str) -> bool:
        """Whether it overrides the method of that name."""
        return getattr(type(self), ability) is not getattr(Kind, ability)

    def require(self, ability: str) -> None:
        """Refuse an ability that it lacks, before any work that leads up to it."""
        if not self.can(ability):
            raise self._lacks(ability)

    def check(self, settings: Settings) -> None:
        """Refuse the settings that are for other kinds."""
        particular = (field.name for field in fields(settings) if field.metadata["particular"])
        refused = [n for n in particular if n not in self.accepts and _asks(getattr(settings, n))]
        if refused:
            name = refused[0]
            raise self._refusal(f"`{name}`", name, lambda kind: name in kind.accepts)


_NAMES = "array photo posterior noisy table series latent upscaling downscaling"
KINDS: Registry[Kind] = Registry(
    "kind of data",
    "undiffuse.kinds",
    {name: f"undiffuse.kinds.{name}:KIND" for name in _NAMES.split()}
    | {"pipeline": "undiffuse.pretrained.pipelines:KIND"},
)
"""The kinds by name. `train` takes the last one that claims the data."""


def kind_for(data: Any, settings: Training, earlier: Config | None = None) -> Kind:
    """The kind of `data`, or that of an `earlier` model that is to go on with it.

    Arrays come first in the table, and claim whatever is left.
    """
    if earlier:
        KINDS.find(earlier.kind).check_trainable()
    kinds = (KINDS[name] for name in reversed(list(KINDS)))
    found = next(kind for kind in kinds if kind.claims(data, settings))
    if earlier and not KINDS.find(earlier.kind).continues(found):
        raise InputError(f"`init` is a model of another kind of data than {found.subject}.")
    return KINDS.find(earlier.kind) if earlier else found


def kind_of(model: ModelParts, settings: Settings | None = None) -> Kind:
    """The model's kind, once it has accepted the settings of a call."""
    kind = KINDS.find(model.config.kind)
    if settings:
        kind.check(settings)
    return kind
