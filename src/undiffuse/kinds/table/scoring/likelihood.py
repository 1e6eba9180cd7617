"""Compute the log-probability of rows: that of independent cells, plus the model's gain."""

import math
from typing import Any

import numpy as np

from undiffuse.core import Draws
from undiffuse.errors import InputError
from undiffuse.files.columns.rows import Rows, read_rows
from undiffuse.kinds.results import ScoreBatches, Scores
from undiffuse.kinds.table.codec import learned_columns
from undiffuse.kinds.table.drawing.sampler import RowSampler
from undiffuse.kinds.table.generation import RowGeneration, TableModel
from undiffuse.kinds.table.scoring.keys import keys_of
from undiffuse.kinds.table.scoring.outlier_costs import find_typos, outlier_costs
from undiffuse.parts.batches.rows import spans
from undiffuse.parts.generation import Conditions
from undiffuse.runtime import processes
from undiffuse.settings import Sampling, Scoring

STRATA = 32
SUSPECT = 5.0  # A cell that is blamed for more nats than this is no evidence about the others.


def _most_surprising(row_sampler: RowSampler, values: np.ndarray, blame: np.ndarray) -> np.ndarray:
    """Name the most surprising column of each wide row."""
    rules = row_sampler.codec.ruleset
    names = [column.zone_of or column.name for column in rules.columns[: rules.shown]]
    ends = {rule.places[-1]: place for place, rule in rules.derivers.items()}
    names += [names[ends[place]] for place in range(rules.shown, len(rules.columns))]
    return np.array(names, object)[
        (blame + row_sampler.cell_surprises(values, blame > SUSPECT)).argmax(1)
    ]


def score_values(
    model: TableModel, values: np.ndarray, settings: Scoring, read: Rows | None = None
) -> ScoreBatches:
    """Score rows of the learned columns.

    Given the rows as they were `read`, also report each one's key, its typos and its most
    surprising column.
    """
    row_sampler = RowGeneration(model, Sampling()).row_sampler
    keys = None if read is None else keys_of(read, model.codec)
    typos = np.zeros(values.shape, bool) if read is None else find_typos(model.codec, read)

    def scores(rows: range) -> Scores:
        wide, draws = model.codec.ruleset.widened(values[rows]), Draws([settings.seed, 3], rows, 64)
        independent, gain, error = row_sampler.score(wide, settings.steps or STRATA, draws)
        cost, blame = outlier_costs(model.codec, wide, typos[rows])
        nats_per_bit, total = values.shape[1] * math.log(2), independent + gain - cost
        terms = {"independent": -independent, "dependence": -gain, "outliers": cost}
        terms = {name: nats / nats_per_bit for name, nats in terms.items()}
        about = (
            () if keys is None else (_most_surprising(row_sampler, wide, blame), keys.iloc[rows])
        )
        return Scores("elbo", total, -total / nats_per_bit, error, terms, *about)

    batches = spans(len(values), settings.batch_size or row_sampler.batch_size)
    return ScoreBatches(processes.shared(scores, batches), len(values))


def score(model: TableModel, data: Any, settings: Scoring) -> ScoreBatches:
    """Read a table and score its rows, for the `likelihood` command."""
    model.require_score("A likelihood")
    Conditions(model, settings.label)
    if settings.method not in (None, "elbo") or settings.stated("variance", "probes", "tolerance"):
        raise InputError("Categories have no density for an ODE: a table takes only `steps`.")
    rows = read_rows(data, learned_columns(model.codec.columns), settings)
    return score_values(model, rows.arrays, settings, rows)
