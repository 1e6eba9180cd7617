"""The kind of tables."""

from dataclasses import replace
from types import MappingProxyType
from typing import Any

import torch
from torch import nn

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Spectrum
from undiffuse.errors import InputError
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds.base import Kind
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.table import audit, disclosure, scoring, sections
from undiffuse.kinds.table.cascade import balancing, head
from undiffuse.kinds.table.cascade import recipe as cascade
from undiffuse.kinds.table.cascade.backbone import BACKBONE as CASCADE_MLP
from undiffuse.kinds.table.codec import TableCodec, learned
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.imputation import Imputation
from undiffuse.kinds.table.onehot import balancing as one_hot
from undiffuse.kinds.table.onehot.backbone import BACKBONE as ONE_HOT_MLP
from undiffuse.kinds.table.onehot.codec import OneHotCodec
from undiffuse.kinds.table.onehot.head import Mixed
from undiffuse.kinds.table.rows import read_rows
from undiffuse.kinds.table.sets import RowSets
from undiffuse.kinds.table.training_set import TableSet
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.layout import Layout
from undiffuse.recipes import Recipe
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.report.general import Measure, usual_sections
from undiffuse.report.sets import Sets
from undiffuse.runtime.progress import Track
from undiffuse.settings import Evaluating, Filling, Reading, Sampling, Scoring, Training
from undiffuse.training import Budget

CASCADE_PASSES, ONE_HOT_PASSES = 300, 600  # More would only teach a small table's rows by heart.
USE_GIVEN = "sample with `given` cells"
USE_TIME = "to learn a series, name its column of times with `time` in training"


def _mixed(config: Config[OneHotCodec], network: nn.Module, prior: Spectrum, adapt: Adapt) -> Mixed:
    return Mixed(network, config.span, prior, config.codec.layout, config.codec.shares)


class TableKind(Kind):
    name, subject, codec = "table", "a table", TableCodec
    accepts = frozenset(
        {"types", "rule", "rules", "pool", "person", "keep_outliers"}
        | {"given", "draws", "style", "target"}
    )
    inherits = ("person",)
    hints = MappingProxyType(
        {"labels": USE_GIVEN, "condition": USE_GIVEN, "uncertainty": "use `draws`"}
        | dict.fromkeys(["horizon", "context", "id", "known", "forecast"], USE_TIME)
    )
    generation = RowGeneration
    heads = MappingProxyType(
        {"cascade": HeadBuilder(head.build, filters=True), "mixed": HeadBuilder(_mixed)}
    )
    ending = ".csv"

    def claims(self, data: Any, settings: Training) -> bool:
        return is_table(data)

    def prepare(
        self,
        data: Any,
        settings: Training,
        allowance: Allowance,
        earlier: Config | None,
        track: Track,
    ) -> tuple[Any, Track]:
        """Pass `track` on to the reading of columns, which counts towards the run's time."""
        return data, track

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> TableSet:
        source, track = data
        return TableSet(source, settings, device, init, track)

    def read(self, model: TableModel, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return Cropper(read_rows(data, learned(model.codec.columns), reading))

    def recipe(self, settings: Training) -> Recipe:
        if settings.network not in ("auto", "mlp"):
            raise InputError("A table has a network of its own: leave `network` out.")
        if settings.objective in (None, "edm"):
            return cascade.RECIPE
        recipe = super().recipe(settings)
        if not recipe.any_head:
            raise InputError("A table has a head and a loss of its own: leave `objective` out.")
        return replace(recipe, head="mixed")

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return CASCADE_MLP if layout.states else ONE_HOT_MLP

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        layout = data.codec.layout
        most = 1024
        if layout.states and allowance.device.type == "cpu":  # A wide row is much work by itself.
            most = min(512, max(64, 2**16 // layout.size))
        return min(most, max(128, len(data.split.trained) // 4), 2**19 // layout.size)

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        cascading = bool(data.codec.layout.states)
        passes = CASCADE_PASSES if cascading else ONE_HOT_PASSES
        enough = max(300, passes * len(data.split.trained) // batch_size)
        share = balancing.SHARE if cascading else one_hot.SHARE
        seconds = budget.seconds and budget.seconds * (1 - 1.3 * share)
        return replace(budget, iterations=budget.iterations or enough, seconds=seconds)

    def polish(self, model: ModelParts, seen: int, settings: Training) -> None:
        def sampling(number: int, count: int | None = None) -> RowGeneration:
            seed = settings.seed ^ number << 56
            return RowGeneration(model, Sampling(n=count, seed=seed, precision=settings.precision))

        if model.codec.layout.states:
            balancing.balance(model, seen, lambda *round_: sampling(*round_).accepted())
        else:
            one_hot.balance(model, seen, sampling)

    def sets(self, model: TableModel, data: Any, settings: Evaluating) -> Sets:
        settings.refuse(["draws"], "counts the samples for each `condition`, and a table has none")
        return RowSets(model, data, settings)

    def sections(self, sets: Sets) -> list[Measure]:
        quality, copying, *rest = usual_sections(sets, sections.pairs)
        privacy = [disclosure.matches, disclosure.membership, disclosure.folder, copying]
        utility = [sections.utility] if sets.settings.target else []
        return [*privacy, sections.columns, audit.rules, *utility, quality, *rest]

    def score(self, model: TableModel, data: Any, settings: Scoring) -> ScoreBatches:
        return scoring.score(model, data, settings)

    def fill(self, model: TableModel, data: Any, settings: Filling) -> Imputation:
        return Imputation(model, data, settings)
