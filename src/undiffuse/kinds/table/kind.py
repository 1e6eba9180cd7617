"""The kind for tables, whose rows are drawn by a masked network and then by a diffusion.

Most cells are categories or repeated values, and one Gaussian diffusion of the whole row got their
shares wrong by a hundredth. So a masked network (MADE) draws each cell's state exactly, in one pass
over its units, and the diffusion places numbers within their bins. At equal time, that beat a
masked diffusion over the states, which also needs a network call for each column.

Tables overfit in seconds, and an elastic net did more against that than weight decay, dropout or
weight noise. It leaves the diffusion's network nearly linear, on purpose: with a fifth of the
penalty, that network learned small tables by heart. The weights are held to a budget of degrees of
freedom for each person. That predicted how much a model favours its training rows on every table
tried, where the gap to the validation loss is mostly noise. One stronger prior for all tables cost
the large ones, which need none.

Errors are found before the network sees them, by statistics that no single row can bend. A network
explains the errors that it trained on, and cross-fitting it would double the time. A row's score
charges for the same findings, as the joint density alone ranked rows that are unusual in many cells
below those with one impossible cell.
"""

from collections.abc import Callable
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import nn

from undiffuse.backbones import Backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.core import Prior
from undiffuse.errors import InputError
from undiffuse.files.columns.rows import read_rows
from undiffuse.files.tables.endings import is_table
from undiffuse.kinds.abilities import GENERAL
from undiffuse.kinds.base import Kind
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.planning import choose_recipe, make_plan
from undiffuse.kinds.results import ScoreBatches
from undiffuse.kinds.table.cascade import balancing
from undiffuse.kinds.table.cascade.backbone import BACKBONE as CASCADE_MLP
from undiffuse.kinds.table.cascade.building import build_cascade
from undiffuse.kinds.table.cascade.recipe import RECIPE as CASCADE_RECIPE
from undiffuse.kinds.table.codec import TableCodec, learned_columns
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.imputation import Imputation
from undiffuse.kinds.table.onehot import balancing as one_hot
from undiffuse.kinds.table.onehot.backbone import BACKBONE as ONE_HOT_MLP
from undiffuse.kinds.table.onehot.codec import OneHotCodec
from undiffuse.kinds.table.onehot.head import OneHotHead
from undiffuse.kinds.table.onehot.recipe import RECIPE as ONE_HOT_RECIPE
from undiffuse.kinds.table.report import audit, disclosure, sections
from undiffuse.kinds.table.report.sets import RowSets
from undiffuse.kinds.table.scoring.likelihood import score
from undiffuse.kinds.table.training_set import TableSet
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.recipes import Recipe
from undiffuse.recipes.heads import Adapt, HeadBuilder
from undiffuse.report.comparison import Report
from undiffuse.report.general import usual_sections
from undiffuse.settings import Evaluating, Filling, Reading, Sampling, Scoring, Training

LARGEST_BATCH = 1024
USE_GIVEN = "sample with `given` cells"
USE_TIME = "to learn a series, name its column of times with `time` in training"


def _mixed(
    config: Config[OneHotCodec], network: nn.Module, prior: Prior, adapt: Adapt
) -> OneHotHead:
    return OneHotHead(network, config.span, prior, config.codec.layout, config.codec.shares)


class Form(NamedTuple):
    """A form holds what differs between training a cascade and a one-hot model of a table.

    Attributes:
        passes: The most passes over the rows. More would only teach a small table by heart.
        cpu_batch: The largest batch on a CPU, given the number of values in an encoded row.
        balance: The correction of the categories' shares that ends a run.
        balancing_share: The share of the run's work that `balance` takes.
    """

    backbone: Backbone
    passes: int
    cpu_batch: Callable[[int], int]
    balance: Callable[[ModelParts, int, Callable[..., RowGeneration]], None]
    balancing_share: float


CASCADE = Form(
    backbone=CASCADE_MLP,
    passes=300,
    cpu_batch=lambda size: min(512, max(64, 2**16 // size)),  # A wide row is much work by itself.
    balance=lambda model, seen, sampling: balancing.balance(
        model, seen, lambda number, count: sampling(number, count).accepted()
    ),
    balancing_share=balancing.SHARE,
)
ONE_HOT = Form(ONE_HOT_MLP, 600, lambda size: LARGEST_BATCH, one_hot.balance, one_hot.SHARE)


def _choose_recipe(settings: Training) -> Recipe:
    """Return the cascade's recipe, or a few-step one that trains the one-hot head."""
    if settings.network not in ("auto", "mlp"):
        raise InputError("A table has a network of its own: leave `network` out.")
    if settings.objective in (None, "edm"):
        return choose_recipe(settings, CASCADE_RECIPE)
    recipe = choose_recipe(settings)
    if not recipe.any_head:
        raise InputError("A table has a head and a loss of its own: leave `objective` out.")
    return replace(recipe, head="mixed")


class TableKind(Kind):
    """The kind of tables, whose rows mix numbers, categories, dates and missing values."""

    name, subject, codec = "table", "a table", TableCodec
    accepts = frozenset(
        {"types", "rule", "rules", "pool", "person", "keep_outliers"}
        | {"given", "draws", "style", "target"}
    )
    abilities = GENERAL | {"likelihood", "fill"}
    inherits = ("person",)
    hints = MappingProxyType(
        {"labels": USE_GIVEN, "condition": USE_GIVEN, "uncertainty": "use `draws`"}
        | {"wrap": "its categories are drawn before the denoiser runs, so use `given`"}
        | dict.fromkeys(["horizon", "context", "id", "known", "forecast"], USE_TIME)
    )
    generation = RowGeneration
    heads = MappingProxyType({"cascade": HeadBuilder(build_cascade), "mixed": HeadBuilder(_mixed)})
    ending = ".csv"

    def claims(self, data: Any, settings: Training) -> bool:
        return is_table(data)

    def plan(
        self, data: Any, settings: Training, allowance: Allowance, earlier: Config | None
    ) -> Plan:
        recipe = _choose_recipe(settings)
        items = TableSet(data, settings, allowance.device, earlier, allowance.track)
        form = ONE_HOT if isinstance(items.codec, OneHotCodec) else CASCADE
        if form is ONE_HOT and recipe.head != "mixed":  # The earlier model is of format 1.
            recipe = replace(ONE_HOT_RECIPE, levels=recipe.levels)
        rows, size = len(items.split.trained), items.codec.layout.size
        most = form.cpu_batch(size) if allowance.device.type == "cpu" else LARGEST_BATCH
        plan = make_plan(
            self,
            items,
            replace(settings, network="auto"),
            allowance,
            earlier,
            recipe=recipe,
            backbone=form.backbone,
            batch_size=min(most, max(128, rows // 4), 2**19 // size),
        )

        def finish(model: TableModel) -> TableCodec:
            def sampling(number: int, count: int | None = None) -> RowGeneration:
                seed = settings.seed ^ number << 56
                return RowGeneration(
                    model, Sampling(n=count, seed=seed, precision=settings.precision)
                )

            form.balance(model, model.config.training["iterations"] * plan.batch_size, sampling)
            return items.calibrated_codec(model)

        return replace(
            plan,
            max_updates=max(300, form.passes * rows // plan.batch_size),
            finish=finish,
            finish_seconds=1.3 * form.balancing_share * (settings.seconds or 0),
        )

    def read(self, model: TableModel, data: Any, reading: Reading, labels: Any = "none") -> Cropper:
        return Cropper(read_rows(data, learned_columns(model.codec.columns), reading))

    def report(self, model: TableModel, data: Any, settings: Evaluating) -> Report:
        settings.refuse(["draws"], "counts the samples for each `condition`, and a table has none")
        sets = RowSets(model, data, settings)
        quality, copying, *rest = usual_sections(sets, sections.pairs)
        privacy = [disclosure.matches, disclosure.membership, disclosure.folder, copying]
        utility = [sections.utility] if sets.settings.target else []
        return self._comparison(
            sets, [*privacy, sections.columns, audit.rules, *utility, quality, *rest]
        )

    def likelihood(self, model: TableModel, data: Any, settings: Scoring) -> ScoreBatches:
        return score(model, data, settings)

    def fill(self, model: TableModel, data: Any, settings: Filling) -> Imputation:
        return Imputation(model, data, settings)
