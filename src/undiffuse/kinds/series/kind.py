"""The kind of series."""

from dataclasses import replace
from types import MappingProxyType
from typing import Any

import pandas as pd
import torch
from torch import nn

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Spectrum
from undiffuse.errors import InputError
from undiffuse.files.tables.endings import is_table
from undiffuse.heads import Wiener
from undiffuse.kinds.base import Kind
from undiffuse.kinds.series.backbone import BACKBONE
from undiffuse.kinds.series.backtest import Backtest
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.forecast import Forecast
from undiffuse.kinds.series.generation import WindowGeneration
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.imputation import SeriesImputation
from undiffuse.kinds.series.linear import LinearModel
from undiffuse.kinds.series.paths import SeriesModel
from undiffuse.kinds.series.training_set import SeriesSet, safe_updates
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.layout import Layout
from undiffuse.recipes import Recipe
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.runtime.progress import Track
from undiffuse.settings import (
    Calibrating,
    Diagnosing,
    Distilling,
    Evaluating,
    Filling,
    Forecasting,
    Reading,
    Sampling,
    Settings,
    Training,
)
from undiffuse.training import Budget

TRIED = 300  # The updates in which a short series may show more than a linear model does.
HEAD = "linear"


def _head(config: Config[SeriesCodec], network: nn.Module, prior: Spectrum, _: Adapt) -> Wiener:
    return Wiener(network, config.span, prior, LinearModel(config.codec))


class SeriesKind(Kind):
    name, subject, codec = "series", "series in a table, with `time`", SeriesCodec
    inherits = ("time", "horizon", "context", "id", "known", "absent")
    accepts = frozenset({*inherits, "types", "style", "draws"})
    hints = MappingProxyType(
        {"condition": "columns whose future is given are `known`", "uncertainty": "use `draws`"}
    )
    generation, ending = WindowGeneration, ".csv"
    heads = MappingProxyType({HEAD: HeadBuilder(_head, filters=True)})

    def claims(self, data: Any, settings: Training) -> bool:
        return settings.time is not None and (is_table(data) or isinstance(data, pd.Series))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if isinstance(settings, Distilling | Calibrating | Diagnosing):
            raise InputError(
                "A model of series is not distilled, calibrated or diagnosed. To judge it, use "
                "undiffuse evaluate."
            )
        if isinstance(settings, Sampling) and settings.guidance not in (None, 1):
            raise InputError("A model of series takes no `guidance`.")

    def prepare(
        self,
        data: Any,
        settings: Training,
        allowance: Allowance,
        earlier: Config | None,
        track: Track,
    ) -> tuple[Any, Track]:
        """Pass `track` on to the linear fit, which counts towards the run's time."""
        return data, track

    def training_set(
        self, data: Any, settings: Training, device: torch.device, init: Config | None
    ) -> SeriesSet:
        source, track = data
        return SeriesSet(source, settings, device, init, track)

    def read(
        self, model: SeriesModel, data: Any, reading: Reading, labels: Any = "none"
    ) -> Cropper:
        history, panel = read_history(data, model.codec, reading)
        return Cropper(history.items(panel))

    def recipe(self, settings: Training) -> Recipe:
        if settings.network != "auto" or settings.objective not in (None, "edm"):
            raise InputError("Series have a `network` and an `objective` of their own: give none.")
        return replace(super().recipe(settings), head=HEAD)

    def backbone(self, name: str, layout: Layout) -> Backbone:
        return BACKBONE

    def batch_size(self, data: TrainingSet, allowance: Allowance) -> int:
        layout, gpu = data.codec.layout, allowance.device.type != "cpu"
        return max(8, min(128, 512 // layout.channels, 2**14 // layout.size)) * (4 if gpu else 1)

    def limit(self, budget: Budget, data: TrainingSet, batch_size: int) -> Budget:
        """Training goes on past the safe updates only if held-out blocks can judge the result."""
        enough = max(safe_updates(data, batch_size), TRIED * bool(len(data.split.held_out)))
        seconds = budget.seconds and 0.97 * budget.seconds  # The rest finds the inflation.
        return replace(budget, iterations=budget.iterations or enough, seconds=seconds)

    def report(self, model: SeriesModel, data: Any, settings: Evaluating) -> Backtest:
        return Backtest(model, data, settings)

    def forecast(self, model: SeriesModel, data: Any, settings: Forecasting) -> Forecast:
        return Forecast(model, data, settings)

    def fill(self, model: SeriesModel, data: Any, settings: Filling) -> SeriesImputation:
        return SeriesImputation(model, data, settings)
