"""The kind for time series, whose models learn the errors of a linear forecast.

The head is a Wiener filter, whose Gaussian also holds a structural model and the regressions. With
less than about 200 horizons of data, a network that trains to its best validation loss forecasts
worse than those alone, so later weights must win by a margin (`OverfittingGuard`). Known values
inside a block are met by kriging after sampling, so the network only ever sees whole blocks.
"""

from dataclasses import replace
from types import MappingProxyType
from typing import Any

import pandas as pd
from torch import nn

from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Prior
from undiffuse.errors import InputError
from undiffuse.files.tables.endings import is_table
from undiffuse.heads import Wiener
from undiffuse.kinds.base import Kind
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.series.backbone import BACKBONE
from undiffuse.kinds.series.backtest import Backtest
from undiffuse.kinds.series.codec import SeriesCodec
from undiffuse.kinds.series.forecast import Forecast
from undiffuse.kinds.series.generation import WindowGeneration
from undiffuse.kinds.series.history import read_history
from undiffuse.kinds.series.imputation import SeriesImputation
from undiffuse.kinds.series.linear import LinearModel
from undiffuse.kinds.series.paths import SeriesModel
from undiffuse.kinds.series.training_set import SeriesSet
from undiffuse.parts import Config
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.settings import (
    Evaluating,
    Filling,
    Forecasting,
    Reading,
    Training,
)

TRIED = 300  # The updates in which a short series may show more than a linear model does.
FINISH_SHARE = 0.03  # Of a timed run, for calibrating the width of the intervals.
HEAD = "linear"


def _head(config: Config[SeriesCodec], network: nn.Module, prior: Prior, _: Adapt) -> Wiener:
    return Wiener(network, config.span, prior, LinearModel(config.codec))


class SeriesKind(Kind):
    """The kind of time series in a table, whose models forecast and fill missing values."""

    name, subject, codec = "series", "series in a table, with `time`", SeriesCodec
    inherits = ("time", "horizon", "context", "id", "known", "absent")
    accepts = frozenset({*inherits, "types", "style", "draws"})
    abilities = frozenset({"train", "evaluate", "forecast", "fill"})
    hints = MappingProxyType(
        {"condition": "columns whose future is given are `known`", "uncertainty": "use `draws`"}
        | {"verify": "use undiffuse evaluate", "wrap": "its denoiser sees only residuals"}
    )
    generation, ending = WindowGeneration, ".csv"
    heads = MappingProxyType({HEAD: HeadBuilder(_head)})

    def claims(self, data: Any, settings: Training) -> bool:
        return settings.time is not None and (is_table(data) or isinstance(data, pd.Series))

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        if settings.network != "auto" or settings.objective not in (None, "edm"):
            raise InputError("Series have a `network` and an `objective` of their own: give none.")
        recipe = replace(choose_recipe(settings), head=HEAD)
        items = SeriesSet(data, settings, allowance.device, earlier, allowance.track)
        layout, factor = items.codec.layout, 1 if allowance.device.type == "cpu" else 4
        plan = make_plan(
            self,
            items,
            settings,
            allowance,
            earlier,
            recipe=recipe,
            backbone=BACKBONE,
            batch_size=factor * max(8, min(128, 512 // layout.channels, 2**14 // layout.size)),
        )
        caution = items.caution(plan.batch_size)
        return replace(
            plan,
            # Training goes on past the safe updates only if held-out blocks can judge the result.
            max_updates=max(caution.updates, TRIED * bool(len(items.split.held_out))),
            finish=items.calibrated_codec,
            finish_seconds=FINISH_SHARE * (settings.seconds or 0),
            caution=caution,
        )

    def read(
        self, model: SeriesModel, data: Any, reading: Reading, labels: Any = "none"
    ) -> Cropper:
        history, panel = read_history(data, model.codec, reading)
        return Cropper(history.items(panel))

    def report(self, model: SeriesModel, data: Any, settings: Evaluating) -> Backtest:
        return Backtest(model, data, settings)

    def forecast(self, model: SeriesModel, data: Any, settings: Forecasting) -> Forecast:
        return Forecast(model, data, settings)

    def fill(self, model: SeriesModel, data: Any, settings: Filling) -> SeriesImputation:
        return SeriesImputation(model, data, settings)
