"""The kind of tables."""

from dataclasses import replace
from types import MappingProxyType
from typing import Any

import torch
from torch import nn

from undiffuse.backbones import Backbone
from undiffuse.backbones.rows import BACKBONE
from undiffuse.backbones.sizing import Allowance
from undiffuse.batches.cutter import Cutter
from undiffuse.core import Spectrum
from undiffuse.core.layout import Layout
from undiffuse.core.mixed import Mixed
from undiffuse.errors import InputError
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds.base import Kind
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.table import balancing, scoring, sections
from undiffuse.kinds.table.codec import TableCodec, learned
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.imputation import Imputation
from undiffuse.kinds.table.rows import read_rows
from undiffuse.kinds.table.training_set import TableSet
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config
from undiffuse.recipes import Recipe, rows
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.report.general import Measure, usual_sections
from undiffuse.report.sets import Sets
from undiffuse.settings import Filling, Reading, Scoring, Training
from undiffuse.training import Budget

MOST_PASSES = 600  # More would only teach a small table's rows by heart.
USE_GIVEN = "sample with `given` cells"
USE_TIME = "to learn a series, name its column of times with `time` in training"


def _mixed(config: Config[TableCodec], network: nn.Module, prior: Spectrum, adapt: Adapt) -> Mixed:
    return Mixed(network, config.span, prior, config.codec.layout, config.codec.shares)


class TableKind(Kind):
    name, subject, codec = "table", "a table", TableCodec
    accepts = frozenset({"types", "given", "style", "target"})
    hints = MappingProxyType(
        {"labels": USE_GIVEN, "condition": USE_GIVEN}
        | dict.fromkeys(["horizon", "context", "id", "known", "forecast"], USE_TIME)
    )
    generation = RowGeneration
    heads = MappingProxyType({"mixed": HeadBuilder(_mixed)})
    ending = ".csv"

    def claims(self, data: Any, settings: Training) -> bool:
        return is_table(data)

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> TableSet:
        return TableSet(data, settings, device, init)

    def read(self, model: TableModel, data: Any, reading: Reading, labels: Any = "none") -> Cutter:
        return Cutter(read_rows(data, learned(model.codec.columns), reading))

    def recipe(self, settings: Training) -> Recipe:
        if settings.network not in ("auto", "mlp"):
            raise InputError("A table has a network of its own: leave `network` out.")
        if settings.objective in (None, "edm"):
            return rows.RECIPE
        recipe = super().recipe(settings)
        if not recipe.any_head:
            raise InputError("A table has a head and a loss of its own: leave `objective` out.")
        return replace(recipe, head="mixed")

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return BACKBONE

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        return min(1024, max(128, len(data.split.trained) // 4), 2**19 // data.codec.layout.size)

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        enough = max(300, MOST_PASSES * len(data.split.trained) // batch_size)
        seconds = budget.seconds and budget.seconds * (1 - 1.3 * balancing.SHARE)
        return replace(budget, iterations=budget.iterations or enough, seconds=seconds)

    def polish(self, model: TableModel, seen: int, settings: Training) -> None:
        balancing.balance(model, seen, settings.precision, settings.seed)

    def sections(self, sets: Sets) -> list[Measure]:
        first: list[Measure] = [sections.columns]
        if sets.settings.target:
            first.append(sections.utility)
        return [*first, *usual_sections(sets, sections.pairs)]

    def score(self, model: TableModel, data: Any, settings: Scoring) -> ScoreBatches:
        return scoring.score(model, data, settings)

    def fill(self, model: TableModel, data: Any, settings: Filling) -> Imputation:
        return Imputation(model, data, settings)
